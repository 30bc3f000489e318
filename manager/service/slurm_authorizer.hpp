#pragma once

#include <list>

#include "common/base/thread_pool.hpp"
#include "manager/scheduler/scheduler.hpp"
#include "manager/service/settings.hpp"
#include "manager/slurm/access.hpp"

namespace fallow::manager {

/// Holds each request until it is known what Slurm's rules allow its user.
class SlurmAuthorizer : NonMovable {
 public:
  struct PendingRequest {
    Request request;
    std::string partition;
    /// Why there is no answer yet.
    std::function<void(const std::string&)> on_waiting;
    /// Comes last: the request with its account and partitions, or why it is refused.
    std::function<void(ErrorOr<Request>)> on_answer;
  };

  SlurmAuthorizer(const SlurmSettings& settings, const slurm::Controller& controller,
                  EventLoop& loop);

  void apply(RequestId request_id, PendingRequest pending);
  void withdraw(RequestId request_id) { open_.erase(request_id); }
  /// The partitions in which a lease may go on, if that is known. Throws if there are none.
  Partitions renew(const LeaseName& lease);

  void on_snapshot(std::shared_ptr<const slurm::Snapshot> snapshot);
  /// Why there is no snapshot.
  void on_problem(const std::string& problem);

 private:
  struct Open {
    PendingRequest pending;
    Time began = Clock::now();
    std::string told{};
    Subscription timeout{};
  };
  struct User {
    std::optional<slurm::Identity> identity;
    Time asked;
    bool is_being_asked = false;
  };

  void read_accounting();
  void look_up(UserId uid);
  void review(RequestId request_id);
  void review_all();
  void answer(RequestId request_id, ErrorOr<Request> outcome);

  const SlurmSettings& settings_;
  const slurm::Controller& controller_;
  EventLoop& loop_;
  std::shared_ptr<const slurm::Snapshot> snapshot_;
  std::optional<slurm::Accounting> accounting_;
  std::string problem_;
  std::map<UserId, User> users_;
  std::map<RequestId, Open> open_;
  Subscription next_reading_;
  ThreadPool readings_;
  ThreadPool look_ups_;
};

}  // namespace fallow::manager
