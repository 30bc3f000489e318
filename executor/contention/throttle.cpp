#include "executor/contention/throttle.hpp"

#include "common/base/affinity.hpp"
#include "common/base/log.hpp"

namespace fallow::executor {
namespace {

constexpr Duration kRound = 250ms;
constexpr Duration kFrozenWithin = 1ms;
/// The probe may have to wait for its turn on the job's core.
constexpr Duration kProbedWithin = 20ms;
/// So that a worker loses a hundredth of its time to them.
constexpr int kLooksApart = 100;

}  // namespace

void Throttle::review(const std::set<unsigned>& job_cores) {
  const bool has_changed = std::exchange(job_cores_, job_cores) != job_cores;
  if (!is_in_a_round_ && (has_changed || !next_step_) && !job_cores.empty())
    at(Clock::now(), &Throttle::begin_round);
}

std::vector<Throttle::Neighbour> Throttle::neighbours() const {
  std::set<unsigned> domains;
  for (const unsigned core : job_cores_) domains.insert(lent_.cores.at(core).domain);
  std::vector<Neighbour> found;
  for (const auto& [id, session] : sessions_) {
    const Grant& grant = session->grant();
    for (unsigned worker = 0; worker < grant.workers && !grant.is_memory(); ++worker) {
      WorkerProcess* process = session->process_at(worker);
      const std::span cores = grant.cores_of(worker);
      const unsigned domain = lent_.cores.at(cores.front()).domain;
      if (process != nullptr && process->can_move() && !process->is_frozen() &&
          domains.contains(domain))
        found.push_back(
            {session, worker, process, domain, lent_.cpus_of({cores.begin(), cores.end()})});
    }
  }
  return found;
}

std::vector<Throttle::Neighbour> Throttle::suspects() const {
  std::vector<Neighbour> found = neighbours();
  std::erase_if(found, [this](const Neighbour& each) {
    const auto known = working_sets_.find(each.process->id());
    return known == working_sets_.end() || !known->second.is_memory_bound ||
           !instruments_.pairs.contains(each.domain);
  });
  return found;
}

void Throttle::measure(Task work, void (Throttle::*next)()) {
  pool_.run(
      [work = std::move(work)] {
        work();
        return true;
      },
      [this, next, lifetime = std::weak_ptr(lifetime_)](const ErrorOr<bool>& outcome) {
        if (lifetime.expired()) return;
        const auto* error = std::get_if<Error>(&outcome);
        if (error == nullptr) return (this->*next)();
        log::warning("cannot measure whether workers slow the jobs: {}", error->what());
        at(Clock::now() + 1min, &Throttle::begin_round);
      });
}

void Throttle::at(Time when, void (Throttle::*next)()) {
  next_step_ = loop_.at(when, [this, next] { (this->*next)(); });
}

void Throttle::Instruments::probe(Duration Pair::* result) {
  for (auto& [domain, pair] : pairs) {
    const ScopedAffinity there({pair.cpu});
    pair.*result = probes[domain].measure();
  }
}

void Throttle::begin_round() {
  next_step_ = {};
  std::vector<Neighbour> workers = neighbours();
  const auto known = std::exchange(working_sets_, {});
  is_in_a_round_ = !workers.empty();
  if (workers.empty()) {
    instruments_.activity = {};
    return;
  }
  const std::vector<int> job_cpus = lent_.cpus_of(job_cores_);
  instruments_.job_cpus = {job_cpus.begin(), job_cpus.end()};
  std::multimap<Time, const Neighbour*> due;
  for (const Neighbour& worker : workers) {
    const std::uint64_t id = worker.process->id();
    const WorkingSet& set = working_sets_[id] = known.contains(id) ? known.at(id) : WorkingSet();
    if (set.next_look <= Clock::now()) due.emplace(set.next_look, &worker);
    // Only where `cores` claims more than the machine has.
    for (const int cpu : worker.cpus) instruments_.job_cpus.erase(cpu);
  }
  instruments_.sample.workers.clear();
  for (const auto& [since, worker] : due) {
    const WorkerProcess& process = *worker->process;
    instruments_.sample.workers.push_back(
        {process.id(), process.processes(), worker->cpus, process.pages().is_in_a_call()});
  }
  measure(
      [&own = instruments_] {
        own.busy_cpus = own.activity.busy_among(own.job_cpus);
        if (own.busy_cpus.empty()) own.sample.workers.clear();
        own.sample.begin();
      },
      &Throttle::await_window);
}

void Throttle::await_window() {
  at(std::max(Clock::now(), thawed_at_) + WorkingSetSample::kWindow, &Throttle::probe_running);
}

void Throttle::probe_running() {
  auto& pairs = instruments_.pairs;
  pairs.clear();
  for (const unsigned position : job_cores_) {
    const node::Core& core = lent_.cores.at(position);
    for (const int cpu : core.cpus) {
      if (instruments_.busy_cpus.contains(cpu)) pairs[core.domain].cpu = cpu;
    }
  }
  const std::vector<Neighbour> workers = suspects();
  std::erase_if(pairs, [&](const auto& pair) {
    return std::ranges::count(workers, pair.first, &Neighbour::domain) == 0;
  });
  held_at_ = Clock::now();
  if (pairs.empty()) return throttle();
  measure([this] { instruments_.probe(&Pair::running); }, &Throttle::hold);
}

void Throttle::hold() {
  held_at_ = Clock::now();
  for (const Neighbour& worker : suspects()) worker.process->throttle(kProbedWithin);
  at(Clock::now() + kFrozenWithin, &Throttle::probe_frozen);
}

void Throttle::probe_frozen() {
  measure([this] { instruments_.probe(&Pair::frozen); }, &Throttle::throttle);
}

void Throttle::throttle() {
  const Time now = Clock::now();
  std::map<unsigned, Duration> frozen_for;
  for (const auto& [domain, pair] : instruments_.pairs) {
    DutyCycle& cycle = duty_cycles_[domain];
    if (now < held_at_ + kProbedWithin)
      cycle.add(std::chrono::duration<double>(pair.running) / pair.frozen);
    const double share = cycle.share(slowdown_allowed_);
    frozen_for[domain] = std::chrono::duration_cast<Duration>(kRound * (1 - share));
    thawed_at_ = std::max(thawed_at_, now + frozen_for[domain]);
    log::debug("memory-bound workers slow the probe {:.2f} times, and may run {:.0f}% of the time",
               cycle.slowdown(), 100 * share);
  }
  for (const Neighbour& worker : suspects())
    worker.session->throttle(worker.index, frozen_for.at(worker.domain));
  measure([this] { instruments_.sample.end(); }, &Throttle::end_round);
}

void Throttle::end_round() {
  const Time now = Clock::now();
  bool has_new_suspect = false;
  for (const WorkingSetSample::Worker& worker : instruments_.sample.workers) {
    WorkingSet& set = working_sets_.at(worker.id);
    has_new_suspect |= worker.is_memory_bound && !set.is_memory_bound;
    set = {now + kLooksApart * worker.cost, worker.is_memory_bound};
  }
  is_in_a_round_ = false;
  at(has_new_suspect ? now : held_at_ + kRound - WorkingSetSample::kWindow, &Throttle::begin_round);
}

}  // namespace fallow::executor
