#include "client/lease/dialer.hpp"

namespace fallow::client {
namespace {

constexpr std::size_t kMostAtOnce = 8;

}  // namespace

Subscription Dialer::dial(std::string transport, std::string endpoint, OnDone on_done) {
  const auto next = waiting_.emplace_back(std::make_shared<Try>());
  next->transport = std::move(transport);
  next->endpoint = std::move(endpoint);
  next->on_done = std::move(on_done);
  start_next();
  return Subscription([next] {
    next->on_done = {};
    if (next->attempt) next->attempt->abandon();
  });
}

void Dialer::start_next() {
  for (; !waiting_.empty() && running_ < kMostAtOnce; waiting_.pop_front()) {
    const auto next = waiting_.front();
    if (!next->on_done) continue;
    const transport::Attempt& attempt = next->attempt.emplace();
    pool_.run(
        [this, next, &attempt] {
          return transport::dial(next->transport, next->endpoint, context_, attempt);
        },
        [this, next](ErrorOr<transport::AnyLink> link) {
          --running_;
          if (const OnDone on_done = std::exchange(next->on_done, {})) on_done(std::move(link));
          start_next();
          after_each_();
        });
    ++running_;
  }
}

}  // namespace fallow::client
