#include "client/call/channel.hpp"

#include <mutex>

#include "client/call/checkpoints.hpp"
#include "client/call/state_relay.hpp"
#include "client/call/thrown.hpp"
#include "common/base/spin_backoff.hpp"
#include "common/base/text.hpp"
#include "common/transport/link_dispatch.hpp"
#include "common/wire/limits.hpp"

namespace fallow::client {
namespace {

using transport::Block;
using wire::Head;
using wire::Kind;
using wire::Reference;
using wire::ReferenceOffset;
using wire::require;

void say_once_that_payloads_stream(bool at_client) {
  static std::once_flag once;
  std::call_once(once, [at_client] {
    notice("large payloads are copied through a small window, which is slower, because " +
           (at_client
                ? transport::locked_memory_advice()
                : "a worker cannot lock memory for them. Raise `ulimit -l` for its executor"));
  });
}

template <transport::Link Link>
class ChannelOver final : public Channel {
  static constexpr bool kIsStream = transport::StreamLink<Link>;

 public:
  ChannelOver(std::unique_ptr<Link> link, Setting setting)
      : Channel(link->layout(), withdrawing_from(*link, std::move(setting)),
                Link::kSharesMemory ? kSmall : link->layout().body_bytes()),
        link_(std::move(link)) {}

  std::size_t exchange(const SyncCall& sync_call) noexcept override {
    const auto& [function, input, output] = sync_call;
    Link& link = *link_;
    const unsigned slot = inflight_.next_slot();
    try {
      if (Head& head = link.compose(slot);
          wire::copy_tiny(head.tiny.data(), input.data(), input.size())) [[likely]] {
        head.open(function, Kind::call, wire::kStay);
        head.size = input.size();
        head.capacity = output.size();
        link.send(slot, 0);
      } else {
        send_in_body(slot, sync_call);
      }
      const Head* head = link.poll(slot);
      if (head == nullptr) head = spin_on(slot);
      if (head == nullptr) head = outlast_wake_up(slot);
      if (head == nullptr) return kUnfinished;
      const std::size_t size = head->size;
      if (head->kind != Kind::done || size > output.size() ||
          !copy_inline(*head, slot, output.data(), size)) [[unlikely]]
        return kUnfinished;
      link.consume(slot);
      inflight_.count_exchange();
      return size;
    } catch (...) {
      return keep_failure();
    }
  }

  void adopt(Call& call) override {
    inflight_.push(call);
    if (exchange_failure_) std::rethrow_exception(exchange_failure_);
  }

  void start(Call& call) override {
    InflightCall& entry = inflight_.next();
    if (call.batch != nullptr) {
      call.batch->prepare(call, inflight_.function_table().batch_size(call.function),
                          inflight_.requeue());
    }
    Request request{
        .function = call.function, .flags = flags_for(call), .capacity = capacity_of(call)};
    try {
      if (!call.borrowed_spans.empty()) write_remote_spans(call);
      if (call.output.size() > kSmall && !kIsStream) offer_room(entry, call, request);
      if (call.input.size() > kSmall) offer_input(entry, call, request);
    } catch (const Error& error) {
      inflight_.clear(entry);
      call.fail(error);
      return;
    }
    if constexpr (kIsStream) request.is_followed_by_input = sends_input_unasked(call, request);
    inflight_.push(call);
    if (call.is_of_group()) put_position(link_->compose(entry.slot), call.position);
    send_call(entry.slot, request, call.input, &call);
  }

  void probe() override {
    const unsigned slot = inflight_.next_slot();
    inflight_.push_probe();
    link_->compose(slot).open(0, Kind::probe, wire::kStay);
    link_->send(slot, 0);
  }

  bool poll() override {
    bool any = inflight_.apply_recall();
    while (!idle()) {
      const Head* head = link_->poll(expected_slot());
      if (head == nullptr) break;
      handle(*head);
      any = true;
    }
    if constexpr (kIsStream) {
      const std::uint64_t moved = link_->connection().bytes_moved();
      if (std::exchange(bytes_moved_, moved) != moved) any = true;
    }
    return any;
  }

