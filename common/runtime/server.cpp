#include "common/runtime/server.hpp"

#include <unistd.h>

#include "common/base/lineage.hpp"
#include "common/runtime/meter.hpp"
#include "common/runtime/patience.hpp"
#include "common/runtime/scratch.hpp"
#include "common/wire/limits.hpp"

namespace fallow::runtime {
namespace {

using wire::Head;
using wire::Kind;
using wire::Place;
using wire::require;

template <transport::Link Link>
class Server final : Invocation {
 public:
  Server(Link& link, const Service& service) : link_(link), service_(service) {}

  [[noreturn]] void run() {
    for (;;) {
      request_ = await_call();
      // A reply that still needs us would wait for the whole of the next call, or die with it.
      link_.flush();
      if (meter_.begin_call()) {
        answer();
      } else {
        send_text(Kind::skipped, 0, "");
      }
      meter_.end_call();
      if (!request_.has(wire::kStay)) slot_ = geometry().after(slot_);
      if constexpr (Link::kSharesMemory) {
        link_.drop_old_views();
      } else {
        input_scratch_.trim();
        reply_scratch_.trim();
      }
    }
  }

 private:
  [[nodiscard]] const transport::Geometry& geometry() const { return link_.geometry(); }

  /// Polls without a look at the clock, and returns how often that found nothing.
  int poll_blindly(const Head*& head) {
    int misses = 0;
    while ((head = link_.poll(slot_)) == nullptr && ++misses < kBlindPolls<Link>) relax_cpu();
    return misses;
  }

  /// What one turn of `poll_blindly` takes; the least of a few tries, as any may lose the core.
  static Duration time_blind_poll() {
    Duration least = 1us;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Time start = Clock::now();
      for (int i = 0; i < kBlindPolls<Link>; ++i) relax_cpu();
      least = std::min(least, (Clock::now() - start) / kBlindPolls<Link>);
    }
    return least;
  }

  /// The caller copies the head, so that what is checked is what is used.
  const Head& await_call() {
    const Head* head = nullptr;
    // A network's polls vary too much to be counted instead of timed.
    if (Link::kSharesMemory && service_.hot_for > 0s)
      meter_.polled(poll_blindly(head) * blind_poll_);
    Patience patience(service_.hot_for);
    for (Time mark; head == nullptr && (head = link_.poll(slot_)) == nullptr;) {
      const bool is_hot = patience.keep_polling();
      if (mark != Time()) meter_.polled(patience.last_look() - mark);
      mark = patience.last_look();
      if (!is_hot) mark = meter_.asleep_since(mark, [&] { link_.sleep(slot_, patience.nap()); });
    }
    link_.consume(slot_);
    return *head;
  }

  Head await_answer() {
    const unsigned window = geometry().window();
    const Head* head = nullptr;
    for (Patience patience(200us); (head = link_.poll(window)) == nullptr;) {
      if (!patience.keep_polling()) link_.sleep(window, kForever);
    }
    link_.consume(window);
    return *head;
  }

  void answer() {
    require(request_.kind == Kind::call && request_.function < service_.function_count,
            "a call to no function");
    const std::byte* data = find_input();
    if (data == nullptr) return;
    begin({data, request_.size}, tiny_reply_, std::min(request_.capacity, limits::kPayload));

    const Time started = request_.has(wire::kTimed) ? Clock::now() : Time();
    int status = 0;
    errno = 0;  // If the call crashes, this says whether it was refused memory.
    try {
      status = service_.code.run(request_.function, *this);
    } catch (const std::bad_alloc&) {
      return send_exception(Kind::no_memory);
    } catch (...) {
      return send_exception(Kind::threw);
    }
    // A child that the function forked must not go on to serve the channel beside its parent.
    if (lineage_.is_inherited()) _exit(status);
    if (status != 0 || refused_size() != 0 || broken_) [[unlikely]] {
      send_failure(status);
      return;
    }
    const Duration elapsed = request_.has(wire::kTimed) ? Clock::now() - started : 0s;
    send_reply(static_cast<std::uint32_t>(std::min<Duration>(elapsed, 4s).count()));
  }

