#include "common/worker/checkpointer.hpp"

#include <execinfo.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::worker {
namespace {

constexpr Duration kFirstAfter = 1s;
constexpr Duration kShortestInterval = 100ms;
/// A call spends at most one part in so many on its checkpoints.
constexpr int kTimeShare = 20;

/// Young's interval, which minimises the sum of the time in checkpoints and the work that is lost.
Duration interval_for(Duration cost, Duration lifetime) {
  using Seconds = std::chrono::duration<double>;
  const Seconds best(std::sqrt(2 * Seconds(cost).count() * Seconds(lifetime).count()));
  return std::max({std::chrono::ceil<Duration>(best), kTimeShare * cost, kShortestInterval});
}

/// It lags by a few milliseconds, and takes a fifth of the time to read.
Time coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Time(std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
}

using CallChain = Checkpointer::CallChain;

CallChain call_chain() {
  CallChain chain;
  for (std::size_t room = 64;; room *= 4) {
    chain.resize(room);
    chain.resize(static_cast<std::size_t>(backtrace(chain.data(), static_cast<int>(room))));
    if (chain.size() < room) return {chain.rbegin(), chain.rend()};
  }
}

/// The section of the restore that shares the most callers with a checkpoint. Among several, those
/// in functions that have returned lie deeper. Gives 0 if that leaves more than one.
std::uint32_t nearest_section(const std::map<CallChain, std::uint32_t>& restores,
                              const CallChain& checkpoint) {
  std::vector<std::pair<std::size_t, std::uint32_t>> nearest;  // A depth and a section.
  std::ptrdiff_t most_shared = 0;
  for (const auto& [chain, section] : restores) {
    const std::ptrdiff_t shared = std::ranges::mismatch(chain, checkpoint).in1 - chain.begin();
    if (shared > most_shared) nearest.clear();
    most_shared = std::max(most_shared, shared);
    if (shared == most_shared) nearest.emplace_back(chain.size(), section);
  }
  std::ranges::sort(nearest);
  const auto [depth, section] = nearest.front();
  const bool is_clear =
      nearest.size() == 1 || (depth < nearest[1].first && depth <= checkpoint.size());
  return is_clear ? section : 0;
}

}  // namespace

Checkpointer::CallState& Checkpointer::state() {
  if (!running_.state) running_.state = std::make_unique<CallState>();
  return *running_.state;
}

std::size_t Checkpointer::size_of(const Header& header) const {
  std::size_t size = sizeof header + header.size + header.reply_size;
  for (const ByteSpan span : writable_spans_) size += span.size();
  return size;
}

int Checkpointer::perform(fallow_order& order) {
  if (order.what == FALLOW_DETAIL_SHOULD_CHECKPOINT) return decide(order);
  if (fork_guard_.is_inherited())
    fail(ErrorCode::invalid_argument, "a forked child has no checkpoints. Save them in its parent");
  const bool is_saving = order.what == FALLOW_DETAIL_CHECKPOINT;
  if (!is_saving && order.what != FALLOW_DETAIL_FIND_CHECKPOINT) {
    restore(order);
    return 0;
  }
  // Taken in one place, so that the depths of restores and checkpoints compare.
  const bool needs_chain = order.number == 0 && (!is_saving || state().untagged.size() > 1);
  CallChain chain = needs_chain ? call_chain() : CallChain();
  if (is_saving) return save(order, chain);
  find(order, std::move(chain));
  return 0;
}

const wire::StateReply& Checkpointer::use_state(const fallow_state_order& order) {
  if (fork_guard_.is_inherited())
    fail(ErrorCode::invalid_argument, "a call's forked child has no state. Use it in its parent");
  return state().state_user.perform(channel_, order);
}

int Checkpointer::decide(fallow_order& order) {
  Schedule& own = schedule();
  const Time now = coarse_now();
  if (own.due == Time()) own.due = now + std::max(kFirstAfter, kTimeShare * last_cost_);
  order.tag = has_notice() ? 1 : 0;
  std::int32_t is_due = now >= own.due || (order.tag != 0 && !own.has_heeded_notice) ? 1 : 0;
  const int status = channel_.is_of_group()
                         ? fallow_allreduce(&call_, &is_due, &is_due, 1, FALLOW_INT32, FALLOW_MAX)
                         : 0;
  // The cost of a checkpoint includes the time in which the function gathers its state.
  own.last_offered = is_due != 0 ? Clock::now() : Time();
  order.peer = is_due;
  return status;
}

std::optional<wire::CheckpointPlace> Checkpointer::place_for(const fallow_order& order,
                                                             const CallChain& chain) {
  std::vector<std::uint64_t>& sections = state().sections;
  if (sections.empty()) return wire::CheckpointPlace();
  auto section = static_cast<std::uint32_t>(sections.size());
  while (section > 0 && sections[section - 1] != order.number) --section;
  if (section == 0)
    fail(
        ErrorCode::invalid_argument,
        "this checkpoint belongs to no restore of its call. Restore and save one value with all of "
        "the state, in one function and with one type");
  if (!chain.empty()) section = nearest_section(state().untagged, chain);
  if (section == 0) return std::nullopt;
  // Those that began inside it have ended, and the next try would not number them as this one has.
  // The order's tag says that they go on beside it.
  const bool drops_later = section < sections.size() && order.tag == 0;
  if (drops_later) {
    sections.resize(section);
    std::erase_if(state().untagged, [&](const auto& each) { return each.second > section; });
  }
  return wire::CheckpointPlace{section, drops_later};
}

