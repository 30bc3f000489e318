#include "client/tools/agent/state_store.hpp"

#include "common/base/datetime.hpp"
#include "common/base/digest.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

using sqlite::Blob;
using wire::StateOperation;
using wire::StateReply;
using Tables = Journal::Tables;

constexpr Duration kHolderLostAfter = 10s;
constexpr std::size_t kMostGone = 1024;
constexpr Duration kHistoryKeptFor = 30 * 24h;
/// A digest's first half is of what is done to which key, and its second of the values.
constexpr std::size_t kHalfDigest = 24;

void check_operation(const StateOperation& operation) {
  if (operation.what < FALLOW_DETAIL_STATE_GET || operation.what > FALLOW_DETAIL_STATE_ADD ||
      (operation.what == FALLOW_DETAIL_STATE_PUT && !operation.value))
    fail(ErrorCode::invalid_argument, "there is no such operation on state, or its value is null");
  check_name(operation.state, "a state's name");
  if (operation.key.size() > limits::kStateKey ||
      (operation.key.empty() && operation.what != FALLOW_DETAIL_STATE_KEYS))
    fail(ErrorCode::invalid_argument, "a key must have 1 to {} bytes", limits::kStateKey);
}

std::string digest_of(const UseState& request) {
  const StateOperation& operation = request.operation;
  wire::Encoder out;
  out(request.serial, operation.what, operation.state, operation.key);
  std::string digest = sha256(out.take()).substr(0, kHalfDigest);
  if (request.serial != 0) return digest;
  wire::Encoder values;
  values(operation.value, operation.expected,
         operation.what == FALLOW_DETAIL_STATE_ADD ? operation.number : 0);
  return digest + sha256(values.take()).substr(0, kHalfDigest);
}

StateReply get(Tables& tables, const StateOperation& operation) {
  auto& row = tables.query("SELECT kind, value FROM entries WHERE name = ? AND key = ?",
                           Blob{operation.state}, Blob{operation.key});
  StateReply reply{.is_true = row.step()};
  if (reply.is_true) row.read(reply.kind, reply.value.emplace());
  return reply;
}

/// Returns whether that has changed a row.
bool set(Tables& tables, const StateOperation& operation, const std::optional<std::string>& value,
         wire::ValueKind kind) {
  const Blob name{operation.state};
  const Blob key{operation.key};
  return (value ? tables.change("REPLACE INTO entries VALUES (?, ?, ?, ?)", name, key, kind,
                                Blob{*value})
                : tables.change("DELETE FROM entries WHERE name = ? AND key = ?", name, key)) > 0;
}

StateReply add(Tables& tables, const StateOperation& operation) {
  const std::string text = get(tables, operation).value.value_or("0");
  const auto number = to_number<std::int64_t>(trim(text));
  if (!number)
    fail(ErrorCode::invalid_argument, "cannot add to {}, whose value is no whole number of 64 bits",
         quote(operation.key));
  StateReply reply{.is_true = true};
  if (__builtin_add_overflow(*number, operation.number, &reply.number))
    fail(ErrorCode::limit_exceeded, "the sum for {} does not fit 64 bits", quote(operation.key));
  set(tables, operation, std::to_string(reply.number), wire::ValueKind::integer);
  return reply;
}

StateReply keys(Tables& tables, const StateOperation& operation) {
  auto& rows = tables.query("SELECT key FROM entries WHERE name = ? AND key >= ? ORDER BY key",
                            Blob{operation.state}, Blob{operation.key});
  std::string all;
  for (std::string key; rows.step(); all.append(key).push_back('\0')) {
    rows.read(key);
    if (!key.starts_with(operation.key)) break;
    if (all.size() > limits::kList)
      fail(ErrorCode::limit_exceeded, "the keys take more than {}. Give a longer prefix",
           format_bytes(limits::kList));
  }
  return {.is_true = true, .value = std::move(all)};
}

/// A lock that nobody has taken since its holder was lost is as good as held.
bool renew_locks(Tables& tables, const UseState& request) {
  return std::ranges::all_of(request.fences, [&](std::int64_t fence) {
    return tables.change("UPDATE locks SET holder = ? WHERE fence = ?", request.holder, fence) > 0;
  });
}

