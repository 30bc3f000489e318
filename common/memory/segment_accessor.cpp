#include "common/memory/segment_accessor.hpp"

#include "common/base/process.hpp"
#include "common/base/spin_backoff.hpp"
#include "common/base/units.hpp"
#include "common/memory/memory_segment.hpp"

namespace fallow::memory {
namespace {

using transport::LinkBroken;

class MappedAccessor final : public SegmentAccessor {
 public:
  MappedAccessor(std::vector<Fd> fds, std::size_t size)
      : segment_(std::move(fds.at(0))), lifeline_(std::move(fds.at(1))) {
    wire::require(segment_.bytes().size() >= size, "too little memory");
    // Our mapping would keep the pages of a store that was killed from the job that needs them.
    watcher_ = start_thread("fallow-memory", [this] {
      std::array ends{pollfd{lifeline_.get(), POLLIN, 0}, pollfd{closing_.get(), POLLIN, 0}};
      poll_until(ends, Clock::now() + kForever);
      if (ends[0].revents != 0) segment_.clear_out();
    });
  }
  ~MappedAccessor() override {
    closing_.raise();
    watcher_.join();
  }

  void read(std::size_t offset, ByteSpan into) override {
    copy(into.data(), &segment_.bytes()[offset], into.size());
  }
  void write(std::size_t offset, ByteView from) override {
    copy(&segment_.bytes()[offset], from.data(), from.size());
  }

 private:
  /// Touching pages that have been freed takes new ones, so a long copy looks now and then.
  void copy(std::byte* to, const std::byte* from, std::size_t size) const {
    constexpr std::size_t kPiece = 64 * kMiB;
    for (std::size_t done = 0; !segment_.is_cleared_out(); done += kPiece) {
      if (done >= size) return;
      std::memcpy(to + done, from + done, std::min(size - done, kPiece));
    }
    throw LinkBroken("its store has ended");
  }

  MemorySegment segment_;
  Fd lifeline_;
  EventFd closing_;
  std::thread watcher_;
};

class RdmaAccessor final : public SegmentAccessor {
 public:
  RdmaAccessor(std::unique_ptr<transport::RdmaLink> link, std::size_t size,
               const transport::Arena* arena, std::function<void()> check)
      : link_(std::move(link)), arena_(arena), check_(std::move(check)) {
    link_->check_while_waiting([this] { check_store_deadline(); });
    const wire::Head welcome = await_answer(wire::Kind::room);
    wire::require(welcome.size >= size, "too little memory");
    if (!welcome.has(wire::kHasRoom)) return;
    start_ = get_reference(welcome, wire::ReferenceOffset::room);
    bounce_region_ = link_->pin(bounce_.bytes());
  }

  void read(std::size_t offset, ByteSpan into) override { move(offset, into, true); }
  void write(std::size_t offset, ByteView from) override {
    move(offset, {const_cast<std::byte*>(from.data()), from.size()}, false);
  }

 private:
  /// Up to here a copy costs less than a registration.
  static constexpr std::size_t kBounceBytes = 64 * kKiB;

  /// A store answers at once, so it is lost if a piece takes this long.
  static constexpr Duration kLostAfter = 60s;
  static constexpr std::size_t kLargestPiece = 64 * kMiB;

  void check_store_deadline() {
    check_();
    if (!waiting_since_) waiting_since_ = Clock::now();
    if (Clock::now() - *waiting_since_ >= kLostAfter)
      throw LinkBroken(
          fmt::format("for {} its store has not answered", format_duration(kLostAfter)));
  }

