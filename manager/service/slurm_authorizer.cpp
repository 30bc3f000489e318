#include "manager/service/slurm_authorizer.hpp"

#include "common/base/log.hpp"

namespace fallow::manager {
namespace {

/// Even a request that will not wait for cores waits this long for its look-ups.
constexpr Duration kLookUpWithin = 5s;
constexpr std::size_t kMostLookUps = 16;

}  // namespace

SlurmAuthorizer::SlurmAuthorizer(const SlurmSettings& settings, const slurm::Controller& controller,
                                 EventLoop& loop)
    : settings_(settings),
      controller_(controller),
      loop_(loop),
      readings_("fallow-slurm", loop, 1),
      look_ups_("fallow-slurm", loop, kMostLookUps) {}

void SlurmAuthorizer::apply(RequestId request_id, PendingRequest pending) {
  const Duration wait = std::max(pending.request.wait, kLookUpWithin);
  look_up(pending.request.lease.user);
  open_.emplace(request_id, Open{std::move(pending)});
  open_.at(request_id).timeout = loop_.after(wait, [=, this] {
    answer(request_id, make_error(ErrorCode::no_capacity, "no lease after {}: {}",
                                  format_duration(wait), open_.at(request_id).told));
  });
  review(request_id);
}

Partitions SlurmAuthorizer::renew(const LeaseName& lease) {
  look_up(lease.user);  // For the next time.
  const auto& identity = users_.at(lease.user).identity;
  if (!accounting_ || !identity) return {};
  return slurm::permit_for(*identity, lease.account, "", *snapshot_, *accounting_, settings_.rules)
      .partitions;
}

void SlurmAuthorizer::on_snapshot(std::shared_ptr<const slurm::Snapshot> snapshot) {
  if (!std::exchange(snapshot_, std::move(snapshot))) {
    problem_.clear();
    read_accounting();
  }
  review_all();
}

void SlurmAuthorizer::on_problem(const std::string& problem) {
  if (!snapshot_) problem_ = problem;
  review_all();
}

/// While the database is away the last reading stands, as it does for Slurm's controller.
void SlurmAuthorizer::read_accounting() {
  readings_.run(
      [this, setup = snapshot_->setup] { return controller_.accounting(setup); },
      [this](ErrorOr<slurm::Accounting> outcome) {
        const auto* error = std::get_if<Error>(&outcome);
        const std::string problem =
            error != nullptr ? fmt::format("Slurm's accounts cannot be read ({})", error->what())
                             : "";
        if (std::exchange(problem_, problem).empty() && error != nullptr)
          log::warning("{}", problem);
        if (error == nullptr) accounting_ = std::get<slurm::Accounting>(std::move(outcome));
        next_reading_ = loop_.after(accounting_ ? settings_.accounts_every : settings_.poll_every,
                                    [this] { read_accounting(); });
        review_all();
      });
}

void SlurmAuthorizer::look_up(UserId uid) {
  User& user = users_[uid];
  if (user.is_being_asked ||
      (user.identity && Clock::now() - user.asked < settings_.accounts_every))
    return;
  user = {user.identity, Clock::now(), true};
  look_ups_.run([=, this] { return controller_.identity(uid); },
                [=, this](ErrorOr<slurm::Identity> outcome) {
                  users_.at(uid).is_being_asked = false;
                  if (auto* identity = std::get_if<slurm::Identity>(&outcome)) {
                    users_.at(uid).identity = std::move(*identity);
                    return review_all();
                  }
                  users_.at(uid).identity.reset();
                  const Error refusal = make_error(
                      ErrorCode::forbidden,
                      "the manager cannot look up the groups of uid {} ({}). Ask the operator", uid,
                      std::get<Error>(outcome).what());
                  for (auto next = open_.begin(); next != open_.end();) {
                    const auto entry = next++;
                    if (entry->second.pending.request.lease.user == uid)
                      answer(entry->first, refusal);
                  }
                });
}

void SlurmAuthorizer::review_all() {
  for (auto next = open_.begin(); next != open_.end();) review((next++)->first);
}

void SlurmAuthorizer::review(RequestId request_id) {
  Open& open = open_.at(request_id);
  Request request = open.pending.request;
  const auto& [identity, asked, is_being_asked] = users_.at(request.lease.user);
  if (!accounting_ || !identity || is_being_asked) {
    const std::string why = !accounting_ && !problem_.empty()
                                ? problem_
                                : "the manager is looking up your account and groups";
    if (std::exchange(open.told, why) != why) open.pending.on_waiting(why);
    return;
  }
  try {
    slurm::Permit permit =
        slurm::permit_for(*identity, request.lease.account, open.pending.partition, *snapshot_,
                          *accounting_, settings_.rules);
    request.lease.account = std::move(permit.account);
    request.selector.partitions = std::move(permit.partitions);
  } catch (const Error& refusal) {
    return answer(request_id, refusal);
  }
  if (const Duration waited = Clock::now() - open.began; waited > 1s)
    request.wait -= std::min(request.wait, waited);
  answer(request_id, std::move(request));
}

void SlurmAuthorizer::answer(RequestId request_id, ErrorOr<Request> outcome) {
  open_.extract(request_id).mapped().pending.on_answer(std::move(outcome));
}

}  // namespace fallow::manager
