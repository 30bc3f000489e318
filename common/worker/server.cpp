#include "common/worker/server.hpp"

#include <unistd.h>

#include "common/base/fork_guard.hpp"
#include "common/base/spin_backoff.hpp"
#include "common/transport/link_dispatch.hpp"
#include "common/wire/limits.hpp"
#include "common/worker/checkpointer.hpp"
#include "common/worker/meter.hpp"
#include "common/worker/payload_buffer.hpp"
#include "common/worker/peer_services.hpp"

namespace fallow::worker {
namespace {

using wire::Head;
using wire::Kind;
using wire::ReferenceOffset;
using wire::require;
using Served = ServerChannel::Served;

/// How long a guest has for each step of a call while others wait, and for each byte that it moves.
constexpr Duration kGuestAnswersWithin = 2s;
constexpr Duration kGuestTakesPerByte = 20ns;

/// How long the worker polls for the client during a call.
constexpr Duration kHotDuringCall = 200us;

/// A batch whose items are slower than its client thought gives the rest back after so long.
constexpr Duration kLongestBatch = 500us;

/// A borrowed span that the worker cannot reach in place.
struct Copy {
  PayloadBuffer scratch;
  wire::RemoteSpan remote_span;
  ByteSpan bytes;
};

template <transport::Link Link>
class Server final : Invocation, CheckpointChannel {
  static constexpr bool kIsStream = transport::StreamLink<Link>;

 public:
  Server(Link& link, const ServeContext& service)
      : Invocation(service.peer_services, &checkpointer_), link_(link), service_(service) {
    tidy();
    std::function<void()> check;
    if (service_.has_others_waiting) check = [this] { check_guest(); };
    if constexpr (kIsStream) {
      link_.connection().set_waiting(kHotDuringCall, std::move(check));
    } else if constexpr (!Link::kSharesMemory) {
      link_.check_while_waiting(std::move(check));
    }
  }

  [[noreturn, gnu::noinline]] void run() {
    if (service_.peer_services != nullptr) service_.peer_services->count_calls_in(service_.page);
    errno_ = &errno;
    for (;;) {
      request_ = await_call();
      // A reply that still needs us would wait for the whole of the next call, or die with it.
      link_.flush();
      move_on(take_call(meter_.begin_call(request_)));
    }
  }

  bool has_call() { return link_.poll(slot_) != nullptr; }

  Served serve_one(bool is_free) {
    const Head* head = link_.poll(slot_);
    if (head == nullptr) return Served::nothing;
    link_.consume(slot_);
    request_ = *head;
    errno_ = &errno;
    meter_.record_start();
    service_.peer_services->count_calls_in(service_.page);
    begin_step(0);
    const bool runs = meter_.begin_call(request_);
    // Its client has been told that we are done with its memory.
    if (!runs && meter_.is_dismissed()) return Served::nothing;
    const bool is_probe = runs && request_.kind == Kind::probe;
    bool is_tidy = true;
    try {
      if (is_probe) {
        meter_.count_skipped();
        send_text(is_free ? Kind::promised : Kind::skipped, 0, "");
      } else {
        is_tidy = take_call(runs);
      }
      // Still in the call, so that a client that dies now has us stopped, and not waiting for ever.
      begin_step(0);
      link_.flush();
    } catch (const Error&) {
      meter_.end_call();
      throw;
    }
    move_on(is_tidy);
    if (is_probe) return is_free ? Served::promise : Served::refusal;
    return runs ? Served::call : Served::refusal;
  }

 private:
  [[nodiscard]] const transport::RingLayout& layout() const { return link_.layout(); }

  void begin_step(std::size_t bytes) {
    step_bytes_ = bytes;
    step_due_ = {};
  }

  /// Runs in every wait for the client. One that is stopped, as by Ctrl-Z, may never answer.
  void check_guest() {
    if (!service_.has_others_waiting) return;
    if (step_due_ == Time())
      step_due_ = Clock::now() + kGuestAnswersWithin + step_bytes_ * kGuestTakesPerByte;
    if (Clock::now() > step_due_ && service_.has_others_waiting())
      fail(ErrorCode::timed_out, "a guest has stopped answering");
  }

