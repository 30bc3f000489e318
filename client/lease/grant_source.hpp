#pragma once

#include "client/lease/lease_spec.hpp"
#include "client/lease/lease_term.hpp"

namespace fallow::client {

/// How a lease stands.
struct LeaseStatus {
  unsigned grants = 0;
  unsigned workers = 0;  ///< Those that its grants hold, whether or not they take calls yet.
  unsigned connected = 0;
  bool is_all_admitted = true;
  bool is_ready = false;  ///< It has had its `min_workers`.
  bool has_had_a_worker = false;
  std::optional<Time> ends{};  ///< Set once it has begun.
  Time waits_until{};          ///< For the workers that it needs.
};

/// Where a lease's grants come from, and when to try again. An owner asks the manager for cores; a
/// guest asks where the owner's are. It does no I/O. An error that it returns ends the lease.
class GrantSource : NonMovable {
 public:
  static std::unique_ptr<GrantSource> for_owner(const LeaseSpec& spec);
  static std::unique_ptr<GrantSource> for_guest(const LeaseSpec& spec, std::uint32_t seed);
  virtual ~GrantSource() = default;

  void on_tick(const LeaseStatus& status, Time now, Actions& out) {
    if (now < next_request_) return;
    next_request_ = Time::max();
    request(status, now, out);
  }
  virtual void on_waiting(const std::string& why) { shortage_ = why; }
  virtual void on_begun(Duration limit, LeaseTerm& term, Time now) = 0;
  /// Returns whether to take it up. Throws if the manager should not have sent it.
  virtual bool on_grant(const v1::LeaseEvent::Grant& grant, const LeaseStatus& status) = 0;
  virtual std::optional<Error> on_request_ended(const std::optional<Error>& error,
                                                const LeaseStatus& status, Time now) = 0;
  virtual std::optional<Error> on_grant_failed(const std::string& node, const Error& why,
                                               const LeaseStatus& status, Time now,
                                               Actions& out) = 0;
  /// It is routine: nobody is told, and the node has not failed.
  void on_reclaim(const std::string& why, Time now) {
    shortage_ = why;
    next_request_ = now + 5ms;  // A job takes many cores at once, and one request will do for all.
  }
  /// Follows any change. Returns whether the lease has enough workers to be handed to its caller.
  virtual bool review(const LeaseStatus& status, Actions& out) = 0;

  [[nodiscard]] Time deadline() const { return next_request_; }
  /// Why the lease lacks workers.
  [[nodiscard]] const std::string& shortage() const { return shortage_; }

 protected:
  virtual void request(const LeaseStatus& status, Time now, Actions& out) = 0;
  [[nodiscard]] Duration retry_delay() const {
    return std::min<Duration>(10ms * (1 << std::min(failures_, 10)), 2s);
  }

  Time next_request_{};
  std::string shortage_;
  int failures_ = 0;  ///< Since the lease last had all of its workers.
};

}  // namespace fallow::client