/// Stored. What doing it twice would do.
enum class Effect { none, same_again, cumulative };

struct Recorded {
  std::optional<StateReply> reply{};
  /// The search has ended at another write, which the earlier try has made and this one has not.
  bool is_blocked = false;
  /// Whether that try has made another put or delete right here, as of a key with its pid in it.
  bool has_counterpart = false;
};

/// What an earlier try has got for this read here, or for its next write of this kind to this key.
Recorded recorded(Tables& tables, const UseState& request, const std::string& digest) {
  const bool is_write = request.operation.is_write();
  auto& rows = tables.query(
      "SELECT position, effect, reply_record FROM histories WHERE id = ? AND position >= ? AND "
      "effect >= ? ORDER BY position",
      request.history, request.operation.position, is_write);
  for (bool has_counterpart = false; rows.step();) {
    std::uint64_t position = 0;
    Effect effect{};
    std::string record;
    rows.read(position, effect, record);
    auto reply = wire::decode<StateReply>(record);
    reply.replayed_to = position + 1;
    const bool is_match =
        is_write ? reply.digest.starts_with(digest.substr(0, kHalfDigest)) : reply.digest == digest;
    if (is_match) return {std::move(reply)};
    if (!is_write || request.serial != 0) break;
    if (effect == Effect::cumulative) return {{}, true, has_counterpart};
    has_counterpart = has_counterpart || position == request.operation.position;
  }
  return {};
}

/// What `amend` needs of a write, as the value of its stored reply.
std::string trace_of(const StateOperation& operation) {
  if (operation.what == FALLOW_DETAIL_STATE_ADD) return std::to_string(operation.number);
  return operation.what == FALLOW_DETAIL_STATE_COMPARE_AND_SET
             ? sha256(wire::encode(operation.value))
             : "";
}

/// For a write that an earlier try has made with another value, such as its time or its host. It
/// leaves the state as if that try had had this one.
StateReply amend(Tables& tables, const UseState& request, StateReply reply,
                 const std::string& digest) {
  StateOperation operation = request.operation;
  const std::string before = std::exchange(reply.value, trace_of(operation)).value_or("");
  if (operation.what == FALLOW_DETAIL_STATE_ADD) {
    if (__builtin_sub_overflow(operation.number, to_number<std::int64_t>(before).value_or(0),
                               &operation.number) ||
        __builtin_add_overflow(reply.number, operation.number, &reply.number))
      fail(ErrorCode::limit_exceeded, "the sum for {} does not fit 64 bits", quote(operation.key));
    add(tables, operation);
  } else if (operation.what == FALLOW_DETAIL_STATE_PUT ||
             (reply.is_true && sha256(wire::encode(get(tables, operation).value)) == before)) {
    set(tables, operation, operation.value, operation.kind);
  }
  reply.digest = digest;
  tables.change("UPDATE histories SET reply_record = ? WHERE id = ? AND position = ?",
                Blob{wire::encode(reply)}, request.history, reply.replayed_to.value_or(0) - 1);
  return reply;
}

void record(Tables& tables, const UseState& request, StateReply reply) {
  std::uint64_t position = request.operation.position;
  if (request.serial == 0)
    tables.change("DELETE FROM histories WHERE id = ? AND position >= ?", request.history,
                  position);
  const auto insert = [&](const StateReply& each, Effect effect) {
    tables.change("REPLACE INTO histories VALUES (?, ?, ?, ?, ?)", request.history, position++,
                  effect, unix_milliseconds(), Blob{wire::encode(each)});
  };
  for (const StateReply& read : request.operation.reads) insert(read, Effect::none);
  const bool is_cumulative =
      request.operation.what >= FALLOW_DETAIL_STATE_COMPARE_AND_SET && reply.is_true;
  if (request.serial == 0) reply.value = trace_of(request.operation);
  insert(reply, is_cumulative ? Effect::cumulative : Effect::same_again);
  for (const std::string& id : request.forgotten)
    tables.change("DELETE FROM histories WHERE id = ?", id);
}

}  // namespace