  /// Returns false if it has left something to tidy.
  [[gnu::always_inline]] bool take_call(bool runs) {
    if (!runs) [[unlikely]] {
      send_text(Kind::skipped, 0, "");
      return false;
    }
    if ((request_.flags & ~wire::kStay) != 0 || request_.size > wire::kTinyBytes) [[unlikely]] {
      answer_in_full();
      return false;
    }
    return answer_plainly();
  }

  [[gnu::always_inline]] void move_on(bool is_tidy) {
    meter_.end_call();
    // Freeing gigabytes takes long enough for a call to be stopped as overdue.
    if (!is_tidy) [[unlikely]]
      tidy();
    if (!request_.has(wire::kStay)) slot_ = layout().after(slot_);
  }

  /// Leaves things as a plain call expects them.
  void tidy() {
    begin({}, tiny_reply_, 0);
    checkpointer_.end_call();
    for (; borrowed_ > 0; --borrowed_) copies_[borrowed_ - 1].scratch.trim();
    if constexpr (Link::kSharesMemory) {
      link_.drop_old_views();
    } else {
      input_scratch_.trim();
      reply_scratch_.trim();
    }
  }

  /// Polls without a look at the clock, and returns how often that found nothing.
  int poll_blindly(const Head*& head) {
    int misses = 0;
    while ((head = link_.poll(slot_)) == nullptr && ++misses < Link::kBlindPolls) relax_cpu();
    return misses;
  }

  /// What one turn of `poll_blindly` takes; the least of a few tries, as any may lose the core.
  static Duration time_blind_poll() {
    Duration least = 1us;
    for (int attempt = 0; attempt < 4; ++attempt) {
      const Time start = Clock::now();
      for (int i = 0; i < Link::kBlindPolls; ++i) relax_cpu();
      least = std::min(least, (Clock::now() - start) / Link::kBlindPolls);
    }
    return least;
  }

  /// The caller copies the head, so that what is checked is what is used.
  [[gnu::always_inline]] const Head& await_call() {
    const Head* head = nullptr;
    // A network's polls vary too much to be counted instead of timed.
    if constexpr (Link::kSharesMemory) {
      if (service_.hot_for > 0s) meter_.polled(poll_blindly(head) * blind_poll_);
    } else {
      head = link_.poll(slot_);
    }
    if (head == nullptr) {
      SpinBackoff backoff(service_.hot_for);
      for (Time mark; (head = link_.poll(slot_)) == nullptr;) wait_a_little(backoff, mark);
    }
    link_.consume(slot_);
    return *head;
  }

  void wait_a_little(SpinBackoff& backoff, Time& mark) {
    const bool is_hot = backoff.keep_polling();
    if (mark != Time()) meter_.polled(backoff.last_look() - mark);
    mark = backoff.last_look();
    if (!is_hot) mark = meter_.asleep_since(mark, [&] { link_.sleep(slot_, backoff.nap()); });
  }

  Head await_answer() {
    const unsigned window = layout().window();
    const Head* head = nullptr;
    for (SpinBackoff backoff(kHotDuringCall); (head = link_.poll(window)) == nullptr;) {
      if (backoff.keep_polling()) continue;
      check_guest();
      link_.sleep(window, service_.has_others_waiting ? 100ms : kForever);
    }
    link_.consume(window);
    return *head;
  }

  /// A call that is all in its head. Most likely its reply is too, and then it needs nothing more.
  [[gnu::always_inline]] bool answer_plainly() {
    check_function();
    begin_again({request_.tiny.data(), request_.size}, request_.capacity);
    int status = 0;
    if (!invoke(status)) return false;
    if (status != 0 || was_served() || fork_guard_.is_inherited()) [[unlikely]] {
      conclude(status, {});
      return false;
    }
    send_head(0, 0);
    return true;
  }

  [[gnu::noinline]] void answer_in_full() {
    check_function();
    begin_step(request_.size);
    if (const std::byte* data = find_input()) {
      if (request_.has(wire::kBatch)) return answer_batch({data, request_.size});
      begin_again({data, request_.size}, request_.capacity);
      if (request_.has(wire::kOfGroup)) join_group();
      const Time started = request_.has(wire::kTimed) ? Clock::now() : Time();
      if (int status = 0; invoke(status))
        conclude(status, request_.has(wire::kTimed) ? Clock::now() - started + 1ns : 0s);
    }
  }

