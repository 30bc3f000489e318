// Waiting for many calls at once.
#include "client/api/async_call.hpp"

namespace fallow::detail {

std::optional<std::size_t> CallAccess::wait_any(std::span<AsyncCall* const> async_calls,
                                                Duration limit) {
  std::vector<client::Completion*> completions;
  std::vector<client::Dispatcher*> dispatchers;
  for (AsyncCall* async_call : async_calls) {
    if (async_call == nullptr) continue;
    completions.push_back(&async_call->completion);
    client::Dispatcher* dispatcher = &dispatcher_of(async_call->lease);
    if (std::ranges::count(dispatchers, dispatcher) == 0) dispatchers.push_back(dispatcher);
  }
  if (completions.empty()) fail(ErrorCode::invalid_argument, "there is no call to wait for");
  auto ended = async_calls.end();
  const auto is_over = [&] {
    ended = std::ranges::find_if(async_calls, [](const AsyncCall* async_call) {
      return async_call != nullptr && async_call->done();
    });
    return ended != async_calls.end();
  };
  const auto park = [&](Duration most) { client::Completion::park_for_any(completions, most); };
  if (!client::Dispatcher::await(dispatchers, is_over, park, deadline_after(limit))) return {};
  return ended - async_calls.begin();
}

struct CompletionWatch::State {
  std::shared_ptr<LeaseHandle> lease;
  std::shared_ptr<client::CompletionQueue> completions =
      std::make_shared<client::CompletionQueue>();
};

CompletionWatch::CompletionWatch(const Lease& lease)
    : state_(std::make_shared<State>(State{LeaseAccess::state(lease)})) {}

void CompletionWatch::add(const CallHandle& call, std::uint64_t tag) const {
  CallAccess::async_call(call)->completion.subscribe(state_->completions, tag);
}

void CompletionWatch::ring(std::uint64_t tag) const { state_->completions->put(tag); }

std::vector<std::uint64_t> CompletionWatch::collect(Duration limit) const {
  dispatcher_of(state_->lease).await(*state_->completions, deadline_after(limit));
  std::vector<std::uint64_t> tags;
  state_->completions->take(tags);
  return tags;
}

}  // namespace fallow::detail
