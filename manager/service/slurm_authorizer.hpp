#pragma once

#include <list>

#include "common/base/thread_pool.hpp"
#include "manager/scheduler/scheduler.hpp"
#include "manager/service/settings.hpp"
#include "manager/slurm/access.hpp"

namespace fallow::manager {

/// Holds each request until it is known what Slurm's rules allow its user.
class Registrar : Pinned {
 public:
  struct Application {
    Request request;
    std::string partition;
    /// Why there is no answer yet.
    std::function<void(const std::string&)> on_waiting;
    /// Comes last: the request with its account and partitions, or why it is refused.
    std::function<void(slurm::Outcome<Request>)> on_answer;
  };

  Registrar(const SlurmSettings& settings, const slurm::Controller& controller, EventLoop& loop);

  void apply(Ticket ticket, Application application);
  void withdraw(Ticket ticket) { open_.erase(ticket); }
  /// The partitions in which a lease may go on, if that is known. Throws if there are none.
  Partitions renew(const LeaseName& lease);

  void on_snapshot(std::shared_ptr<const slurm::Snapshot> snapshot);
  /// Why there is no snapshot.
  void on_problem(const std::string& problem);

 private:
  struct Open {
    Application application;
    Time began = Clock::now();
    std::string told{};
    Subscription patience{};
  };
  struct User {
    std::optional<slurm::Identity> identity;
    Time asked;
    bool is_being_asked = false;
  };

  void read_accounting();
  void look_up(UserId uid);
  void review(Ticket ticket);
  void review_all();
  void answer(Ticket ticket, slurm::Outcome<Request> outcome);

  const SlurmSettings& settings_;
  const slurm::Controller& controller_;
  EventLoop& loop_;
  std::shared_ptr<const slurm::Snapshot> snapshot_;
  std::optional<slurm::Accounting> accounting_;
  std::string problem_;
  std::map<UserId, User> users_;
  std::map<Ticket, Open> open_;
  Subscription next_reading_;
  slurm::Errands readings_;
  slurm::Errands look_ups_;
};

}  // namespace fallow::manager