  [[gnu::noinline]] void answer_batch(ByteView input) {
    require(input.size() <= wire::kBatchBytes, "too long a batch");
    const Time started = Clock::now();
    // Otherwise each line would be fetched only once the one before it had been read.
    for (std::size_t at = 0; at < input.size(); at += 64) __builtin_prefetch(&input[at]);
    wire::RecordReader items(input);
    const ByteView prefix = items.next();
    copy_bytes(prefix, item_input_.data());
    wire::RecordWriter results(
        meter_.batch_results().first(std::min(layout().body_bytes(), wire::kBatchBytes)));
    std::size_t largest = 0;
    for (std::size_t count = 1; meter_.begin_item(results.bytes().size()); ++count) {
      ByteView item = items.next();
      if (!prefix.empty()) {
        copy_bytes(item, item_input_.data() + prefix.size());
        item = {item_input_.data(), prefix.size() + item.size()};
      }
      begin(item, std::span(item_reply_).first(std::min(item_reply_.size(), results.room_left())),
            request_.capacity);
      if (count > 1 || !items.is_at_end()) unsent_results_ = results.bytes();
      int status = 0;
      if (!invoke(status)) return;
      if (status != 0 || was_served() || fork_guard_.is_inherited()) [[unlikely]]
        return conclude(status, count == 1 ? Clock::now() - started : 0s);
      results.add(reply());
      largest = std::max(largest, reply().size());
      if (items.is_at_end() || !results.has_room_for(largest) ||
          (wire::looks_at_clock_after(count) && Clock::now() - started > kLongestBatch))
        break;
    }
    unsent_results_.reset();
    copy_bytes(results.bytes(), link_.outbox(slot_));
    Head& head = link_.compose(slot_);
    head.kind = Kind::batch_done;
    head.flags = wire::kInBody;
    head.elapsed_ns = as_elapsed(Clock::now() - started);
    head.size = results.bytes().size();
    link_.send(slot_, results.bytes().size());
  }

  /// Makes the running item of a batch the whole of its call, before it needs the channel.
  void leave_batch() {
    const auto results = std::exchange(unsent_results_, std::nullopt);
    if (!results) return;
    copy_bytes(*results, link_.outbox(slot_));
    require(ask(slot_, Kind::results, results->size(), 0).kind == Kind::stream,
            "no receipt for a batch's results");
  }

  static std::uint32_t as_elapsed(Duration time) {
    return static_cast<std::uint32_t>(std::min<Duration>(time, 4s).count());
  }

  void join_group() {
    require(service_.peer_services != nullptr, "a group call that has no place here");
    service_.peer_services->begin_call(get_position(request_));
    use_peer_services();
  }

  /// Returns false if the call has failed by that, which the client has then been told.
  bool stop_reaching_out(int status) {
    const auto ending = service_.peer_services->end_call(status);
    has_quit_ = ending.has_quit;
    if (ending.failure)
      send_text(Kind::stopped, static_cast<int>(ending.failure->code()), ending.failure->what());
    return !ending.failure;
  }

  void check_function() const {
    require(request_.kind == Kind::call && request_.function < service_.function_count,
            "a call to no function");
  }

  /// Returns false if it threw, which the client has then been told.
  [[gnu::always_inline]] bool invoke(int& status) {
    *errno_ = 0;  // If the call crashes, this says whether it was refused memory.
    try {
      status = service_.code.run(request_.function, *this);
      meter_.die_if_terminated();
      return true;
    } catch (const std::bad_alloc&) {
      send_exception(Kind::no_memory);
    } catch (const CallAborted& aborted) {
      send_exception(Kind::stopped, &aborted);
    } catch (...) {
      send_exception(Kind::threw);
    }
    return false;
  }

  [[gnu::noinline]] void conclude(int status, Duration elapsed) {
    // A child that the function forked must not go on to serve the channel beside its parent.
    if (fork_guard_.is_inherited()) _exit(status);
    if (status == kResumed && std::exchange(is_suspended_, false)) return;
    leave_batch();
    begin_step(reply().size());
    const bool has_failed = status != 0 || refused_size() != 0 || broken_;
    if (take_reached_out() && !stop_reaching_out(has_failed && status == 0 ? 1 : status)) return;
    if (has_failed) return send_failure(status);
    return_borrowed_spans();
    const auto flags = reply().data() == tiny_reply_.data() ? wire::Flags() : deliver(reply());
    if (!flags) return send_text(Kind::no_memory, 0, "the client has no memory for the reply");
    if (request_.has(wire::kOfGroup)) link_.compose(slot_).status = has_quit_ ? 1 : 0;
    send_head(*flags, as_elapsed(elapsed));
    // The payloads' memory is about to be used again, and a worker in no call may be killed.
    if (kIsStream && (*flags == wire::kStreamed || borrowed_ > 0)) link_.flush();
    if constexpr (!kIsStream && !Link::kSharesMemory) link_.finish_write();
  }

