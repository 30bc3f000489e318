#include "client/tools/cli/batch.hpp"

#include <climits>
#include <map>

#include "client/api/async_call.hpp"
#include "client/tools/cli/interrupts.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "client/tools/cli/progress.hpp"
#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

constexpr std::size_t kMostFailuresListed = 100;

/// As GNU parallel's.
Halt parse_halt(const std::string& text) {
  if (text == "never") return {};
  Halt halt{.is_percent = text.ends_with('%'), .ends_running = text.starts_with("now,")};
  for (const std::string_view start : {"soon,fail=", "now,fail="}) {
    if (!text.starts_with(start)) continue;
    halt.failures = parse_number(
        text.substr(start.size(), text.size() - start.size() - (halt.is_percent ? 1 : 0)), 1,
        halt.is_percent ? 100 : INT_MAX);
    return halt;
  }
  fail(ErrorCode::invalid_argument,
       "it cannot be {}. Write soon,fail=3 or now,fail=3, with a count or a percentage",
       quote(text));
}

std::size_t failures_to_halt(const Halt& halt, std::size_t tasks) {
  const auto failures = static_cast<std::size_t>(halt.failures);
  return halt.is_percent ? (tasks * failures + 99) / 100 : failures;
}

class Batch {
 public:
  Batch(const BatchOptions& options, Tasks& tasks)
      : options_(options), tasks_(tasks), halt_at_(failures_to_halt(options.halt, tasks.count())) {}

  /// Throws if it cannot go on.
  void run(const std::string& name) {
    detail::Binding binding{.meanwhile = check_interrupt};
    tasks_.adjust(binding);
    Lease lease = detail::LeaseAccess::lease(Client(), options_.lease, binding);
    const Function function = detail::LeaseAccess::with(lease.function(name), options_.map);
    detail::MapWindow window(function, options_.map.in_order);
    try {
      while (has_more() || !window.empty()) {
        check_interrupt();
        if (options_.halt.ends_running && failures_.size() >= halt_at_) halt();
        if (progress_.is_due()) show_progress(lease);
        turn(function, window);
      }
      if (next_ < tasks_.count()) halt();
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

  [[nodiscard]] bool has_more() const {
    return next_ < tasks_.count() && (halt_at_ == 0 || failures_seen_ < halt_at_);
  }

  [[noreturn]] void halt() const {
    fail(ErrorCode::function_failed, "stopped after {}, with {} not started",
         counted(failures_.size(), "failure"), tasks_.count() - next_);
  }

  /// A call that waits at a worker would start whatever had failed, so there must be none.
  [[nodiscard]] bool has_free_worker(const Function& function) const {
    const std::size_t workers = detail::LeaseAccess::state(function)->dispatcher().worker_count();
    return running_.size() < std::max<std::size_t>(workers, 1);
  }

  /// Counts failures as they happen, which in order is before they are handed over.
  void look_at_running() {
    std::erase_if(running_, [&](const detail::AsyncCall* call) {
      if (!call->done()) return false;
      if (tasks_.has_failed(*call)) ++failures_seen_;
      return true;
    });
  }

  /// One call out and one result in, so that neither waits for many of the other.
  void turn(const Function& function, detail::MapWindow& window) {
    const bool may_start =
        has_more() && window.has_room() && (halt_at_ == 0 || has_free_worker(function));
    if (may_start) {
      attempt(next_++, false, [&](std::size_t task) {
        detail::AsyncCall* const call = tasks_.start(task, function);
        window.add(call);
        if (halt_at_ > 0) running_.push_back(call);
        task_of_call_[calls_++] = task;
      });
    }
    if (window.empty()) return;
    const auto completed = window.next(may_start ? 0ms : 50ms);
    look_at_running();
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
      // Some fail here and not at a worker, as when their input cannot be read.
      failures_seen_ = std::max(failures_seen_ + (is_last_step ? 0 : 1), failures_.size());
      ++done_;
    }
  }

  const BatchOptions& options_;
  Tasks& tasks_;
  std::size_t halt_at_;  ///< 0 is never.
  std::size_t failures_seen_ = 0;
  std::vector<const detail::AsyncCall*> running_;  ///< Kept only if it may halt.
  Progress progress_;
  std::size_t next_ = 0;
  std::size_t calls_ = 0;
  std::size_t done_ = 0;
  std::size_t ended_out_of_turn_ = 0;
  std::map<std::size_t, std::size_t> task_of_call_;
  std::vector<std::size_t> failures_;
};

}  // namespace

bool Tasks::has_failed(const detail::AsyncCall& async_call) const {
  return async_call.error != nullptr;
}

void add_batch_options(const CommandLine& line, BatchOptions& options) {
  line.number("--workers", options.workers, 1, limits::kWorkers,
              "At most this many. It starts with the first (default: as many as you have CPUs)");
  line.flag("--resume", options.resumes, "Leave out what an earlier run has done");
  line.option("--timeout", "T", into(options.map.timeout, parse_duration),
              "How long each may take, such as 30s");
  line.number("--retries", options.map.retries, 0, 1'000'000,
              "How often to run one again that loses its worker or times out (default: 0)");
  line.option(
      "--max-failures", "N",
      into(options.halt, [](const std::string& text) { return parse_halt("soon,fail=" + text); }),
      "Start no more once so many have failed");
  line.option("--halt", "WHEN", into(options.halt, parse_halt),
              "soon,fail=N is the same; now,fail=N also ends those that run. N may be 10%");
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
  const std::size_t workers =
      options.workers > 0 ? static_cast<std::size_t>(options.workers) : allowed_cpus().size();
  options.lease.workers = static_cast<int>(std::min(workers, tasks.count()));
  options.lease.min_workers = 1;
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