  /// Null if the call has been refused.
  const std::byte* find_input() {
    if ((request_.flags & (wire::kInBody | wire::kByReference | wire::kStreamed)) == 0) {
      require(request_.size <= wire::tiny_input_bytes(request_.flags), "too long an input");
      return request_.tiny.data();
    }
    if (request_.has(wire::kInBody)) {
      require(request_.size <= geometry().body_bytes(), "too long an input");
      return link_.inbox(slot_);
    }
    require(request_.size > 0 && request_.size <= limits::kPayload,
            "an input of a size that cannot be");
    try {
      return reach_input();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::system) throw;
      send_text(Kind::no_memory, 0, error.what());
      return nullptr;
    }
  }

  const std::byte* reach_input() {
    const wire::Reference where = get_reference(request_, Place::input);
    if constexpr (Link::kSharesMemory) {
      return link_.input_at(where, request_.size);
    } else {
      const ByteSpan into = input_scratch_.reserve(request_.size + 1).first(request_.size);
      const auto* region =
          request_.has(wire::kByReference) ? input_scratch_.region(link_, into.size()) : nullptr;
      if (region != nullptr) {
        link_.read(*region, into, where);
      } else {
        stream_in(into);
      }
      return into.data();
    }
  }

  void stream_in(ByteSpan into) {
    for (std::size_t offset = 0; offset < into.size();) {
      const Head chunk = ask(slot_, Kind::want_input, offset, 0);
      require(chunk.kind == Kind::input_chunk && chunk.size > 0 &&
                  chunk.size <= std::min(geometry().chunk_bytes(), into.size() - offset),
              "a chunk of the wrong size");
      std::memcpy(&into[offset], link_.inbox(geometry().window()), chunk.size);
      offset += chunk.size;
    }
  }

  /// Says something during a call, and returns the client's answer.
  Head ask(unsigned slot, Kind kind, std::size_t size, std::uint8_t flags) {
    Head& head = link_.compose(slot);
    head.kind = kind;
    head.flags = flags;
    head.size = size;
    link_.send(slot, kind == Kind::reply_chunk ? size : 0);
    return await_answer();
  }

  ByteSpan move_reply(std::size_t size) noexcept override {
    try {
      const bool has_direct_room = Link::kSharesMemory && request_.has(wire::kHasRoom);
      if (size <= geometry().body_bytes() && !has_direct_room) {
        return carry_over({link_.outbox(slot_), geometry().body_bytes()});
      }
      if constexpr (Link::kSharesMemory) {
        return carry_over(has_direct_room ? room_at(request_, capacity()) : ask_for_room(size));
      } else {
        return reply_scratch_.reserve(size, reply());
      }
    } catch (const Error& error) {
      // Nothing may be thrown through the function's frames, which may be C.
      if (error.code() != ErrorCode::system) broken_ = std::current_exception();
      return {};
    }
  }

  ByteSpan carry_over(ByteSpan room) {
    if (!room.empty()) std::ranges::copy(reply(), room.data());
    return room;
  }

  ByteSpan room_at(const Head& offer, std::size_t size) {
    return {link_.room_at(get_reference(offer, Place::room), size), size};
  }

  ByteSpan ask_for_room(std::size_t size) {
    // Doubling keeps a reply that grows in small steps from being moved every time.
    const std::size_t wanted = std::clamp(2 * reply().size(), size, capacity());
    const Head offer = ask(slot_, Kind::want_room, wanted, wire::kHasRoom);
    if (offer.kind == Kind::no_room) return {};
    require(offer.kind == Kind::room && offer.size >= size, "too little room");
    return room_at(offer, offer.size);
  }