  void move(std::size_t offset, ByteSpan local, bool is_read) {
    const std::lock_guard lock(mutex_);
    if (is_broken_) throw LinkBroken("the link to it has broken");
    std::unique_ptr<transport::Region> own;
    try {
      if (!bounce_region_) return stream(offset, local, is_read);
      const transport::Pool* pool = arena_ != nullptr ? arena_->find(local) : nullptr;
      const transport::Region* region = pool != nullptr ? link_->region_of(*pool) : nullptr;
      if (region == nullptr && local.size() > kBounceBytes)
        region = (own = link_->pin(local)).get();
      region != nullptr ? transfer(*region, offset, local, is_read)
                        : bounce(offset, local, is_read);
      // A read is answered only after the writes before it are in place.
      if (!is_read && !local.empty() && link_->ends_writes_early())
        transfer(*bounce_region_, offset, bounce_.bytes().first(1), true);
    } catch (...) {
      // The caller's memory must be left alone from here on.
      is_broken_ = true;
      link_->fence();
      throw;
    }
  }

  void transfer(const transport::Region& region, std::size_t offset, ByteSpan local, bool is_read) {
    for (std::size_t done = 0; done < local.size(); done += kLargestPiece) {
      const ByteSpan piece = local.subspan(done, std::min(local.size() - done, kLargestPiece));
      const wire::Reference there{start_.address + offset + done, start_.key};
      is_read ? link_->read(region, piece, there) : link_->write(region, piece, there);
      waiting_since_.reset();
    }
  }

  void bounce(std::size_t offset, ByteSpan local, bool is_read) {
    for (std::size_t done = 0; done < local.size(); done += kBounceBytes) {
      const ByteSpan piece = bounce_.bytes().first(std::min(local.size() - done, kBounceBytes));
      if (!is_read) std::memcpy(piece.data(), &local[done], piece.size());
      transfer(*bounce_region_, offset + done, piece, is_read);
      if (is_read) std::memcpy(&local[done], piece.data(), piece.size());
    }
  }

  void stream(std::size_t offset, ByteSpan local, bool is_read) {
    static std::once_flag once;
    std::call_once(once, [] {
      notice(
          "leased memory is copied through a small window, which is slower, because one end "
          "cannot lock it. Raise `ulimit -l` here, and for its executor");
    });
    const unsigned window = link_->layout().window();
    for (std::size_t done = 0, size = 0; done < local.size(); done += size) {
      size = std::min(local.size() - done, link_->layout().chunk_bytes());
      if (!is_read) std::memcpy(link_->outbox(window), &local[done], size);
      wire::Head& head = link_->compose(window);
      head.kind = is_read ? wire::Kind::want_input : wire::Kind::reply_chunk;
      head.size = size;
      head.capacity = offset + done;
      link_->send(window, is_read ? 0 : size);
      await_answer(is_read ? wire::Kind::input_chunk : wire::Kind::stream);
      if (is_read) std::memcpy(&local[done], link_->inbox(window), size);
    }
  }

  wire::Head await_answer(wire::Kind kind) {
    const unsigned window = link_->layout().window();
    const wire::Head* head = nullptr;
    for (SpinBackoff backoff(200us); (head = link_->poll(window)) == nullptr;
         check_store_deadline()) {
      if (!backoff.keep_polling()) link_->sleep(window, 20ms);
    }
    waiting_since_.reset();
    link_->consume(window);
    wire::require(head->kind == kind, "a stray frame");
    return *head;
  }

  std::mutex mutex_;
  std::unique_ptr<transport::RdmaLink> link_;
  const transport::Arena* arena_;
  std::function<void()> check_;
  wire::Reference start_;
  Mapping bounce_ = Mapping::anonymous(kBounceBytes);
  /// Null if either end cannot register memory.
  std::unique_ptr<transport::Region> bounce_region_;
  std::optional<Time> waiting_since_;  ///< For the piece that is under way.
  bool is_broken_ = false;
};

}  // namespace

std::unique_ptr<SegmentAccessor> SegmentAccessor::over(transport::PeerConnection contact,
                                                       std::size_t size,
                                                       const transport::Arena* arena,
                                                       std::function<void()> check) {
  if (auto* connection = std::get_if<transport::shm::UnixConnection>(&contact))
    return std::make_unique<MappedAccessor>(std::move(connection->fds), size);
  return std::make_unique<RdmaAccessor>(std::get<1>(std::move(contact)), size, arena,
                                        std::move(check));
}

}  // namespace fallow::memory