int Checkpointer::save(const fallow_order& order, const CallChain& chain) {
  // A negative tag gives up this try, and the checkpoints from the section that it numbers.
  if (order.tag < 0) {
    channel_.save_checkpoint({static_cast<std::uint32_t>(-order.tag), true}, {});
    // A spent worker's call runs again, and uses up no retry.
    page_.calls_finished = (page_.calls |= wire::WorkerPage::kSpent) & wire::WorkerPage::kCount;
    std::_Exit(0);
  }
  Schedule& own = schedule();
  const Time began = own.last_offered != Time() ? own.last_offered : Clock::now();
  const bool had_notice = has_notice();
  const ByteView whole(static_cast<const std::byte*>(order.in), order.count);
  const std::span given = order.type == FALLOW_DETAIL_IN_PIECES
                              ? std::span(static_cast<const ByteView*>(order.in), order.count)
                              : std::span(&whole, 1);
  Header header{0, channel_.reply_so_far().size()};
  for (const ByteView piece : given) header.size += piece.size();
  if (header.size > limits::kPayload || size_of(header) > limits::kPayload)
    fail(ErrorCode::limit_exceeded, "a checkpoint of {} is past the limit of {}. Save less",
         format_bytes(std::max(header.size, size_of(header))), format_bytes(limits::kPayload));
  if (order.in == nullptr && order.count > 0)
    fail(ErrorCode::invalid_argument, "a checkpoint's data is null");

  const std::optional<wire::CheckpointPlace> place =
      order.peer == FALLOW_DETAIL_OF_ACTOR ? wire::CheckpointPlace() : place_for(order, chain);
  if (!place) {
    if (static bool has_told = false; !std::exchange(has_told, true))
      notice(
          "a checkpoint is not saved, since it may belong to more than one restore. Keep each "
          "restore with its checkpoints in a function of its own, which is not inlined");
    own = {Clock::now() + kFirstAfter, {}, had_notice};
    return 0;
  }
  header.tag = place->section == 0 ? 0 : order.number;
  if (order.peer != FALLOW_DETAIL_OF_ACTOR) header.state_position = state().state_user.mark();
  std::vector<ByteView> pieces;
  if (header.size > 0) {
    pieces.push_back(std::as_bytes(std::span(&header, 1)));
    pieces.insert(pieces.end(), given.begin(), given.end());
    pieces.insert(pieces.end(), writable_spans_.begin(), writable_spans_.end());
    pieces.emplace_back(channel_.reply_so_far());
  }
  const std::optional<Duration> lifetime = channel_.save_checkpoint(*place, pieces);
  if (!lifetime)
    fail(ErrorCode::limit_exceeded,
         "the client has no memory for a checkpoint of {}. Save less, or check its `ulimit -v`",
         format_bytes(size_of(header)));
  // So that no rank is more than one checkpoint ahead of another.
  const int status = channel_.is_of_group() ? fallow_barrier(&call_) : 0;

  const Time now = Clock::now();
  last_cost_ = now - began;
  own = {now + interval_for(last_cost_, had_notice ? 0s : *lifetime), {}, had_notice};
  page_.checkpointed_at = Duration(now.time_since_epoch()).count();
  return status;
}

void Checkpointer::find(fallow_order& order, CallChain chain) {
  CallState& own = state();
  own.sections.push_back(order.number);
  if (!chain.empty())
    own.untagged[std::move(chain)] = static_cast<std::uint32_t>(own.sections.size());
  own.found = {};
  order.tag = static_cast<int>(own.sections.size());
  if (const std::size_t size =
          channel_.find_checkpoint(static_cast<std::uint32_t>(own.sections.size()))) {
    channel_.read_checkpoint(std::as_writable_bytes(std::span(&own.found, 1)));
    wire::require(size == size_of(own.found), "a checkpoint of another call");
  }
  if (own.found.tag != 0 && own.found.tag != order.number) {
    own.found = {};
    notice(
        "a checkpoint is left unused, as this try has come to `restore` by other calls than the "
        "last, or with other arguments");
  }
  order.count = own.found.size;
}

void Checkpointer::restore(fallow_order& order) {
  CallState& own = state();
  const Header found = std::exchange(own.found, {});
  if (found.size == 0 || order.count != found.size)
    fail(ErrorCode::invalid_argument,
         "the checkpoint has {}, and its restore asks for {}. Give both the same type",
         counted(found.size, "byte"), order.count);
  if (found.state_position != 0) own.state_user.go_to(found.state_position);
  if (order.out == nullptr) order.out = (own.restored = Mapping::for_payload(found.size)).data();
  channel_.read_checkpoint({static_cast<std::byte*>(order.out), found.size});
  for (const ByteSpan span : writable_spans_) channel_.read_checkpoint(span);
  order.number = found.reply_size;
  if (found.reply_size == 0) return;
  // Asking for less than it has would cut the function's reply short.
  void* reply =
      fallow_reply(&call_, std::max<std::size_t>(found.reply_size, channel_.reply_so_far().size()));
  if (reply == nullptr) fail(ErrorCode::system, "there is no memory for the reply in a checkpoint");
  channel_.read_checkpoint({static_cast<std::byte*>(reply), found.reply_size});
}

}  // namespace fallow::worker
