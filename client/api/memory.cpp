#include <fallow/memory.hpp>

#include "client/api/async_call.hpp"
#include "common/memory/memory_accessor.hpp"
#include "common/net/address.hpp"

namespace fallow {
namespace detail {
namespace {

/// This process's connection to its own MemoryDirectory.
class LocalSignaling final : public memory::ClientSignaling {
 public:
  LocalSignaling(std::shared_ptr<client::MemoryDirectory> memory_directory,
                 std::vector<std::string> transports)
      : memory_directory_(std::move(memory_directory)),
        endpoint_(std::make_shared<client::WorkerEndpoint>(
            "this machine", host_identity(), std::move(transports),
            [this](const wire::ClientSignal& signal) { on(signal); })) {}
  ~LocalSignaling() override { memory_directory_->forget(endpoint_); }

  void send(const wire::WorkerSignal& signal) override {
    memory_directory_->serve(endpoint_, signal);
  }

  std::optional<wire::Dial> take_dial(Duration most) override {
    std::unique_lock lock(mutex_);
    has_news_.wait_for(lock, most, [this] { return dial_ || refusal_; });
    if (refusal_) throw Error(refusal_->code, refusal_->message);
    return std::exchange(dial_, {});
  }

  void check() override { memory_directory_->check(); }

 private:
  void on(const wire::ClientSignal& signal) {
    const std::lock_guard lock(mutex_);
    if (const auto* dial = std::get_if<wire::Dial>(&signal)) dial_ = *dial;
    if (const auto* abort = std::get_if<wire::Abort>(&signal)) refusal_ = *abort;
    has_news_.notify_all();
  }

  std::shared_ptr<client::MemoryDirectory> memory_directory_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::optional<wire::Dial> dial_;
  std::optional<wire::Abort> refusal_;
  client::EndpointPtr endpoint_;
};

}  // namespace

class MemoryState : NonMovable {
 public:
  MemoryState(const client::LeaseSpec& spec, const std::shared_ptr<Connection>& connection,
              const Binding& binding)
      : memory_directory(std::make_shared<client::MemoryDirectory>(spec.layout.value())),
        lease(spec, connection, binding, memory_directory),
        signaling(memory_directory, spec.transports),
        accessor(memory_directory->layout(), signaling, lease.arena()) {
    memory_directory->open(spec.workers);
    for (std::uint32_t part = 0; part < spec.workers; ++part) accessor.open(part);
  }

  [[nodiscard]] bool is_inherited() const { return lease.is_inherited(); }

  std::shared_ptr<client::MemoryDirectory> memory_directory;
  LeaseHandle lease;
  LocalSignaling signaling;
  memory::MemoryAccessor accessor;
};

Memory LeaseAccess::lease_memory(const Client& client, const MemoryOptions& options,
                                 const Binding& binding) {
  present(client.connection_, "Client");
  return Memory(
      make_for_this_process<MemoryState>(client::LeaseSpec(options), client.connection_, binding));
}

}  // namespace detail

using detail::present;

Memory Client::lease_memory(const MemoryOptions& options) const {
  return detail::LeaseAccess::lease_memory(*this, options, {});
}

void Lease::attach(const Memory& memory) const {
  detail::LeaseHandle& lease = present(state_, "Lease");
  if (lease.is_guest())
    fail(ErrorCode::forbidden, "only the lease's owner can attach memory to it");
  lease.membership().attach(present(memory.state_, "Memory").memory_directory);
}

Memory& Memory::operator=(Memory&& other) noexcept {
  if (this != &other) {
    release();
    state_ = std::move(other.state_);
  }
  return *this;
}

Memory::~Memory() { release(); }

void Memory::release() noexcept {
  if (state_) state_->lease.release();
}

std::uint64_t Memory::size() const { return present(state_, "Memory").accessor.size(); }

void Memory::read(std::uint64_t offset, std::span<std::byte> into) const {
  present(state_, "Memory").accessor.read(offset, into);
}

void Memory::write(std::uint64_t offset, std::span<const std::byte> from) const {
  present(state_, "Memory").accessor.write(offset, from);
}

Buffer Memory::buffer(std::size_t size) const {
  return present(state_, "Memory").lease.buffer(size);
}

std::optional<std::chrono::nanoseconds> Memory::wait_for_notice(
    std::chrono::nanoseconds limit) const {
  const auto when = present(state_, "Memory")
                        .memory_directory->await_notice(Clock::now() + std::min(limit, kForever));
  return when ? std::optional(time_until(*when)) : std::nullopt;
}

std::string Memory::id() const { return present(state_, "Memory").lease.id(); }

std::vector<WorkerInfo> Memory::stores() const { return present(state_, "Memory").lease.workers(); }

std::chrono::nanoseconds Memory::time_left() const {
  return present(state_, "Memory").lease.time_left();
}

void Memory::extend(std::chrono::nanoseconds more) const {
  present(state_, "Memory").lease.extend(more);
}

}  // namespace fallow
