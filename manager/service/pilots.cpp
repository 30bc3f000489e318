#include "manager/service/pilots.hpp"

#include "common/base/log.hpp"

namespace fallow::manager {

using node::JobId;

Pilots::Pilots(const Settings& settings, const std::string& address, EventLoop& loop,
               Scheduler& scheduler, Messenger& messenger)
    : poll_every_(settings.slurm.poll_every),
      loop_(loop),
      scheduler_(scheduler),
      messenger_(messenger),
      controller_(settings.slurm.bin_folder, settings.slurm.timeout),
      jobs_(controller_, settings.pilots, address, settings.access.key_file),
      autoscaler_(settings.pilots.limits) {
  // One at a time, so that a listing is in order with what has been submitted and cancelled.
  thread_pool_.emplace("fallow-slurm", loop, 1);
}

Pilots::~Pilots() {
  thread_pool_.reset();  // An sbatch may be under way.
  try {
    if (has_submitted_) jobs_.cancel_all();
  } catch (const std::exception& failure) {
    log::warning("cannot cancel the pilots: {}. Each will end by itself, a minute after it starts",
                 failure.what());
  }
}

void Pilots::on_registered(const std::string& node) {
  const auto job = slurm::job_of_node(node);
  if (!job) return;
  nodes_[*job] = node;
  autoscaler_.on_registered(*job, Clock::now());
  next_asking_ = {};  // For its time limit.
  review_soon();
}

void Pilots::on_left(const std::string& node) {
  const auto job = slurm::job_of_node(node);
  if (!job) return;
  nodes_.erase(*job);
  autoscaler_.on_left(*job, Clock::now());
  next_asking_ = Clock::now() + 250ms;  // Its job may have ended.
  review_soon();
}

void Pilots::review_soon() {
  if (!std::exchange(is_review_due_, true)) review_ = loop_.after(0s, [this] { review(); });
}

void Pilots::review() {
  std::set<JobId> busy;
  for (const auto& [job, node] : nodes_) {
    if (scheduler_.inventory().nodes().at(node).is_leased()) busy.insert(job);
  }
  is_review_due_ = false;
  review_ = autoscaler_.is_empty() && scheduler_.demand().empty() && !may_have_strays_
                ? Subscription()
                : loop_.after(250ms, [this] { review(); });
  const slurm::PilotAutoscaler::Moves moves =
      autoscaler_.review(scheduler_.demand(), busy, Clock::now());
  for (const auto& [job, left] : moves.retire) {
    const std::string why = "its Slurm job is near its time limit";
    stop_lending(job, why);
    messenger_.order(nodes_.at(job), [&, grace = left](v1::NodeOrder& order) {
      order.mutable_reclaim()->set_reason(why);
      order.mutable_reclaim()->set_grace_ms(to_milliseconds(grace));
    });
  }
  for (const JobId job : moves.cancel) cancel(job);
  if (moves.submit) submit();
  if ((!autoscaler_.is_empty() || may_have_strays_) && !is_asking_ && Clock::now() >= next_asking_)
    ask_queue();
  if (const Decisions told = scheduler_.on_note(autoscaler_.note()); !told.empty())
    messenger_.carry_out(told);
}

void Pilots::stop_lending(JobId job, const std::string& why) {
  if (!nodes_.contains(job)) return;
  node::Lendable lendable = scheduler_.inventory().nodes().at(nodes_.at(job)).lendable();
  lendable.reason = why;
  messenger_.carry_out(scheduler_.on_lendable(nodes_.at(job), lendable, Clock::now()));
}

void Pilots::submit() {
  has_submitted_ = true;
  thread_pool_->run([this] { return jobs_.submit(); },
                    [this](const ErrorOr<JobId>& outcome) {
                      if (const auto* job = std::get_if<JobId>(&outcome)) {
                        log::info("submitted pilot job {}", *job);
                        autoscaler_.on_submitted(*job, Clock::now());
                      } else {
                        const std::string why = fmt::format("a pilot could not be submitted ({})",
                                                            std::get<Error>(outcome).what());
                        log::info("{}", why);
                        autoscaler_.on_submit_failed(why, Clock::now());
                        may_have_strays_ = true;
                      }
                      review_soon();
                    });
}

void Pilots::cancel(JobId job) {
  stop_lending(job, "its Slurm job is ending");
  log::info("letting pilot job {} go", job);
  thread_pool_->run(
      [=, this] {
        jobs_.cancel(job);
        return job;
      },
      [this](const ErrorOr<JobId>& outcome) {
        if (const auto* error = std::get_if<Error>(&outcome))
          return log::warning("cannot cancel a pilot: {}", error->what());
        next_asking_ = {};  // Its place is free for another.
        review_soon();
      });
}

void Pilots::ask_queue() {
  is_asking_ = true;
  may_have_strays_ = false;
  next_asking_ = Clock::now() + poll_every_;
  using Queue = std::map<JobId, slurm::PilotAutoscaler::Listed>;
  thread_pool_->run(
      [this] { return jobs_.list(); },
      [this, asked = Clock::now()](const ErrorOr<Queue>& outcome) {
        is_asking_ = false;
        if (const auto* error = std::get_if<Error>(&outcome))
          return log::info("cannot list the pilots: {}", error->what());
        for (const JobId job : autoscaler_.on_queue(std::get<Queue>(outcome), asked, Clock::now()))
          on_failed_to_start(job);
        review_soon();
      });
}

void Pilots::on_failed_to_start(JobId job) {
  const std::string what = fmt::format("pilot job {} ended before it lent", job);
  autoscaler_.on_failure(what, Clock::now());
  thread_pool_->run([=, this] { return jobs_.take_last_words(job); },
                    [=, this](const ErrorOr<std::string>& outcome) {
                      if (const auto* words = std::get_if<std::string>(&outcome)) {
                        log::info("{} ({})", what, *words);
                        autoscaler_.on_failure(fmt::format("{} ({})", what, *words), Clock::now());
                      }
                      review_soon();
                    });
}

}  // namespace fallow::manager
