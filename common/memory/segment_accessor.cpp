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

/// One access at a time goes over the link, and the first that fails ends it.
template <class Link>
class NetworkAccessor : public SegmentAccessor {
 public:
  void read(std::size_t offset, ByteSpan into) final { access(offset, into, true); }
  void write(std::size_t offset, ByteView from) final {
    access(offset, {const_cast<std::byte*>(from.data()), from.size()}, false);
  }

 protected:
  static constexpr std::size_t kLargestPiece = 64 * kMiB;
  static constexpr Duration kHotFor = 200us;

  NetworkAccessor(std::unique_ptr<Link> link, std::function<void()> check)
      : link_(std::move(link)), check_(std::move(check)) {}

  virtual void move(std::size_t offset, ByteSpan local, bool is_read) = 0;

  void check_store_deadline() {
    check_();
    const Time now = Clock::now();
    // After so long a gap it is this process that has been paused.
    if (now - std::exchange(checked_at_, now) > kLostAfter / 4 || !waiting_since_)
      waiting_since_ = now;
    if (now - *waiting_since_ >= kLostAfter)
      throw LinkBroken(
          fmt::format("for {} its store has not answered", format_duration(kLostAfter)));
  }

  std::unique_ptr<Link> link_;
  /// What the access that is under way has registered. After a failure it outlasts the fence.
  std::unique_ptr<transport::Region> own_region_;
  std::optional<Time> waiting_since_;  ///< For the piece that is under way.

 private:
  /// A store answers at once, so it is lost if a piece takes this long.
  static constexpr Duration kLostAfter = 60s;

  void access(std::size_t offset, ByteSpan local, bool is_read) {
    const std::lock_guard lock(mutex_);
    if (is_broken_) throw LinkBroken("the link to it has broken");
    try {
      move(offset, local, is_read);
    } catch (...) {
      // The caller's memory must be left alone from here on.
      is_broken_ = true;
      link_->fence();
      own_region_.reset();
      throw;
    }
    own_region_.reset();
  }

  std::mutex mutex_;
  std::function<void()> check_;
  Time checked_at_;
  bool is_broken_ = false;
};

class TcpAccessor final : public NetworkAccessor<transport::tcp::Connection> {
 public:
  TcpAccessor(std::unique_ptr<transport::tcp::Connection> connection, std::size_t size,
              std::function<void()> check)
      : NetworkAccessor(std::move(connection), std::move(check)) {
    link_->set_waiting(kHotFor, [this] { check_store_deadline(); });
    wire::require(await_answer(wire::Kind::room).size >= size, "too little memory");
    waiting_since_.reset();
  }

  std::size_t select(std::uint64_t number) override {
    link_->send(0, {.kind = wire::Kind::want_room, .capacity = number});
    const std::size_t size = await_answer(wire::Kind::room).size;
    waiting_since_.reset();
    return size;
  }

 private:
  void move(std::size_t offset, ByteSpan local, bool is_read) override {
    for (std::size_t done = 0; done < local.size(); done += kLargestPiece) {
      const ByteSpan piece = local.subspan(done, std::min(local.size() - done, kLargestPiece));
      const std::size_t there = offset + done;
      if (is_read) {
        link_->send(0, {.kind = wire::Kind::want_input, .size = piece.size(), .capacity = there});
        await_answer(wire::Kind::input_chunk);
        link_->receive(piece);
      } else {
        link_->queue(0, {.kind = wire::Kind::reply_chunk, .capacity = there}, piece);
        await_answer(wire::Kind::stream);
      }
      waiting_since_.reset();
    }
  }

  const wire::Head& await_answer(wire::Kind kind) {
    const wire::Head& head = link_->await_next();
    wire::require(head.kind == kind, "a stray frame");
    return head;
  }
};

class RdmaAccessor final : public NetworkAccessor<transport::RdmaLink> {
 public:
  RdmaAccessor(std::unique_ptr<transport::RdmaLink> link, std::size_t size,
               const transport::Arena* arena, std::function<void()> check)
      : NetworkAccessor(std::move(link), std::move(check)), arena_(arena) {
    link_->check_while_waiting([this] { check_store_deadline(); });
    wire::require(await_room() >= size, "too little memory");
  }

  std::size_t select(std::uint64_t number) override {
    const unsigned window = link_->layout().window();
    wire::Head& head = link_->compose(window);
    head.kind = wire::Kind::want_room;
    head.capacity = number;
    link_->send(window, 0);
    return await_room();
  }

 private:
  /// Up to here a copy costs less than a registration.
  static constexpr std::size_t kBounceBytes = 64 * kKiB;

  std::size_t await_room() {
    const wire::Head room = await_answer(wire::Kind::room);
    start_ = get_reference(room, wire::ReferenceOffset::room);
    is_exposed_ = room.has(wire::kHasRoom);
    if (is_exposed_ && !bounce_region_) bounce_region_ = link_->pin(bounce_.bytes());
    return room.size;
  }

  void move(std::size_t offset, ByteSpan local, bool is_read) override {
    if (!is_exposed_ || !bounce_region_) return stream(offset, local, is_read);
    const transport::Pool* pool = arena_ != nullptr ? arena_->find(local) : nullptr;
    const transport::Region* region = pool != nullptr ? link_->region_of(*pool) : nullptr;
    if (region == nullptr && local.size() > kBounceBytes)
      region = (own_region_ = link_->pin(local)).get();
    region != nullptr ? transfer(*region, offset, local, is_read) : bounce(offset, local, is_read);
    // A read is answered only after the writes before it are in place.
    if (!is_read && !local.empty() && link_->ends_writes_early())
      transfer(*bounce_region_, offset, bounce_.bytes().first(1), true);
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
          "leased memory or an object is copied through a small window, which is slower, because "
          "one end cannot lock it. Raise `ulimit -l` here, and for its executor");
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
    for (SpinBackoff backoff(kHotFor); (head = link_->poll(window)) == nullptr;
         check_store_deadline()) {
      if (!backoff.keep_polling()) link_->sleep(window, 20ms);
    }
    waiting_since_.reset();
    link_->consume(window);
    wire::require(head->kind == kind, "a stray frame");
    return *head;
  }

  const transport::Arena* arena_;
  wire::Reference start_;
  bool is_exposed_ = false;
  Mapping bounce_ = Mapping::anonymous(kBounceBytes);
  /// Null if this end cannot register memory.
  std::unique_ptr<transport::Region> bounce_region_;
};

}  // namespace

std::unique_ptr<SegmentAccessor> SegmentAccessor::over(transport::PeerConnection contact,
                                                       std::size_t size,
                                                       const transport::Arena* arena,
                                                       std::function<void()> check) {
  if (auto* connection = std::get_if<transport::shm::UnixConnection>(&contact))
    return std::make_unique<MappedAccessor>(std::move(connection->fds), size);
  if (auto* connection = std::get_if<std::unique_ptr<transport::tcp::Connection>>(&contact))
    return std::make_unique<TcpAccessor>(std::move(*connection), size, std::move(check));
  return std::make_unique<RdmaAccessor>(std::get<1>(std::move(contact)), size, arena,
                                        std::move(check));
}

}  // namespace fallow::memory