  bool spin() override { return !idle() && spin_on(expected_slot()) != nullptr && poll(); }

  void sleep(Duration timeout) override { link_->sleep(expected_slot(), timeout); }
  int arm() override { return link_->arm(); }
  void interrupt() override { link_->interrupt(); }

  std::vector<Unfinished> close(bool is_fenced) override {
    try {
      // A provider may need a few turns to hand over what it has already received, and a socket
      // one for every few megabytes.
      for (int turn = 0; turn < 1024; ++turn) {
        if (!poll() && turn >= 3) break;
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the reason is known already.
    }
    // That fence kills the worker, which its other clients would rather it did not.
    const bool is_needless = Link::kSharesMemory && inflight_.is_shared() &&
                             (is_fenced || idle() || oldest().call == nullptr);
    if (!is_needless) link_->fence();
    std::vector<Unfinished> unfinished;
    while (!idle()) {
      if (oldest().call != nullptr)
        unfinished.push_back({oldest().call, inflight_.oldest_number()});
      inflight_.pop();
    }
    return unfinished;
  }

 private:
  struct Request {
    std::uint16_t function = 0;
    std::uint8_t flags = 0;
    std::size_t capacity = 0;
    Reference input{};
    Reference room{};
    bool is_followed_by_input = false;
  };

  /// A call that has left the channel may be gone, with its memory.
  static void withdraw(Link& link, const Call* call) {
    if constexpr (kIsStream) link.connection().withdraw(call);
  }
  static Setting withdrawing_from(Link& link, Setting setting) {
    setting.requeue = [&link, requeue = std::move(setting.requeue)](Call& call) {
      withdraw(link, &call);
      requeue(call);
    };
    return setting;
  }

  [[nodiscard]] const transport::RingLayout& layout() const { return link_->layout(); }
  InflightCall& oldest() { return inflight_.oldest(); }
  unsigned expected_slot() {
    return oldest().streamed < oldest().to_stream ? layout().window() : oldest().slot;
  }
  std::uint8_t flags_for(const Call& call) {
    if (!call.is_pipelined) return call.is_of_group() ? wire::kStay | wire::kOfGroup : wire::kStay;
    if (call.batch != nullptr) return wire::kBatch;
    // Reading the clock twice would take longer than such a call, so one in eight stands for all.
    // Steps of the golden ratio fall in with no pattern of calls.
    constexpr std::uint32_t kGolden = 0x9E3779B9;
    const bool is_tiny = inflight_.function_table().cost(call.function) < 1us;
    return is_tiny && (phase_ += kGolden) > UINT32_MAX / 8 ? 0 : wire::kTimed;
  }
  static std::size_t capacity_of(const Call& call) {
    return call.takes_any_size ? limits::kPayload : std::min(call.output.size(), limits::kPayload);
  }

  [[gnu::always_inline]] const Head* spin_on(unsigned slot) {
    for (int i = 0; i < Link::kBlindPolls; ++i) {
      relax_cpu();
      if (const Head* head = link_->poll(slot)) return head;
    }
    return nullptr;
  }

  /// A reply from a network, or from a worker that slept, should need no bookkeeping either.
  [[gnu::noinline]] const Head* outlast_wake_up(unsigned slot) {
    for (SpinBackoff backoff(100us); backoff.keep_polling();) {
      if (const Head* head = spin_on(slot)) return head;
    }
    return nullptr;
  }

  // Sending.

  [[gnu::noinline]] void send_in_body(unsigned slot, const SyncCall& sync_call) {
    send_call(
        slot,
        {.function = sync_call.function, .flags = wire::kStay, .capacity = sync_call.output.size()},
        sync_call.input);
  }

  [[gnu::noinline]] std::size_t keep_failure() noexcept {
    exchange_failure_ = std::current_exception();
    return kUnfinished;
  }

  [[gnu::always_inline]] void send_call(unsigned slot, const Request& request, ByteView input,
                                        const Call* call = nullptr) {
    std::uint8_t flags = request.flags;
    const bool is_inline = (flags & (wire::kByReference | wire::kStreamed)) == 0;
    const bool in_body = is_inline && input.size() > wire::tiny_input_bytes(flags);
    if (in_body) {
      flags |= wire::kInBody;
      std::memcpy(link_->outbox(slot), input.data(), input.size());
    }
    Head& head = link_->compose(slot);
    head.open(request.function, Kind::call, flags);
    head.size = input.size();
    head.capacity = request.capacity;
    if (is_inline && !in_body) wire::copy_tiny(head.tiny.data(), input.data(), input.size());
    if (!is_inline) put_reference(head, ReferenceOffset::input, request.input);
    if ((flags & wire::kHasRoom) != 0) put_reference(head, ReferenceOffset::room, request.room);
    if (kIsStream && request.is_followed_by_input) return send_payload(slot, input, call);
    link_->send(slot, in_body ? input.size() : 0);
  }

  void send_payload(unsigned slot, ByteView bytes, const Call* call) {
    if constexpr (kIsStream) {
      link_->connection().queue(slot, link_->compose(slot), bytes, call);
      link_->connection().push();
    }
  }

  /// An input that gets ahead of the answer to an earlier call's question must be sent again. And
  /// an input that is on its way goes whole even if its call is recalled.
  bool sends_input_unasked(const Call& call, const Request& request) {
    constexpr std::size_t kCheapToWaste = 64 * kKiB;
    const bool is_streamed = (request.flags & wire::kStreamed) != 0;
    const bool may_be_recalled = !idle() || inflight_.is_shared();
    const bool is_unasked = is_streamed && last_asker_ < inflight_.oldest_number() &&
                            (!may_be_recalled || call.input.size() <= kCheapToWaste);
    if (!call.borrowed_spans.empty() || is_streamed != is_unasked)
      last_asker_ = inflight_.next_number();
    return is_unasked;
  }

  /// Whether copying through the slot is the best way for a payload that has no better one.
  [[nodiscard]] bool fits_slot(std::size_t size) const { return size <= layout().body_bytes(); }

  /// How the worker reaches the caller's own memory, if it can.
  std::optional<Reference> reach(ByteView bytes) {
    if constexpr (kIsStream) {
      return {};
    } else {
      const transport::Pool* pool = inflight_.staging().arena().find(bytes);
      if (pool == nullptr) return {};
      const auto reference = link_->expose(*pool, bytes.data());
      if (!reference) say_once_that_payloads_stream(true);
      return reference;
    }
  }

  std::optional<Reference> reach_directly(ByteView bytes) {
    if constexpr (Link::kSharesMemory) {
      // The function would see this very address, and is promised an aligned one.
      return reinterpret_cast<std::uintptr_t>(bytes.data()) % 16 == 0 ? reach(bytes) : std::nullopt;
    } else {
      return fits_slot(bytes.size()) ? std::nullopt : reach(bytes);
    }
  }

  std::optional<Reference> stage(Block& block, std::size_t size) {
    block = inflight_.staging().take(size);
    const auto reference = reach({block.data(), size});
    if (!reference) inflight_.staging().give_back(block);
    return reference;
  }

  void write_remote_spans(Call& call) {
    call.keep_borrowed_spans();
    static_assert(sizeof(wire::RemoteSpan) == detail::kRemoteSpanBytes);
    wire::RemoteSpan remote_span;
    for (const detail::BorrowedSpan& borrowed : call.borrowed_spans) {
      const auto where = reach(borrowed.bytes);
      remote_span.where = where.value_or(Reference());
      remote_span.size = borrowed.bytes.size();
      remote_span.is_reachable = where ? 1 : 0;
      remote_span.is_writable = borrowed.is_writable ? 1 : 0;
      std::memcpy(const_cast<std::byte*>(&call.input[borrowed.remote_span_at]), &remote_span,
                  sizeof remote_span);
      ++remote_span.number;
    }
  }

  void offer_room(InflightCall& entry, const Call& call, Request& request) {
    const ByteSpan output = call.output.first(request.capacity);
    auto where = reach_directly(output);
    if (!where && !fits_slot(output.size()) && output.size() <= Staging::kLargestKept) {
      where = stage(entry.staged_room, output.size());
    }
    if (!where) return;  // The worker asks, if the reply turns out to need it.
    entry.room = {entry.staged_room ? entry.staged_room.data() : output.data(), output.size()};
    request.flags |= wire::kHasRoom;
    request.room = *where;
  }

  /// That saves the worker a read's round trip. The window is free if no call is ahead, and stays
  /// so if this one borrows nothing. In a shared lease the call might be recalled as it is being
  /// sent.
  bool push_to_window(const Call& call) {
    if constexpr (kIsStream || Link::kSharesMemory) {
      return false;
    } else {
      if (fits_slot(call.input.size()) || call.input.size() > layout().chunk_bytes() || !idle() ||
          !call.borrowed_spans.empty() || inflight_.is_shared())
        return false;
      const transport::Pool* pool = inflight_.staging().arena().find(call.input);
      return link_->attach_to_window(pool == nullptr ? nullptr : link_->known_region_of(*pool),
                                     call.input);
    }
  }

  void offer_input(InflightCall& entry, const Call& call, Request& request) {
    const ByteView input = call.input;
    if (input.size() > limits::kPayload) {
      fail(ErrorCode::limit_exceeded, "an input of {} is past the limit of {}: split the data",
           format_bytes(input.size()), format_bytes(limits::kPayload));
    }
    if (push_to_window(call)) {
      request.flags |= wire::kInWindow;
      return;
    }
    // The input must not change under the function as it writes its reply.
    const bool is_shared = Link::kSharesMemory && overlap(input, entry.room);
    auto where = is_shared ? std::nullopt : reach_directly(input);
    if (!where && fits_slot(input.size())) return;
    if (!where && !kIsStream && (Link::kSharesMemory || input.size() <= Staging::kLargestKept)) {
      where = stage(entry.staged_input, input.size());
      if (where) std::memcpy(entry.staged_input.data(), input.data(), input.size());
    }
    entry.offered_input = where.has_value();
    request.flags |= where ? wire::kByReference : wire::kStreamed;
    request.input = where.value_or(Reference());
  }

  // Receiving.

  /// The head is copied, so that what is checked is what is used.
  void handle(Head head) {
    InflightCall& entry = oldest();
    const unsigned slot = expected_slot();
    require((slot == layout().window()) == (head.kind == Kind::reply_chunk), "a stray frame");
    link_->consume(slot);
    if (head.kind == Kind::skipped || (head.kind == Kind::promised && entry.call == nullptr)) {
      is_promised_ = head.kind == Kind::promised;
      return require(inflight_.pop_skipped(), "a skip that nobody asked for");
    }
    require(entry.call != nullptr, "an answer to a call that was recalled");
    // It asks for more, and ends the call, only when it is done with what was sent before.
    withdraw(*link_, entry.call);
    switch (head.kind) {
      case Kind::batch_done: return take_batch(entry, head);
      case Kind::results: return take_results_so_far(entry, head);
      case Kind::done: return take_reply(entry, head);
      case Kind::reply_payload: return take_payload(room_for_payload(entry, head.size));
      case Kind::want_input:
        if (entry.offered_input) say_once_that_payloads_stream(false);
        // The worker passes over the inputs that come before our answer, and asks for those too.
        last_asker_ = inflight_.next_number() - 1;
        return send_chunk(entry.call->input, head.size);
      case Kind::want_borrowed_span: return send_chunk(borrowed_span_in(head).bytes, head.size);
      case Kind::return_borrowed_span:
        require(borrowed_span_in(head).is_writable, "a change to what it may only read");
        if (kIsStream) return take_payload(borrowed_span_in(head).bytes);
        return begin_stream(entry, borrowed_span_in(head).bytes);
      case Kind::want_room: return make_room(entry, head);
      case Kind::reply_chunk: return take_chunk(entry, head.size);
      case Kind::find_checkpoint:
      case Kind::want_checkpoint:
      case Kind::begin_checkpoint:
      case Kind::checkpoint_payload:
      case Kind::commit_checkpoint: return serve_checkpoints(entry, head);
      default: return take_failure(entry, head);
    }
  }

  /// Returns false unless the payload came in the slot.
  [[gnu::always_inline]] bool copy_inline(const Head& head, unsigned slot, std::byte* into,
                                          std::size_t size) {
    if (head.flags == 0) [[likely]]
      return wire::copy_tiny(into, head.tiny.data(), size);
    if (head.flags != wire::kInBody || !fits_slot(size)) return false;
    std::copy_n(link_->inbox(slot), size, into);
    return true;
  }

  void take_reply(InflightCall& entry, const Head& head) {
    Call& call = *entry.call;
    require(head.size <= capacity_of(call), "a reply that is too long");
    if (head.elapsed_ns != 0) {
      inflight_.function_table().observe(call.function, head.elapsed_ns);
      inflight_.function_table().observe_whole_run(call.function, 1);
    }
    if (head.flags == wire::kByReference || head.flags == wire::kStreamed) {
      if (kIsStream && call.takes_any_size && !entry.staged_room) return fail_for_memory(call);
      require(head.size <= entry.room.size(), "a reply that is longer than its room");
      if (call.takes_any_size) {
        require(static_cast<bool>(entry.staged_room), "a reply in room that it never had");
        call.reply = std::move(entry.staged_room);
      } else if (entry.staged_room) {
        std::copy_n(entry.room.data(), head.size, call.output.data());
      }
    } else {
      require(fits_slot(head.size), "a reply that is longer than its slot");
      const bool needs_block =
          call.takes_any_size && (call.output.empty() || head.size > call.output.size());
      if (needs_block && !allocate(call.reply, head.size)) return fail_for_memory(call);
      std::byte* into = needs_block ? call.reply.data() : call.output.data();
      require(copy_inline(head, entry.slot, into, head.size), "a malformed reply");
    }
    call.has_quit = call.is_of_group() && head.status != 0;
    inflight_.pop();
    call.succeed(head.size);
  }

  ByteView results_in(const InflightCall& entry, const Head& head) {
    require(entry.call->batch != nullptr && fits_slot(head.size), "results that cannot be");
    return {link_->inbox(entry.slot), head.size};
  }

  void take_batch(InflightCall& entry, const Head& head) {
    Call& call = *entry.call;
    const ByteView results = results_in(entry, head);
    const bool has_ended = call.batch->finish(call, results, inflight_.requeue());
    const auto items = static_cast<std::uint32_t>(call.batch->count());
    inflight_.function_table().observe(call.function, head.elapsed_ns / items);
    inflight_.function_table().observe_whole_run(call.function, items);
    inflight_.pop();
    has_ended ? call.succeed(0) : inflight_.requeue()(call);
  }

  void take_results_so_far(InflightCall& entry, const Head& head) {
    Call& call = *entry.call;
    const ByteView results = results_in(entry, head);
    const std::size_t first = call.batch->first();
    call.batch->narrow(call, results, inflight_.requeue());
    inflight_.function_table().observe_short_run(call.function, call.batch->first() - first);
    answer(Kind::stream, 0);
  }

  [[gnu::noinline]] void serve_checkpoints(InflightCall& entry, const Head& head) {
    Call& call = *entry.call;
    if (!call.checkpoints) call.checkpoints = std::make_shared<Checkpoints>();
    Checkpoints& saved = *call.checkpoints;
    const auto place = wire::CheckpointPlace::unpack(head.capacity);
    const bool is_of_state = place.section == wire::CheckpointPlace::kState;
    switch (head.kind) {
      case Kind::find_checkpoint: {
        const ByteView found = is_of_state ? saved.begin_reading(StateRelay::of(saved).reply())
                                           : saved.begin_reading(place.section);
        const auto where = Link::kSharesMemory && !found.empty() ? reach(found) : std::nullopt;
        return answer(where ? Kind::room : Kind::stream, found.size(), where.value_or(Reference()));
      }
      case Kind::want_checkpoint: {
        const std::size_t left = head.capacity - head.size;
        return send_chunk(
            saved.take_unread(kIsStream ? left : std::min(left, layout().chunk_bytes())), 0);
      }
      case Kind::begin_checkpoint: return make_room_for_checkpoint(entry, saved, head.size);
      case Kind::checkpoint_payload: return take_payload(saved.take_room(head.size));
      default:
        is_of_state ? StateRelay::of(saved).send(saved.take_draft().bytes)
                    : saved.commit(place, call.is_of_group());
        answer(Kind::stream, static_cast<std::size_t>(lifetimes_->estimate(Clock::now()).count()));
    }
  }

  void make_room_for_checkpoint(InflightCall& entry, Checkpoints& saved, std::size_t size) {
    require(size <= limits::kPayload, "too large a checkpoint");
    // Over a network it would stay registered, and count against `ulimit -l`.
    if (Block block; Link::kSharesMemory && size > 0 && allocate(block, size)) {
      const ByteSpan room(block.data(), size);
      saved.begin_saving(std::make_shared<Block>(std::move(block)), room);
      return answer(Kind::room, size, reach(saved.take_room(size)).value());
    }
    try {
      saved.begin_saving(size);
    } catch (const Error&) {
      return answer(Kind::no_room, 0);
    }
    kIsStream ? answer(Kind::stream, 0) : begin_stream(entry, saved.take_room(size));
  }

  [[gnu::cold]] void fail_for_memory(Call& call) {
    inflight_.pop();
    call.fail({ErrorCode::system, "there is no memory for the reply. Check `ulimit -v`"});
  }

  /// Empty if there is no memory for it.
  ByteSpan room_for_payload(InflightCall& entry, std::size_t size) {
    const Call& call = *entry.call;
    require(size <= capacity_of(call) && entry.room.empty(), "a reply that has no room");
    if (!call.takes_any_size) return entry.room = call.output.first(size);
    if (allocate(entry.staged_room, size)) entry.room = {entry.staged_room.data(), size};
    return entry.room;
  }

  void take_payload(ByteSpan room) {
    require(kIsStream, "a frame of an unknown kind");
    if constexpr (kIsStream) {
      if (!room.empty()) link_->connection().receive_into(room, oldest().call);
    }
  }

  [[gnu::cold]] void take_failure(InflightCall& entry, const Head& head) {
    require(fits_slot(head.size), "a message that is longer than its slot");
    Call& call = *entry.call;
    const std::string text =
        printable({reinterpret_cast<const char*>(link_->inbox(entry.slot)), head.size}, "\n\t");
    require(head.kind != Kind::stopped ||
                (head.status > 0 && head.status <= static_cast<int>(ErrorCode::trapped)),
            "an error of an unknown kind");
    const Error error = describe_failure(call, head, text);
    inflight_.pop();
    const bool has_thrown = head.kind == Kind::threw || head.kind == Kind::no_memory;
    call.fail(with_standard_type(error, has_thrown ? head.status : 0));
  }

  [[nodiscard]] Error describe_failure(const Call& call, const Head& head,
                                       const std::string& text) const {
    const std::string who =
        fmt::format("{} on {}", inflight_.function_table().name_of(call), node());
    switch (head.kind) {
      case Kind::failed:
        return make_error(ErrorCode::function_failed, "{} returned {}{}{}", who, head.status,
                          text.empty() ? "" : ": ", text);
      case Kind::threw: return make_error(ErrorCode::function_threw, "{} threw {}", who, text);
      case Kind::stopped:
        return make_error(static_cast<ErrorCode>(head.status), "{} failed: {}", who, text);
      case Kind::no_memory:
        if (is_bad_array_length(head.status))
          return make_error(ErrorCode::out_of_memory, "{} threw {}", who, text);
        return make_error(ErrorCode::out_of_memory, "{} ran out of memory ({}). Lease more", who,
                          text);
      default: require(head.kind == Kind::too_large, "a frame of an unknown kind");
    }
    return make_error(ErrorCode::reply_too_large, "{} has a reply of {}, but {}", who,
                      counted(head.capacity, "byte"),
                      capacity_of(call) == limits::kPayload
                          ? "the limit is " + format_bytes(limits::kPayload)
                          : fmt::format("the caller's buffer holds {}. Pass a larger one, or none",
                                        counted(call.output.size(), "byte")));
  }

  bool allocate(Block& block, std::size_t size) {
    try {
      block = inflight_.staging().arena().allocate(size);
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  void answer(Kind kind, std::size_t size, Reference room = {}) {
    Head& head = link_->compose(layout().window());
    head.kind = kind;
    head.size = size;
    put_reference(head, ReferenceOffset::room, room);
    link_->send(layout().window(), kind == Kind::input_chunk ? size : 0);
  }

  const detail::BorrowedSpan& borrowed_span_in(const Head& head) {
    require(head.capacity < oldest().call->borrowed_spans.size(),
            "a request for what was not lent");
    return oldest().call->borrowed_spans[head.capacity];
  }

  void send_chunk(ByteView input, std::size_t offset) {
    require(offset < input.size(), "a request for input past its end");
    if (kIsStream) {
      link_->compose(layout().window()).kind = Kind::input_chunk;
      return send_payload(layout().window(), input.subspan(offset), oldest().call);
    }
    const std::size_t size = std::min(input.size() - offset, layout().chunk_bytes());
    std::memcpy(link_->outbox(layout().window()), &input[offset], size);
    answer(Kind::input_chunk, size);
  }

  void make_room(InflightCall& entry, const Head& head) {
    const Call& call = *entry.call;
    require(head.size > 0 && head.size <= capacity_of(call), "a request for too much room");
    if (Link::kSharesMemory || call.takes_any_size) {
      Block larger;
      if (!allocate(larger, head.size)) return answer(Kind::no_room, 0);
      entry.outgrown_room = std::exchange(entry.staged_room, std::move(larger));
      entry.room = {entry.staged_room.data(), entry.staged_room.size()};
      const auto where = head.has(wire::kHasRoom) ? reach(entry.room) : std::nullopt;
      if (where) return answer(Kind::room, entry.room.size(), *where);
    } else {
      inflight_.staging().give_back(entry.staged_room);
      entry.room = call.output;
    }
    if (!head.has(wire::kHasRoom)) say_once_that_payloads_stream(false);
    begin_stream(entry, entry.room.first(head.size));
  }

  void begin_stream(InflightCall& entry, ByteSpan sink) {
    entry.sink = sink;
    entry.streamed = 0;
    entry.to_stream = sink.size();
    answer(Kind::stream, 0);
  }

  void take_chunk(InflightCall& entry, std::size_t size) {
    require(size > 0 && size <= std::min(layout().chunk_bytes(), entry.to_stream - entry.streamed),
            "a chunk of the wrong size");
    std::memcpy(&entry.sink[entry.streamed], link_->inbox(layout().window()), size);
    entry.streamed += size;
    answer(Kind::stream, 0);
  }

  std::unique_ptr<Link> link_;
  std::exception_ptr exchange_failure_;
  std::uint32_t phase_ = 0;
  // Over a stream.
  std::uint64_t last_asker_ = 0;  ///< The number of the last call that may ask for a payload.
  std::uint64_t bytes_moved_ = 0;
};

}  // namespace

std::unique_ptr<Channel> Channel::over(transport::AnyLink link, Setting setting) {
  return transport::with_exact_type(
      std::move(link), [&]<class Link>(std::unique_ptr<Link> owner) -> std::unique_ptr<Channel> {
        return std::make_unique<ChannelOver<Link>>(std::move(owner), std::move(setting));
      });
}

}  // namespace fallow::client