  [[gnu::cold]] void suspend() noexcept override {
    try {
      conclude(0, {});
      move_on(false);
      for (is_suspended_ = true; is_suspended_;) {
        request_ = await_call();
        link_.flush();
        const bool is_tidy = take_call(meter_.begin_call(request_));
        if (is_suspended_) move_on(is_tidy);
      }
    } catch (const std::exception& failure) {
      // Nothing may be thrown through the function's frames.
      notice(fmt::format("the worker lost its channel: {}", failure.what()));
      _exit(1);
    }
  }

  /// Null if the call has been refused.
  const std::byte* find_input() {
    if ((request_.flags & (wire::kInBody | wire::kByReference | wire::kStreamed)) == 0) {
      require(request_.size <= wire::tiny_input_bytes(request_.flags), "too long an input");
      return request_.tiny.data();
    }
    if ((request_.flags & wire::kInWindow) == wire::kInWindow) {
      require(request_.size <= layout().chunk_bytes(), "too long an input");
      return link_.inbox(layout().window());
    }
    if (request_.has(wire::kInBody)) {
      require(request_.size <= layout().body_bytes(), "too long an input");
      return link_.inbox(slot_);
    }
    require(request_.size > 0 && request_.size <= limits::kPayload,
            "an input of a size that cannot be");
    try {
      return reach_input();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::system) throw;
      // Within the call, or the next one would wait for it.
      if constexpr (kIsStream) link_.connection().await_payload();
      send_text(Kind::no_memory, 0, error.what());
      return nullptr;
    }
  }

  const std::byte* reach_input() {
    const wire::Reference where = get_reference(request_, ReferenceOffset::input);
    if constexpr (Link::kSharesMemory) {
      return link_.input_at(where, request_.size);
    } else {
      const ByteSpan into = input_scratch_.reserve(request_.size + 1).first(request_.size);
      if (!take_unasked(into, where)) stream_in(into, Kind::want_input, 0);
      return into.data();
    }
  }

  /// Returns false if the client must be asked for the input.
  bool take_unasked(ByteSpan into, wire::Reference where) {
    if constexpr (kIsStream) {
      const bool follows = transport::tcp::Connection::has_payload(request_);
      if (follows) link_.connection().receive(into);
      return follows;
    } else {
      const auto* region =
          request_.has(wire::kByReference) ? input_scratch_.region(link_, into.size()) : nullptr;
      if (region != nullptr) link_.read(*region, into, where);
      return region != nullptr;
    }
  }

  void stream_in(ByteSpan into, Kind kind, std::size_t borrowed)
    requires kIsStream
  {
    require(ask(slot_, kind, 0, 0, borrowed).kind == Kind::input_chunk, "a stray frame");
    begin_step(into.size());
    link_.connection().receive(into);
  }

  /// It leaves with the frame that ends the call.
  void queue_payload(Kind kind, ByteView bytes, std::size_t borrowed = 0) {
    begin_step(step_bytes_ + bytes.size());
    link_.connection().queue(slot_, {.kind = kind, .capacity = borrowed}, bytes);
  }

  void stream_in(ByteSpan into, Kind kind, std::size_t borrowed)
    requires(!kIsStream)
  {
    for (std::size_t offset = 0; offset < into.size();) {
      const Head chunk = ask(slot_, kind, offset, 0, borrowed);
      require(chunk.kind == Kind::input_chunk && chunk.size > 0 &&
                  chunk.size <= std::min(layout().chunk_bytes(), into.size() - offset),
              "a chunk of the wrong size");
      std::memcpy(&into[offset], link_.inbox(layout().window()), chunk.size);
      offset += chunk.size;
    }
  }

