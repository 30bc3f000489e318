#include "client/tools/cli/batch.hpp"

#include <map>

#include "client/tools/cli/interrupts.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "client/tools/cli/progress.hpp"
#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

constexpr std::size_t kMostFailuresListed = 100;

class Batch {
 public:
  Batch(const BatchOptions& options, Tasks& tasks) : options_(options), tasks_(tasks) {}

  /// Throws if it cannot go on.
  void run(const std::string& name) {
    detail::Binding binding{.meanwhile = check_interrupt};
    tasks_.adjust(binding);
    Lease lease = detail::LeaseAccess::lease(Client(), options_.lease, binding);
    const Function function = detail::LeaseAccess::with(lease.function(name), options_.map);
    detail::MapWindow window(function, options_.map.in_order);
    try {
      while (next_ < tasks_.count() || !window.empty()) {
        check_interrupt();
        if (progress_.is_due()) show_progress(lease);
        turn(function, window);
      }
    } catch (...) {
      progress_.hide();
      if (options_.map.in_order) ended_out_of_turn_ = window.count_ended();
      lease.release();  // It does not wait for the calls that are running to finish.
      throw;
    }
  }

  /// Returns whether every task has succeeded.
  bool report() {
    progress_.hide();
    std::ranges::sort(failures_);
    std::string text = fmt::format("{} of {} done", tasks_.done_before + done_ - failures_.size(),
                                   tasks_.done_before + tasks_.count());
    if (tasks_.done_before > 0) text += fmt::format(" ({} before)", tasks_.done_before);
    if (!failures_.empty()) text += fmt::format(", and {} failed:", failures_.size());
    for (const std::size_t task : failures_ | std::views::take(kMostFailuresListed))
      text += "\n  " + tasks_.name(task);
    if (failures_.size() > kMostFailuresListed)
      text += fmt::format("\n  and {} more", failures_.size() - kMostFailuresListed);
    const bool is_whole = failures_.empty() && done_ == tasks_.count();
    if (!is_whole || tasks_.done_before > 0) notice(text);
    if (ended_out_of_turn_ > 0)
      notice(fmt::format("{} more had ended, but not in turn, so their output is left out",
                         ended_out_of_turn_));
    if (!is_whole && !options_.output_folder.empty())
      notice("to do only the rest, run the same command with --resume");
    return is_whole;
  }

 private:
  void show_progress(const Lease& lease) {
    const std::vector<WorkerInfo> workers = lease.workers();
    const auto paused =
        std::ranges::count(workers, false, [](const auto& each) { return each.paused.empty(); });
    progress_.show({tasks_.count(), done_, failures_.size(), workers.size(),
                    static_cast<std::size_t>(paused)});
  }

  /// One call out and one result in, so that neither waits for many of the other.
  void turn(const Function& function, detail::MapWindow& window) {
    const bool may_start = next_ < tasks_.count() && window.has_room();
    if (may_start) {
      attempt(next_++, false, [&](std::size_t task) {
        window.add(tasks_.start(task, function));
        task_of_call_[calls_++] = task;
      });
    }
    if (window.empty()) return;
    const auto completed = window.next(may_start ? 0ms : 50ms);
    if (completed.async_call == nullptr) return;
    if (tasks_.prints()) progress_.hide();
    attempt(task_of_call_.extract(completed.index).mapped(), true,
            [&](std::size_t task) { tasks_.finish(task, function, completed.async_call); });
  }

  void attempt(std::size_t task, bool is_last_step, const std::function<void(std::size_t)>& step) {
    try {
      step(task);
      if (is_last_step) ++done_;
    } catch (const Error& error) {
      check_interrupt();
      if (error.code() == ErrorCode::system && is_last_step) throw;
      progress_.hide();
      notice(fmt::format("{}: {}", tasks_.name(task), error.what()));
      failures_.push_back(task);
      ++done_;
    }
  }

  const BatchOptions& options_;
  Tasks& tasks_;
  Progress progress_;
  std::size_t next_ = 0;
  std::size_t calls_ = 0;
  std::size_t done_ = 0;
  std::size_t ended_out_of_turn_ = 0;
  std::map<std::size_t, std::size_t> task_of_call_;
  std::vector<std::size_t> failures_;
};

}  // namespace

BatchOptions::BatchOptions() {
  lease.workers = static_cast<int>(allowed_cpus().size());
  lease.min_workers = 1;
}

void add_batch_options(const CommandLine& line, BatchOptions& options) {
  line.number("--workers", options.lease.workers, 1, limits::kWorkers,
              "At most this many. It starts with the first (default: as many as you have CPUs)");
  line.flag("--resume", options.resumes, "Leave out what an earlier run has done");
  line.option("--timeout", "T", into(options.map.timeout, parse_duration),
              "How long each may take, such as 30s");
  line.number("--retries", options.map.retries, 0, 1'000'000,
              "How often to run one again that loses its worker or times out (default: 0)");
  line.flag("--not-repeatable", options.is_not_repeatable,
            "Fail one that the site interrupts, instead of running it again");
  line.option("--time-limit", "T", into(options.lease.time_limit, parse_duration),
              "The lease's term, which is renewed while work remains (default: the longest)");
  add_lease_options(line, options.lease);
}

int run_batch(BatchOptions options, const std::string& function, Tasks& tasks) {
  if (options.is_not_repeatable && options.map.retries > 0)
    fail(ErrorCode::invalid_argument, "--retries repeats calls. Leave out it, or --not-repeatable");
  options.map.repeatable = !options.is_not_repeatable;
  options.lease.workers =
      static_cast<int>(std::min(static_cast<std::size_t>(options.lease.workers), tasks.count()));
  catch_interrupts();
  Batch batch(options, tasks);
  int status = 1;
  try {
    if (tasks.count() > 0) batch.run(function);
  } catch (const Error& error) {
    notice(error.what());
    status = exit_status(error);
  }
  return status != 2 && batch.report() ? 0 : status;
}

}  // namespace fallow::cli
