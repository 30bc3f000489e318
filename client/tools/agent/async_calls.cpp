#include "client/tools/agent/async_calls.hpp"

#include "common/base/secret.hpp"

namespace fallow::agent {
namespace {

constexpr std::size_t kMostAsyncCalls = 10'000;
constexpr Bytes kMostAsyncBytes = 128 * kMiB;
constexpr Duration kOutcomeKeptFor = 24h;

}  // namespace

void AsyncCalls::drop_unneeded() {
  std::erase_if(entries_, [&](const auto& each) {
    const Entry& entry = each.second;
    const bool goes =
        entry.was_read || (entry.outcome && Clock::now() > entry.ended + kOutcomeKeptFor);
    if (goes) bytes_ -= entry.bytes;
    return goes;
  });
}

std::string AsyncCalls::start(Bytes input_size, std::function<Payload()> call) {
  const std::lock_guard lock(mutex_);
  const auto is_full = [&] {
    return entries_.size() >= kMostAsyncCalls || bytes_ >= kMostAsyncBytes;
  };
  if (is_full()) drop_unneeded();
  if (is_full())
    throw Error(ErrorCode::limit_exceeded,
                fmt::format("{} calls, or {}, wait to run or to be fetched. Fetch some first",
                            kMostAsyncCalls, format_bytes(kMostAsyncBytes)),
                Error::Retry::later);
  std::string id = random_hex(16);
  bytes_ += entries_[id].bytes = input_size;
  pool_.run(std::move(call), [this, id](ErrorOr<Payload> outcome) {
    const std::lock_guard ending(mutex_);
    if (bytes_ >= kMostAsyncBytes) drop_unneeded();
    Entry& entry = entries_.at(id);
    if (bytes_ >= 2 * kMostAsyncBytes && std::holds_alternative<Payload>(outcome))
      outcome = make_error(
          ErrorCode::reply_too_large,
          "the call has run, but {} of replies wait to be fetched, and its own was not kept",
          format_bytes(bytes_));
    const auto* reply = std::get_if<Payload>(&outcome);
    bytes_ -= std::exchange(entry.bytes, reply != nullptr ? reply->bytes.size() : 0);
    bytes_ += entry.bytes;
    entry.outcome = std::move(outcome);
    entry.ended = Clock::now();
  });
  return id;
}

std::optional<AsyncCalls::Outcome> AsyncCalls::find(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(id);
  if (found == entries_.end()) return {};
  found->second.was_read = found->second.outcome.has_value();
  return std::optional<Outcome>(std::in_place, found->second.outcome);
}

}  // namespace fallow::agent
