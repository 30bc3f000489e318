#pragma once

#include <deque>

#include "client/lease/actions.hpp"

namespace fallow::client {

/// A lease's time limit, with the extensions that its caller asks for, and the renewals that keep a
/// lease with work from reaching it. It does no I/O.
class LeaseTerm {
 public:
  explicit LeaseTerm(std::function<bool()> has_work) : has_work_(std::move(has_work)) {}

  /// Renewals never give it more time left than this.
  void begin(Duration limit, Time now);
  /// For a guest, which neither ends nor renews the lease.
  void observe(Time ends) { ends_ = ends; }
  /// `number` is not 0, and comes back in an AnswerExtend.
  void extend(std::uint64_t number, Duration more) { extensions_.push_back({number, more}); }

  /// Whether `next_request` is about to look for work.
  [[nodiscard]] bool is_check_due(Time now) const { return now >= next_renewal_; }
  /// The lease has work, which may be a guest's.
  void on_work(Time now);

  /// Returns the end to ask the manager for, if one is due. `on_answer` must follow.
  std::optional<Time> next_request(Time now);
  void on_answer(const std::optional<Error>& error, Time now, Actions& out);
  void cancel_extensions(const Error& why, Actions& out);

  [[nodiscard]] std::optional<Time> ends() const { return ends_; }
  [[nodiscard]] bool has_expired(Time now) const { return length_ > 0s && now >= ends_; }
  [[nodiscard]] Time deadline() const;

 private:
  static constexpr std::uint64_t kRenewal = 0;

  struct Extension {
    std::uint64_t number;
    Duration more;
    std::optional<Time> ends{};  ///< Set at the first try.
    Time give_up_at{};
    Time next_try{};  ///< Never, while the manager is being asked.
  };

  void renew_if_due(Time now);
  void on_renewal_answered(const std::optional<Error>& error, Time now, Actions& out);

  std::function<bool()> has_work_;
  std::optional<Time> ends_;
  Duration length_{};
  Time next_renewal_ = Time::max();
  bool was_refused_ = false;
  std::deque<Extension> extensions_;  ///< One at a time, since each adds to the last.
};

}  // namespace fallow::client