  void send_reply(std::uint32_t elapsed_ns) {
    const ByteSpan bytes = reply();
    std::uint8_t flags = 0;
    if (bytes.data() != tiny_reply_.data()) {
      const auto delivered = deliver(bytes);
      if (!delivered) {
        send_text(Kind::no_memory, 0, "the client has no memory for the reply");
        return;
      }
      flags = *delivered;
    }
    // Written in one burst: over shared memory the client is polling this very line.
    Head& head = link_.compose(slot_);
    head.kind = Kind::done;
    head.flags = flags;
    head.elapsed_ns = elapsed_ns;
    head.size = bytes.size();
    if (flags == 0) wire::copy_tiny(head.tiny.data(), bytes.data(), bytes.size());
    link_.send(slot_, flags == wire::kInBody ? bytes.size() : 0);
  }

  /// Gets a reply that is not tiny to the client, and returns the flag that says how.
  std::optional<wire::Flags> deliver(ByteSpan bytes) {
    std::byte* body = link_.outbox(slot_);
    if (bytes.data() == body) return wire::kInBody;
    if constexpr (Link::kSharesMemory) {
      return wire::kByReference;
    } else {
      if (bytes.size() <= geometry().body_bytes()) {
        std::ranges::copy(bytes, body);
        return wire::kInBody;
      }
      const auto* region = reply_scratch_.region(link_, bytes.size());
      Head offer = request_;
      if (region == nullptr || !request_.has(wire::kHasRoom)) {
        offer = ask(slot_, Kind::want_room, bytes.size(), region != nullptr ? wire::kHasRoom : 0);
        if (offer.kind == Kind::no_room) return {};
        if (offer.kind == Kind::stream) return stream_out(bytes);
        require(offer.kind == Kind::room && region != nullptr, "room that was not asked for");
      }
      link_.write(*region, bytes, get_reference(offer, Place::room));
      return wire::kByReference;
    }
  }

  wire::Flags stream_out(ByteView bytes) {
    while (!bytes.empty()) {
      const std::size_t size = std::min(bytes.size(), geometry().chunk_bytes());
      std::memcpy(link_.outbox(geometry().window()), bytes.data(), size);
      const Head receipt = ask(geometry().window(), Kind::reply_chunk, size, 0);
      require(receipt.kind == Kind::stream, "no receipt for a chunk");
      bytes = bytes.subspan(size);
    }
    return wire::kStreamed;
  }

  [[gnu::cold]] void send_exception(Kind kind) {
    if (lineage_.is_inherited()) _exit(1);
    send_text(kind, 0, describe_current_exception());
  }

  [[gnu::cold]] void send_failure(int status) {
    if (broken_) std::rethrow_exception(broken_);
    if (refused_size() > capacity()) {
      send_text(Kind::too_large, status, "");
    } else if (refused_size() > 0) {
      send_text(Kind::no_memory, status,
                "there is no memory for a reply of " + format_bytes(refused_size()));
    } else {
      send_text(Kind::failed, status, message());
    }
  }

  [[gnu::cold]] void send_text(Kind kind, int status, std::string_view text) {
    text = text.substr(0, geometry().body_bytes());
    text.copy(reinterpret_cast<char*>(link_.outbox(slot_)), text.size());
    Head& head = link_.compose(slot_);
    head.kind = kind;
    head.flags = wire::kInBody;
    head.status = status;
    head.size = text.size();
    head.capacity = refused_size();
    link_.send(slot_, text.size());
  }

  Link& link_;
  const Service service_;
  unsigned slot_ = 0;
  Head request_;
  Lineage lineage_;
  Duration blind_poll_ = time_blind_poll();
  Meter meter_{service_.page};
  alignas(16) std::array<std::byte, wire::kTinyBytes> tiny_reply_{};
  Scratch input_scratch_;
  Scratch reply_scratch_;
  std::exception_ptr broken_;
};

}  // namespace

void serve(transport::AnyLink link, const Service& service) {
  std::visit([&](auto& owner) { Server(*owner, service).run(); }, link);
  std::abort();
}

}  // namespace fallow::runtime