  /// Says something during a call, and returns the client's answer.
  Head ask(unsigned slot, Kind kind, std::size_t size, std::uint8_t flags,
           std::size_t borrowed = 0) {
    begin_step(0);
    Head& head = link_.compose(slot);
    head.capacity = borrowed;
    head.kind = kind;
    head.flags = flags;
    head.size = size;
    link_.send(slot, kind == Kind::reply_chunk || kind == Kind::results ? size : 0);
    return await_answer();
  }

  std::byte* borrow(const wire::RemoteSpan& remote_span) noexcept override {
    try {
      leave_batch();
      require(remote_span.size > 0 && remote_span.size <= limits::kPayload,
              "a borrowed span has an impossible size");
      if constexpr (Link::kSharesMemory) {
        if (remote_span.is_reachable != 0 && remote_span.is_writable != 0)
          return link_.room_at(remote_span.where, remote_span.size);
        if (remote_span.is_reachable != 0)
          return const_cast<std::byte*>(link_.input_at(remote_span.where, remote_span.size));
      }
      if (copies_.size() == borrowed_) copies_.emplace_back();
      Copy& copy = copies_[borrowed_];
      copy.remote_span = remote_span;
      copy.bytes = copy.scratch.reserve(remote_span.size).first(remote_span.size);
      if (!transfer(copy, false))
        stream_in(copy.bytes, Kind::want_borrowed_span, remote_span.number);
      ++borrowed_;
      return copy.bytes.data();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::system) broken_ = std::current_exception();
      return nullptr;
    }
  }

  void return_borrowed_spans() {
    for (Copy& copy : std::span(copies_).first(borrowed_)) {
      if (copy.remote_span.is_writable == 0 || transfer(copy, true)) continue;
      if constexpr (kIsStream) {
        queue_payload(Kind::return_borrowed_span, copy.bytes, copy.remote_span.number);
      } else {
        const Head answer = ask(slot_, Kind::return_borrowed_span, 0, 0, copy.remote_span.number);
        require(answer.kind == Kind::stream, "no permission to send a borrowed span back");
        stream_out(copy.bytes);
      }
    }
  }

  // Checkpoints.

  void break_channel() noexcept override { broken_ = std::current_exception(); }
  [[nodiscard]] ByteSpan reply_so_far() const override { return reply(); }
  [[nodiscard]] bool is_of_group() const override { return request_.has(wire::kOfGroup); }

  Head ask_about_checkpoint(Kind kind, std::size_t size, std::size_t place) {
    if (broken_) std::rethrow_exception(broken_);
    leave_batch();
    const Head answer = ask(slot_, kind, size, 0, place);
    require(answer.kind == Kind::stream || answer.kind == Kind::no_room ||
                (Link::kSharesMemory && answer.kind == Kind::room),
            "a stray frame");
    return answer;
  }

  std::size_t find_checkpoint(std::uint32_t section) override {
    const Head found = ask_about_checkpoint(Kind::find_checkpoint, 0, section);
    unread_checkpoint_ = {};
    if constexpr (Link::kSharesMemory) {
      if (found.kind == Kind::room)
        unread_checkpoint_ = {
            link_.input_at(get_reference(found, ReferenceOffset::room), found.size), found.size};
    }
    return found.size;
  }

  void read_checkpoint(ByteSpan into) override {
    if (unread_checkpoint_.empty()) return stream_in(into, Kind::want_checkpoint, into.size());
    require(into.size() <= unread_checkpoint_.size(), "a checkpoint that is cut short");
    copy_bytes(unread_checkpoint_.first(into.size()), into.data());
    unread_checkpoint_ = unread_checkpoint_.subspan(into.size());
  }

  std::optional<Duration> save_checkpoint(wire::CheckpointPlace place,
                                          std::span<const ByteView> pieces) override {
    // The next try will not print it again.
    service_.code.await_output();
    std::size_t size = 0;
    for (const ByteView piece : pieces) size += piece.size();
    const Head offer = ask_about_checkpoint(Kind::begin_checkpoint, size, 0);
    if (offer.kind == Kind::no_room) return {};
    send_checkpoint(offer, pieces);
    return from_nanoseconds(ask_about_checkpoint(Kind::commit_checkpoint, 0, place.packed()).size);
  }

