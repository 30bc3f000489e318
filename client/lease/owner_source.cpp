#include <filesystem>

#include "client/lease/grant_source.hpp"
#include "common/base/text.hpp"
#include "common/rpc/image_messages.hpp"

namespace fallow::client {
namespace {

/// If this many nodes fail a lease before it is ready, the fault is hardly theirs.
constexpr int kMostEarlyFailures = 8;
constexpr std::size_t kMostAvoided = 64;

bool may_pass(const Error& error) {
  return error.code() == ErrorCode::no_capacity || error.code() == ErrorCode::node_lost ||
         error.code() == ErrorCode::unreachable;
}

class OwnerSource final : public GrantSource {
 public:
  explicit OwnerSource(const LeaseSpec& spec) : spec_(spec) {}

  void on_waiting(const std::string& why) override {
    was_heard_ = true;
    shortage_ = why;
  }

  void on_begun(Duration limit, LeaseTerm& term, Time now) override {
    was_heard_ = true;
    if (!term.ends()) term.begin(limit, now);
  }

  bool on_grant(const v1::LeaseEvent::Grant& grant, const LeaseStatus& status) override {
    if (!status.ends || grant.workers() == 0 || grant.workers() > ungranted_)
      fail(ErrorCode::protocol, "the manager granted what was not asked for");
    ungranted_ -= grant.workers();
    // A worker that it was to replace has been resumed. The next request lets this grant lapse.
    if (status.workers + grant.workers() > spec_.workers) {
      next_request_ = {};
      return false;
    }
    if (least_memory_ == 0 || grant.memory_per_worker() < least_memory_)
      least_memory_ = grant.memory_per_worker();
    return true;
  }

  std::optional<Error> on_request_ended(const std::optional<Error>& error,
                                        const LeaseStatus& status, Time now) override {
    is_open_ = false;
    Error why = error.value_or(Error(ErrorCode::unreachable, "the manager has stopped"));
    if (why.code() == ErrorCode::cancelled) return Error(ErrorCode::lease_ended, why.what());
    // A manager that has answered once is worth waiting for: it may be restarting.
    const bool may_return =
        why.code() == ErrorCode::unreachable && was_heard_ && now < status.waits_until;
    if (!status.ends && !may_return) return why;
    shortage_ = why.what();
    ++failures_;
    next_request_ = now + retry_delay();
    return {};
  }

  std::optional<Error> on_grant_failed(const std::string& node, const Error& why,
                                       const LeaseStatus& status, Time now, Actions& out) override {
    ++failures_;
    const bool has_failed_before = std::erase(failed_nodes_, node) > 0;
    failed_nodes_.push_back(node);
    if (failed_nodes_.size() > kMostAvoided) failed_nodes_.pop_front();
    // A node that missed an extension ends its part early, and is replaced like any other.
    const bool has_expired = why.code() == ErrorCode::lease_ended && status.ends < now + 1s;
    if (has_expired || is_hopeless(why, has_failed_before, status)) return why;
    if (std::exchange(shortage_, why.what()) != why.what() && status.is_ready)
      out.emplace_back(action::Notice{fmt::format("{}. Asking for other workers", why.what())});
    next_request_ = now + retry_delay();
    return {};
  }

  bool review(const LeaseStatus& status, Actions& out) override {
    if (ungranted_ == 0 && status.is_all_admitted) close_request(out);
    if (status.connected == spec_.workers) failures_ = 0;
    return status.connected >= spec_.min_workers;
  }

 private:
  /// Whether to stop trying. A lease that has worked once mostly keeps trying.
  [[nodiscard]] bool is_hopeless(const Error& why, bool has_node_failed_before,
                                 const LeaseStatus& status) const {
    if (why.code() == ErrorCode::init_failed && (!status.is_ready || status.connected == 0))
      return true;
    if (status.is_ready && (status.has_had_a_worker || may_pass(why))) return false;
    if (why.code() == ErrorCode::bad_code || why.code() == ErrorCode::out_of_memory) return true;
    // The manager grants a node that has failed us only when it has no other.
    return failures_ >= kMostEarlyFailures ||
           (has_node_failed_before && (!may_pass(why) || failures_ >= 3));
  }

  void close_request(Actions& out) {
    if (std::exchange(is_open_, false)) out.emplace_back(action::CloseRequest());
  }

  void request(const LeaseStatus& status, Time now, Actions& out) override {
    // Replacing the request would withdraw the grants that are still on their way to admission.
    if (!status.is_all_admitted) {
      next_request_ = now + retry_delay();
      return;
    }
    close_request(out);
    ungranted_ = spec_.workers - status.workers;
    if (ungranted_ == 0) return;
    is_open_ = true;
    out.emplace_back(action::SendRequest{compose(status, now)});
  }

  [[nodiscard]] v1::LeaseRequest compose(const LeaseStatus& status, Time now) const {
    const LeaseOptions& options = spec_.options;
    v1::LeaseRequest request;
    request.set_lease(spec_.id);
    request.set_label(printable(std::filesystem::path(spec_.code.name).filename().string()));
    request.set_workers(ungranted_);
    request.set_min_workers(status.ends ? 0 : spec_.min_workers);
    request.set_is_memory(spec_.is_memory());
    if (!spec_.is_memory())
      request.set_cores_per_worker(static_cast<std::uint32_t>(options.cores_per_worker));
    request.set_spread(options.spread);
    request.set_memory_per_worker(options.memory);
    request.set_most_memory_per_worker(least_memory_);
    request.set_time_limit_ms(to_milliseconds(
        status.ends ? std::max<Duration>(*status.ends - now, 1ms) : options.time_limit));
    request.set_wait_ms(
        to_milliseconds(was_heard_ ? time_until(status.waits_until, now) : options.wait));
    request.set_refill(was_heard_);
    request.set_account(options.account);
    request.set_partition(options.partition);
    request.set_call_length_ms(to_milliseconds(options.call_length));
    *request.mutable_needs() = rpc::to_wire(spec_.sandbox.points);
    request.mutable_nodes()->Add(options.nodes.begin(), options.nodes.end());
    request.mutable_exclude()->Add(options.exclude.begin(), options.exclude.end());
    request.mutable_avoid()->Add(failed_nodes_.begin(), failed_nodes_.end());
    return request;
  }

  const LeaseSpec& spec_;
  bool is_open_ = false;
  bool was_heard_ = false;
  unsigned ungranted_ = 0;                ///< What the open request has yet to get.
  Bytes least_memory_ = 0;                ///< That any of its workers has had.
  std::deque<std::string> failed_nodes_;  ///< The latest few.
};

}  // namespace

std::unique_ptr<GrantSource> GrantSource::for_owner(const LeaseSpec& spec) {
  return std::make_unique<OwnerSource>(spec);
}

}  // namespace fallow::client
