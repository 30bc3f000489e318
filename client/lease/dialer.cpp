#include "client/lease/dialer.hpp"

#include "common/base/process.hpp"

namespace fallow::client {
namespace {

constexpr std::size_t kMostAtOnce = 8;

}  // namespace

Dialer::~Dialer() {
  for (const auto& job : running_) {
    if (job->attempt) job->attempt->abandon();
    job->thread.join();
  }
}

Subscription Dialer::dial(std::string transport, std::string endpoint,
                          std::function<void(Outcome)> on_done) {
  const auto job = waiting_.emplace_back(std::make_shared<Job>());
  job->transport = std::move(transport);
  job->endpoint = std::move(endpoint);
  job->on_done = std::move(on_done);
  start_next();
  return Subscription([job] {
    job->on_done = {};
    if (job->attempt) job->attempt->abandon();
  });
}

void Dialer::start_next() {
  for (; !waiting_.empty() && running_.size() < kMostAtOnce; waiting_.pop_front()) {
    const auto job = waiting_.front();
    if (!job->on_done) continue;
    const transport::Attempt& attempt = job->attempt.emplace();
    job->thread = start_thread("fallow-dial", [this, job, &attempt] {
      try {
        job->outcome = transport::dial(job->transport, job->endpoint, context_, attempt);
      } catch (const std::exception& failure) {
        job->outcome = std::string(failure.what());
      }
      loop_.post([this, job] { finish(job); });
    });
    running_.push_back(job);
  }
}

void Dialer::finish(const std::shared_ptr<Job>& job) {
  job->thread.join();
  running_.remove(job);
  if (const auto on_done = std::exchange(job->on_done, {})) on_done(std::move(job->outcome));
  start_next();
}

}  // namespace fallow::client
