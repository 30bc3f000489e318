#include <fallow/memory.hpp>

#include "client/api/async_call.hpp"
#include "common/memory/memory_accessor.hpp"
#include "common/net/address.hpp"

namespace fallow {
namespace detail {
namespace {

/// This process's line to its own depot.
class OwnLine final : public memory::Line {
 public:
  OwnLine(std::shared_ptr<client::Depot> depot, std::vector<std::string> transports)
      : depot_(std::move(depot)),
        party_(
            std::make_shared<client::Party>("this machine", host_identity(), std::move(transports),
                                            [this](const wire::ClientNote& note) { on(note); })) {}
  ~OwnLine() override { depot_->forget(party_); }

  void send(const wire::WorkerNote& note) override { depot_->serve(party_, note); }

  std::optional<wire::Dial> take_dial(Duration most) override {
    std::unique_lock lock(mutex_);
    has_news_.wait_for(lock, most, [this] { return dial_ || refusal_; });
    if (refusal_) throw Error(refusal_->code, refusal_->message);
    return std::exchange(dial_, {});
  }

  void check() override { depot_->check(); }

 private:
  void on(const wire::ClientNote& note) {
    const std::lock_guard lock(mutex_);
    if (const auto* dial = std::get_if<wire::Dial>(&note)) dial_ = *dial;
    if (const auto* abort = std::get_if<wire::Abort>(&note)) refusal_ = *abort;
    has_news_.notify_all();
  }

  std::shared_ptr<client::Depot> depot_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::optional<wire::Dial> dial_;
  std::optional<wire::Abort> refusal_;
  client::PartyPtr party_;
};

}  // namespace

class MemoryState : Pinned {
 public:
  MemoryState(const client::Plan& plan, const std::shared_ptr<Connection>& connection,
              const Binding& binding)
      : depot(std::make_shared<client::Depot>(plan.layout.value())),
        lease(plan, connection, binding, depot),
        line(depot, plan.transports),
        reach(depot->layout(), line, lease.arena()) {
    depot->open(plan.workers);
    for (std::uint32_t part = 0; part < plan.workers; ++part) reach.open(part);
  }

  [[nodiscard]] bool is_inherited() const { return lease.is_inherited(); }

  std::shared_ptr<client::Depot> depot;
  LeaseState lease;
  OwnLine line;
  memory::Reach reach;
};

Memory Core::lease_memory(const Client& client, const MemoryOptions& options,
                          const Binding& binding) {
  present(client.connection_, "Client");
  return Memory(
      make_for_this_process<MemoryState>(client::Plan(options), client.connection_, binding));
}

}  // namespace detail

using detail::present;

Memory Client::lease_memory(const MemoryOptions& options) const {
  return detail::Core::lease_memory(*this, options, {});
}

void Lease::attach(const Memory& memory) const {
  detail::LeaseState& lease = present(state_, "Lease");
  if (lease.is_guest())
    fail(ErrorCode::forbidden, "only the lease's owner can attach memory to it");
  lease.roster().attach(present(memory.state_, "Memory").depot);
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

std::uint64_t Memory::size() const { return present(state_, "Memory").reach.size(); }

void Memory::read(std::uint64_t offset, std::span<std::byte> into) const {
  present(state_, "Memory").reach.read(offset, into);
}

void Memory::write(std::uint64_t offset, std::span<const std::byte> from) const {
  present(state_, "Memory").reach.write(offset, from);
}

Buffer Memory::buffer(std::size_t size) const {
  return present(state_, "Memory").lease.buffer(size);
}

std::optional<std::chrono::nanoseconds> Memory::wait_for_notice(
    std::chrono::nanoseconds limit) const {
  const auto when =
      present(state_, "Memory").depot->await_notice(Clock::now() + std::min(limit, kForever));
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
