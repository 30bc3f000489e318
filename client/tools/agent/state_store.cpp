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

/// What an earlier try has got at this point: for a write, at its next write.
std::optional<StateReply> recorded(Tables& tables, const UseState& request) {
  auto& row = tables.query(
      "SELECT position, reply_record FROM histories WHERE id = ? AND position >= ? AND "
      "is_write >= ? ORDER BY position LIMIT 1",
      request.history, request.operation.position, request.operation.is_write());
  if (!row.step()) return {};
  std::uint64_t position = 0;
  std::string record;
  row.read(position, record);
  auto reply = wire::decode<StateReply>(record);
  reply.replayed_to = position + 1;
  return reply;
}

void record(Tables& tables, const UseState& request, const StateReply& reply) {
  std::uint64_t position = request.operation.position;
  if (request.serial == 0)
    tables.change("DELETE FROM histories WHERE id = ? AND position >= ?", request.history,
                  position);
  const auto insert = [&](const StateReply& each, bool is_write) {
    tables.change("REPLACE INTO histories VALUES (?, ?, ?, ?, ?)", request.history, position++,
                  is_write, unix_milliseconds(), Blob{wire::encode(each)});
  };
  for (const StateReply& read : request.operation.reads) insert(read, false);
  insert(reply, true);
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
  if (const std::lock_guard lock(mutex_); holders_.erase(holder) == 0) return;
  try {
    // Or the next agent would wait for it.
    journal_.run([&](Tables& tables) {
      tables.change("UPDATE locks SET holder = '' WHERE holder = ?", holder);
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): then it does.
  }
  wake_waiters(nullptr);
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
  const std::optional<StateReply> before = recorded(tables, request);
  if (before && before->digest == digest) return *before;
  const bool has_locks = renew_locks(tables, request);
  // A value such as the time differs in each try, and what follows it need not.
  if (before && operation.what == FALLOW_DETAIL_STATE_PUT &&
      before->digest.starts_with(digest.substr(0, kHalfDigest))) {
    if (has_locks) perform(tables, request);
    return *before;
  }
  if (!has_locks)
    fail(ErrorCode::lease_ended,
         "{} was not changed: a lock that was taken for it has passed to another, as it does when "
         "its holder is out of reach for {} or loses its worker",
         quote(operation.key), format_duration(kHolderLostAfter));
  StateReply reply = perform(tables, request);
  reply.digest = digest;
  if (operation.is_write()) record(tables, request, reply);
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