  void send_checkpoint(const Head& offer, std::span<const ByteView> pieces) {
    if constexpr (Link::kSharesMemory) {
      if (offer.kind == Kind::room) {
        std::byte* room = room_at(offer, offer.size).data();
        for (const ByteView piece : pieces) room = std::copy_n(piece.data(), piece.size(), room);
        return;
      }
    }
    for (const ByteView piece : pieces) {
      if constexpr (kIsStream) {
        if (!piece.empty()) queue_payload(Kind::checkpoint_payload, piece);
      } else {
        stream_out(piece);
      }
    }
    if constexpr (kIsStream) link_.connection().flush();
  }

  /// Returns false if the device cannot do it.
  bool transfer(Copy& copy, bool is_outward) {
    if constexpr (Link::kSharesMemory || kIsStream) {
      return false;
    } else {
      const auto* region = copy.remote_span.is_reachable != 0
                               ? copy.scratch.region(link_, copy.bytes.size())
                               : nullptr;
      begin_step(copy.bytes.size());
      if (region != nullptr && is_outward) link_.write(*region, copy.bytes, copy.remote_span.where);
      if (region != nullptr && !is_outward) link_.read(*region, copy.bytes, copy.remote_span.where);
      return region != nullptr;
    }
  }

  [[nodiscard]] bool owns_input() const override {
    return !Link::kSharesMemory || !request_.has(wire::kByReference);
  }

  ByteSpan guarded_room() override {
    const bool is_in_scratch = !Link::kSharesMemory && capacity() > layout().body_bytes();
    return is_in_scratch && fallow_reply(this, capacity()) != nullptr ? reply_scratch_.room()
                                                                      : ByteSpan();
  }