StateStore::StateStore(Journal& journal) : journal_(journal) {
  // They have some time to find us.
  holders_ = journal_.run([](Tables& tables) {
    std::map<std::string, Time> holders;
    auto& rows = tables.query("SELECT holder FROM locks");
    for (std::string holder; rows.step(); holders[holder] = Clock::now()) rows.read(holder);
    return holders;
  });
  try {
    journal_.run([](Tables& tables) {
      tables.change(
          "DELETE FROM histories WHERE id IN "
          "(SELECT id FROM histories GROUP BY id HAVING max(written_ms) < ?)",
          unix_milliseconds() - kHistoryKeptFor / 1ms);
    });
  } catch (const Error& error) {
    notice(error.what());  // On a full disk, the rest must still be there to read.
  }
}

void StateStore::on_hold(const std::string& holder) {
  const std::lock_guard lock(mutex_);
  holders_[holder] = Clock::now();
}

void StateStore::end_locks(const std::vector<std::int64_t>& fences) {
  if (fences.empty()) return;
  journal_.run([&](Tables& tables) {
    for (const std::int64_t fence : fences)
      tables.change("DELETE FROM locks WHERE fence = ?", fence);
  });
  wake_waiters(nullptr);
}

void StateStore::on_holder_gone(const std::string& holder) {
  std::unique_lock lock(mutex_);
  holders_.erase(holder);
  gone_.push_back(holder);
  if (gone_.size() > kMostGone) gone_.pop_front();
  lock.unlock();
  try {
    // Or the next agent would wait for it.
    journal_.run([&](Tables& tables) {
      tables.change("UPDATE locks SET holder = '' WHERE holder = ?", holder);
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it does.
  }
  wake_waiters(nullptr);
}

void StateStore::hear_from(const UseState& request) {
  if (request.operation.what != FALLOW_DETAIL_STATE_LOCK && request.fences.empty()) return;
  const std::lock_guard lock(mutex_);
  if (holders_.contains(request.holder) || std::ranges::count(gone_, request.holder) == 0)
    holders_[request.holder] = Clock::now();
}

bool StateStore::lives(const std::string& holder) {
  const std::lock_guard lock(mutex_);
  const auto found = holders_.find(holder);
  return !holder.empty() && found != holders_.end() &&
         Clock::now() < found->second + kHolderLostAfter;
}

void StateStore::wake_waiters(const std::string* key) {
  const std::lock_guard lock(mutex_);
  const auto [first, last] =
      key != nullptr ? waiters_.equal_range(*key) : std::pair(waiters_.begin(), waiters_.end());
  for (const auto& [each, waiter] : std::ranges::subrange(first, last)) {
    waiter->is_rung = true;
    waiter->bell.notify_one();
  }
}

StateReply StateStore::take_lock(Tables& tables, const UseState& request) {
  const Blob name{request.operation.state};
  const Blob key{request.operation.key};
  auto& row =
      tables.query("SELECT fence, holder, ticket FROM locks WHERE name = ? AND key = ?", name, key);
  if (row.step()) {
    std::int64_t fence = 0;
    std::string holder;
    std::uint64_t ticket = 0;
    row.read(fence, holder, ticket);
    if (holder == request.holder && ticket == request.ticket)
      return {.is_true = true, .number = fence};
    if (lives(holder)) return {};
  }
  tables.change("REPLACE INTO locks (name, key, holder, ticket) VALUES (?, ?, ?, ?)", name, key,
                request.holder, request.ticket);
  return {.is_true = true, .number = tables.last_id()};
}

StateReply StateStore::perform(Tables& tables, const UseState& request) {
  const StateOperation& operation = request.operation;
  switch (operation.what) {
    case FALLOW_DETAIL_STATE_GET: return get(tables, operation);
    case FALLOW_DETAIL_STATE_KEYS: return keys(tables, operation);
    case FALLOW_DETAIL_STATE_WATCH: {
      StateReply reply = get(tables, operation);
      reply.is_true = reply.value != operation.expected;
      return reply;
    }
    case FALLOW_DETAIL_STATE_LOCK: return take_lock(tables, request);
    case FALLOW_DETAIL_STATE_UNLOCK:
      return {tables.change("DELETE FROM locks WHERE fence = ?", operation.number) > 0};
    case FALLOW_DETAIL_STATE_ADD: return add(tables, operation);
    case FALLOW_DETAIL_STATE_COMPARE_AND_SET:
      if (get(tables, operation).value != operation.expected) return {};
      set(tables, operation, operation.value, operation.kind);
      return {true};
    default: return {set(tables, operation, operation.value, operation.kind)};
  }
}

StateReply StateStore::replay_or_perform(Tables& tables, const UseState& request,
                                         const std::string& digest) {
  const StateOperation& operation = request.operation;
  hear_from(request);
  const auto [before, is_blocked, has_counterpart] = recorded(tables, request, digest);
  if (before && before->digest == digest) return *before;
  const bool has_locks = renew_locks(tables, request);
  // Without its lock, a value may have been read since, and must stay.
  if (before && !has_locks && operation.what != FALLOW_DETAIL_STATE_ADD) return *before;
  if (before) return amend(tables, request, *before, digest);
  if (is_blocked && operation.what >= FALLOW_DETAIL_STATE_COMPARE_AND_SET)
    fail(ErrorCode::invalid_argument,
         "{} was not changed: this call has run before, until it lost its worker, and it now makes "
         "other changes to state than it had then. Have each try do the same, with seeded random "
         "numbers, or make the call not repeatable",
         quote(operation.key));
  if (!has_locks)
    fail(ErrorCode::lease_ended,
         "{} was not changed: a lock that was taken for it has passed to another, as it does when "
         "its holder is out of reach for {} or loses its worker",
         quote(operation.key), format_duration(kHolderLostAfter));
  StateReply reply = perform(tables, request);
  reply.digest = digest;
  // What the earlier try has done next may still come.
  if (is_blocked) reply.replayed_to = operation.position + (has_counterpart ? 1 : 0);
  if (operation.is_write() && !is_blocked) record(tables, request, reply);
  return reply;
}

std::vector<std::string> StateStore::answer_all(const std::vector<UseState>& requests) {
  std::vector<std::string> answers(requests.size());
  if (requests.empty()) return answers;
  try {
    journal_.run([&](Tables& tables) {
      for (std::size_t i = 0; i < requests.size(); ++i) {
        check_operation(requests[i].operation);
        answers[i] = encode_answer(replay_or_perform(tables, requests[i], digest_of(requests[i])));
      }
    });
  } catch (const std::exception& error) {
    if (requests.size() == 1) return {encode_failure(as_error(error))};
    for (std::size_t i = 0; i < requests.size(); ++i) answers[i] = answer_all({requests[i]}).at(0);
  }
  for (const UseState& request : requests) {
    if (request.operation.is_write()) wake_waiters(&request.operation.key);
  }
  return answers;
}

StateReply StateStore::use(const UseState& request) {
  const StateOperation& operation = request.operation;
  check_operation(operation);
  const std::string digest = digest_of(request);
  const auto attempt = [&] {
    return journal_.run([&](Tables& tables) { return replay_or_perform(tables, request, digest); });
  };
  if (!operation.may_wait()) {
    StateReply reply = attempt();
    if (operation.is_write()) wake_waiters(&operation.key);
    return reply;
  }
  Waiter waiter;
  std::unique_lock lock(mutex_);
  const auto place = waiters_.emplace(operation.key, &waiter);
  const Time deadline = Clock::now() + std::min<Duration>(operation.timeout, 1s);
  for (;;) {
    lock.unlock();
    StateReply reply;
    try {
      reply = attempt();
    } catch (...) {
      lock.lock();
      waiters_.erase(place);
      throw;
    }
    lock.lock();
    if (!reply.is_true && !reply.replayed_to && Clock::now() < deadline &&
        waiter.bell.wait_until(lock, deadline,
                               [&] { return std::exchange(waiter.is_rung, false); }))
      continue;
    waiters_.erase(place);
    return reply;
  }
}

}  // namespace fallow::agent