  ByteSpan move_reply(std::size_t size) noexcept override {
    try {
      leave_batch();
      const bool has_direct_room = Link::kSharesMemory && request_.has(wire::kHasRoom);
      if (size <= layout().body_bytes() && !has_direct_room) {
        return carry_over({link_.outbox(slot_), layout().body_bytes()});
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
    if (!room.empty()) copy_bytes(reply(), room.data());
    return room;
  }

  ByteSpan room_at(const Head& offer, std::size_t size) {
    return {link_.room_at(get_reference(offer, ReferenceOffset::room), size), size};
  }

  ByteSpan ask_for_room(std::size_t size) {
    // Doubling keeps a reply that grows in small steps from being moved every time.
    const std::size_t wanted = std::clamp(2 * reply().size(), size, capacity());
    const Head offer = ask(slot_, Kind::want_room, wanted, wire::kHasRoom);
    if (offer.kind == Kind::no_room) return {};
    require(offer.kind == Kind::room && offer.size >= size, "too little room");
    return room_at(offer, offer.size);
  }

  /// Written in one burst: over shared memory the client is polling this very line.
  [[gnu::always_inline]] void send_head(std::uint8_t flags, std::uint32_t elapsed_ns) {
    Head& head = link_.compose(slot_);
    head.kind = Kind::done;
    head.flags = flags;
    head.elapsed_ns = elapsed_ns;
    head.size = reply().size();
    head.tiny = tiny_reply_;
    link_.send(slot_, flags == wire::kInBody ? reply().size() : 0);
  }

  /// Gets a reply that is not tiny to the client, and returns the flag that says how.
  std::optional<wire::Flags> deliver(ByteSpan bytes) {
    std::byte* body = link_.outbox(slot_);
    if (bytes.data() == body) return wire::kInBody;
    if (Link::kSharesMemory ? bytes.data() == item_reply_.data()
                            : bytes.size() <= layout().body_bytes()) {
      copy_bytes(bytes, body);
      return wire::kInBody;
    }
    if constexpr (Link::kSharesMemory) {
      return wire::kByReference;
    } else {
      return deliver_large(bytes);
    }
  }

  std::optional<wire::Flags> deliver_large(ByteSpan bytes) {
    if constexpr (kIsStream) {
      queue_payload(Kind::reply_payload, bytes);
      return wire::kStreamed;
    } else {
      const auto* region = reply_scratch_.region(link_, bytes.size());
      Head offer = request_;
      if (region == nullptr || !request_.has(wire::kHasRoom)) {
        offer = ask(slot_, Kind::want_room, bytes.size(), region != nullptr ? wire::kHasRoom : 0);
        if (offer.kind == Kind::no_room) return {};
        if (offer.kind == Kind::stream) return stream_out(bytes);
        require(offer.kind == Kind::room && region != nullptr, "room that was not asked for");
      }
      begin_step(bytes.size());
      const wire::Reference room = get_reference(offer, ReferenceOffset::room);
      if (!link_.attach_write(*region, bytes, room)) link_.write(*region, bytes, room);
      return wire::kByReference;
    }
  }

  wire::Flags stream_out(ByteView bytes) {
    while (!bytes.empty()) {
      const std::size_t size = std::min(bytes.size(), layout().chunk_bytes());
      std::memcpy(link_.outbox(layout().window()), bytes.data(), size);
      const Head receipt = ask(layout().window(), Kind::reply_chunk, size, 0);
      require(receipt.kind == Kind::stream, "no receipt for a chunk");
      bytes = bytes.subspan(size);
    }
    return wire::kStreamed;
  }

  [[gnu::cold]] void send_exception(Kind kind, const CallAborted* aborted = nullptr) {
    if (fork_guard_.is_inherited()) _exit(1);
    meter_.die_if_terminated();
    begin_step(0);
    if (broken_) std::rethrow_exception(broken_);
    leave_batch();
    if (take_reached_out() &&
        !stop_reaching_out(service_.peer_services->is_thrown_on() ? FALLOW_BAD_ARGUMENT : 1))
      return;
    if (aborted != nullptr)
      return send_text(kind, static_cast<int>(aborted->code()), aborted->what());
    send_text(kind, status_of_current_exception(), describe_current_exception());
  }

  [[gnu::cold]] void send_failure(int status) {
    if (broken_) std::rethrow_exception(broken_);
    if (refused_size() > capacity()) {
      send_text(Kind::too_large, status, "");
    } else if (refused_size() > 0) {
      send_text(Kind::no_memory, 0,
                "there is no memory for a reply of " + format_bytes(refused_size()));
    } else {
      send_text(Kind::failed, status, message());
    }
  }

  [[gnu::cold]] void send_text(Kind kind, int status, std::string_view text) {
    text = text.substr(0, layout().body_bytes());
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
  const ServeContext service_;
  unsigned slot_ = 0;
  int* errno_ = nullptr;  ///< That of the thread that serves.
  Head request_;
  ForkGuard fork_guard_;
  Duration blind_poll_ = time_blind_poll();
  Meter meter_{service_.page};
  alignas(16) std::array<std::byte, wire::kTinyBytes> tiny_reply_{};
  PayloadBuffer input_scratch_;
  PayloadBuffer reply_scratch_;
  std::vector<Copy> copies_;
  std::size_t borrowed_ = 0;  ///< How many of them this call uses.
  std::exception_ptr broken_;
  bool has_quit_ = false;
  bool is_suspended_ = false;
  std::size_t step_bytes_ = 0;
  Time step_due_;               ///< Set at the step's first wait.
  ByteView unread_checkpoint_;  ///< If it is in memory that the client shares.
  Checkpointer checkpointer_{*this, *this, service_.page};
  /// Set while an item of a batch runs, unless it is the only one.
  std::optional<ByteView> unsent_results_;
  alignas(16) std::array<std::byte, wire::kLargestBatchResult> item_reply_{};
  alignas(16) std::array<std::byte, wire::kBatchBytes> item_input_{};
};

template <transport::Link Link>
class ServerChannelOver final : public ServerChannel {
 public:
  ServerChannelOver(std::unique_ptr<Link> link, const ServeContext& service)
      : link_(std::move(link)), server_(*link_, service) {}

  bool has_call() override { return server_.has_call(); }
  Served serve_one(bool is_free) override { return server_.serve_one(is_free); }
  int arm() override { return link_->arm(); }

 private:
  std::unique_ptr<Link> link_;
  Server<Link> server_;
};

}  // namespace

std::unique_ptr<ServerChannel> ServerChannel::over(transport::AnyLink link,
                                                   const ServeContext& service) {
  return transport::with_exact_type(
      std::move(link),
      [&]<class Link>(std::unique_ptr<Link> owner) -> std::unique_ptr<ServerChannel> {
        return std::make_unique<ServerChannelOver<Link>>(std::move(owner), service);
      });
}

void serve(transport::AnyLink link, const ServeContext& service) {
  transport::with_exact_type(std::move(link), [&](auto owner) { Server(*owner, service).run(); });
  std::abort();
}

}  // namespace fallow::worker
