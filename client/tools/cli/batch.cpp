#include "client/tools/cli/batch.hpp"

#include <climits>
#include <map>

#include "client/agent/submission.hpp"
#include "client/api/async_call.hpp"
#include "client/tools/cli/interrupts.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "client/tools/cli/progress.hpp"
#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/wire/limits.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::cli {
namespace {

using agent::ItemState;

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

/// Where a batch stands when a round of it begins.
struct Standing {
  Tasks::Indices skipped{};              ///< Done by an earlier run into the same folder.
  Tasks::Indices failed{};               ///< Under an earlier runner.
  std::optional<Tasks::Indices> left{};  ///< Nothing for all, which may be millions.
};

agent::Item item_at(const Tasks& tasks, std::size_t index, ItemState state) {
  agent::Item item{index, tasks.number(index), state, tasks.tag(index)};
  if (state == ItemState::skipped) tasks.refer_to_files(item);
  return item;
}

Standing begin_afresh(Tasks& tasks, BatchJournal* journal) {
  Standing standing{tasks.take_over()};
  if (!standing.skipped.empty())
    std::ranges::set_difference(std::views::iota(std::size_t{0}, tasks.count()), standing.skipped,
                                std::back_inserter(standing.left.emplace()));
  if (journal == nullptr) return standing;
  std::vector<agent::Item> skipped;
  for (const std::size_t index : standing.skipped)
    skipped.push_back(item_at(tasks, index, ItemState::skipped));
  journal->begin(std::move(skipped));
  return standing;
}

Standing carry_on(const Tasks& tasks, BatchJournal& journal) {
  const std::string& states = journal.assignment().states;
  if (states.size() != tasks.count())
    fail(ErrorCode::version_mismatch,
         "this release finds {} in the batch, and not {}. Detach it again",
         counted(tasks.count(), "item"), states.size());
  Standing standing{.left = Tasks::Indices()};
  for (std::size_t index = 0; index < states.size(); ++index) {
    auto state = static_cast<ItemState>(states[index]);
    const bool is_lost =
        (state == ItemState::done || state == ItemState::skipped) && !tasks.has_its_result(index);
    if (is_lost) {
      journal.add({item_at(tasks, index, ItemState::left)});
      state = journal.assignment().is_retry ? ItemState::left : ItemState::failed;
    }
    if (state == ItemState::left) standing.left->push_back(index);
    if (state == ItemState::skipped) standing.skipped.push_back(index);
    if (state == ItemState::failed || state == ItemState::started) standing.failed.push_back(index);
    if (state != ItemState::started && (!is_lost || state != ItemState::failed)) continue;
    agent::Item item = item_at(tasks, index, ItemState::failed);
    if (!is_lost) tasks.refer_to_files(item);
    item.failure =
        is_lost
            ? "it had finished, but its result in the output folder has been removed or replaced"
            : "it was cut short with its agent. It is not repeatable, so it has not run again";
    notice(fmt::format("{}: {}", tasks.name(index), item.failure));
    journal.add({std::move(item)});
  }
  return standing;
}

/// An earlier runner's workers may still be at the items that we are about to start.
void end_earlier_lease(const std::string& id) {
  if (id.empty() || client::Settings::find().manager.empty()) return;
  detail::Connection connection;
  v1::EndLeaseRequest request;
  request.set_lease(id);
  for (Duration pause = 10ms;; pause = std::min<Duration>(2 * pause, 1s)) {
    try {
      connection.rpc().end_lease(request);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::invalid_argument) return;  // The manager has no such lease.
      if (error.retry() != Error::Retry::later) throw;
    }
    std::this_thread::sleep_for(pause);
    check_interrupt();
  }
}

/// Whether a detached batch should wait for it to pass.
bool may_pass(const Error& error) {
  const ErrorCode code = error.code();
  return code == ErrorCode::unreachable || code == ErrorCode::node_lost ||
         code == ErrorCode::lease_ended || error.retry() == Error::Retry::later;
}

/// One round over the items that are left.
class Batch {
 public:
  Batch(const BatchOptions& options, Tasks& tasks, const Standing& standing, BatchJournal* journal)
      : options_(options),
        tasks_(tasks),
        standing_(standing),
        journal_(journal),
        count_(standing.left ? standing.left->size() : tasks.count()),
        halt_at_(failures_to_halt(options.halt, tasks.count() - standing.skipped.size())),
        marks_starts_(journal != nullptr && options.is_not_repeatable),
        failures_seen_(standing.failed.size()),
        failures_(standing.failed) {}

  /// Throws if it cannot go on.
  void run(const std::string& name) {
    if (count_ == 0) return;
    if (!has_more()) halt();
    detail::Binding binding{.meanwhile = check_interrupt};
    tasks_.adjust(binding);
    LeaseOptions wanted = options_.lease;
    wanted.workers = static_cast<int>(std::min(static_cast<std::size_t>(options_.workers), count_));
    if (journal_ != nullptr) end_earlier_lease(journal_->assignment().last_lease);
    Lease lease = detail::LeaseAccess::lease(Client(), wanted, binding);
    if (journal_ != nullptr) journal_->set_lease(lease.id());
    const Function function = detail::LeaseAccess::with(lease.function(name), options_.map);
    detail::MapWindow window(function, options_.map.in_order);
    // A batch that waits for its disk has no call, and must keep its lease all the same.
    const auto renewal = detail::LeaseAccess::state(function)->keep_renewed();
    try {
      while (has_more() || !window.empty()) {
        check_interrupt();
        if (options_.halt.ends_running && failures_.size() >= halt_at_) halt();
        if (progress_.is_due() || (journal_ != nullptr && Clock::now() >= next_report_))
          show_progress(lease);
        turn(function, window);
      }
      if (next_ < count_) halt();
    } catch (...) {
      progress_.hide();
      if (options_.map.in_order) ended_out_of_turn_ = window.count_ended();
      lease.release();  // It does not wait for the calls that are running to finish.
      throw;
    }
  }

  /// Returns whether every item has succeeded.
  bool report() {
    progress_.hide();
    std::ranges::sort(failures_);
    std::string text = fmt::format(
        "{} of {} done", tasks_.count() - count_ + done_ - failures_.size(), tasks_.count());
    const std::size_t before =
        journal_ != nullptr ? standing_.skipped.size() : tasks_.count() - count_;
    if (before > 0) text += fmt::format(" ({} before)", before);
    if (!failures_.empty()) text += fmt::format(", and {} failed:", failures_.size());
    for (const std::size_t index : failures_ | std::views::take(kMostFailuresListed))
      text += "\n  " + tasks_.name(index);
    if (failures_.size() > kMostFailuresListed)
      text += fmt::format("\n  and {} more", failures_.size() - kMostFailuresListed);
    const bool is_whole = failures_.empty() && done_ == count_;
    if (!is_whole || before > 0) notice(text);
    if (ended_out_of_turn_ > 0)
      notice(fmt::format("{} more had ended, but not in turn, so their output is left out",
                         ended_out_of_turn_));
    if (!is_whole && !options_.output_folder.empty() && journal_ == nullptr)
      notice("to do only the rest, run the same command with --resume");
    return is_whole;
  }

 private:
  void show_progress(const Lease& lease) {
    const std::vector<WorkerInfo> workers = lease.workers();
    const auto paused = static_cast<std::size_t>(
        std::ranges::count(workers, false, [](const auto& each) { return each.paused.empty(); }));
    progress_.show({count_, done_, failures_.size(), workers.size(), paused});
    if (journal_ == nullptr) return;
    next_report_ = Clock::now() + 40ms;
    journal_->save_checkpoints(std::bind_front(&Tasks::files_for_checkpoint, &tasks_));
    journal_->set_activity({workers.size(), paused, tasks_.publish_output()});
  }

  [[nodiscard]] bool has_more() const {
    return next_ < count_ && (halt_at_ == 0 || failures_seen_ < halt_at_);
  }

  [[noreturn]] void halt() const {
    const std::size_t cut_short = next_ - done_;
    fail(ErrorCode::function_failed, "stopped after {}, with {} not started{}",
         counted(failures_.size(), "failure"), count_ - next_,
         cut_short == 0 ? "" : fmt::format(" and {} cut short", cut_short));
  }

  /// A call that waits at a worker would start whatever had failed, and would count as started.
  [[nodiscard]] bool starts_singly() const { return halt_at_ > 0 || marks_starts_; }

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

  void launch(std::size_t index, const Function& function, detail::MapWindow& window,
              detail::CallInput& input) {
    std::shared_ptr<client::Checkpoints> checkpoints;
    if (journal_ != nullptr)
      checkpoints = journal_->checkpoints_for({index, tasks_.number(index)}, !marks_starts_);
    if (marks_starts_) {
      journal_->add({item_at(tasks_, index, ItemState::started)});
      journal_->flush();
    }
    detail::AsyncCall* const call = detail::start_from(std::move(checkpoints), function, input);
    window.add(call);
    if (starts_singly()) running_.push_back(call);
    index_of_call_[calls_++] = index;
  }

  /// One call out and one result in, so that neither waits for many of the other.
  void turn(const Function& function, detail::MapWindow& window) {
    const bool may_start = has_more() && window.has_room() &&
                           (!starts_singly() || has_free_worker(function)) &&
                           (journal_ == nullptr || journal_->has_room());
    if (may_start) {
      const std::size_t index = standing_.left ? (*standing_.left)[next_] : next_;
      ++next_;
      attempt(index, false, [&](Outcome& /*outcome*/) {
        tasks_.start(index, function,
                     [&](detail::CallInput& input) { launch(index, function, window, input); });
      });
    }
    if (window.empty()) return may_start ? void() : std::this_thread::sleep_for(1ms);
    const auto completed = window.next(may_start ? 0ms : 50ms);
    look_at_running();
    if (completed.async_call == nullptr) return;
    if (tasks_.prints()) progress_.hide();
    const std::size_t index = index_of_call_.extract(completed.index).mapped();
    attempt(index, true, [&](Outcome& outcome) {
      tasks_.finish(index, function, completed.async_call, outcome);
    });
  }

  void attempt(std::size_t index, bool is_last_step, const std::function<void(Outcome&)>& step) {
    Outcome outcome;
    try {
      step(outcome);
      if (!is_last_step) return;
      outcome.item.state = ItemState::done;
    } catch (const Error& error) {
      check_interrupt();
      if (error.code() == ErrorCode::system && (is_last_step || journal_ != nullptr)) throw;
      progress_.hide();
      notice(fmt::format("{}: {}", tasks_.name(index), error.what()));
      failures_.push_back(index);
      // Some fail here and not at a worker, as when their input cannot be read.
      failures_seen_ = std::max(failures_seen_ + (is_last_step ? 0 : 1), failures_.size());
      outcome.item.state = ItemState::failed;
      outcome.item.failure = error.what();
    }
    ++done_;
    if (journal_ == nullptr) return;
    outcome.item.index = index;
    outcome.item.number = tasks_.number(index);
    outcome.item.tag = tasks_.tag(index);
    journal_->add(std::move(outcome));
  }

  const BatchOptions& options_;
  Tasks& tasks_;
  const Standing& standing_;
  BatchJournal* journal_;  ///< Null in the foreground.
  std::size_t count_;
  std::size_t halt_at_;  ///< 0 is never.
  bool marks_starts_;    ///< So that no later runner repeats one.
  std::size_t failures_seen_;
  std::vector<const detail::AsyncCall*> running_;  ///< Kept only if they start singly.
  Progress progress_;
  Time next_report_{};
  std::size_t next_ = 0;
  std::size_t calls_ = 0;
  std::size_t done_ = 0;
  std::size_t ended_out_of_turn_ = 0;
  std::map<std::size_t, std::size_t> index_of_call_;
  std::vector<std::size_t> failures_;
};

int run_round(const BatchOptions& options, const std::string& function, Tasks& tasks,
              const Standing& standing, BatchJournal* journal) {
  Batch batch(options, tasks, standing, journal);
  int status = 1;
  try {
    batch.run(function);
  } catch (const Error& error) {
    if (journal != nullptr && (may_pass(error) || error.code() == ErrorCode::cancelled ||
                               error.code() == ErrorCode::system))
      throw;
    notice(error.what());
    status = exit_status(error);
  }
  return status != 2 && batch.report() ? 0 : status;
}

}  // namespace

bool Tasks::has_failed(const detail::AsyncCall& async_call) const {
  return async_call.error != nullptr;
}

void add_batch_options(const CommandLine& line, BatchOptions& options) {
  line.number("--workers", options.workers, 1, limits::kWorkers,
              "At most this many. It starts with the first (default: as many as you have CPUs)");
  line.flag("--detach", options.detaches, "Print a name, and leave the batch to your agent");
  line.option("--name", "NAME", into(options.name, agent::check_users_name),
              "For a detached batch");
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

void BatchOptions::check() const {
  if (is_not_repeatable && map.retries > 0)
    fail(ErrorCode::invalid_argument, "--retries repeats calls. Leave out it, or --not-repeatable");
  if (!name.empty() && !detaches)
    fail(ErrorCode::invalid_argument, "--name is for a detached batch. Add --detach");
}

int run_batch(BatchOptions options, const std::string& function, Tasks& tasks,
              BatchJournal* journal) {
  const bool is_detached = journal != nullptr;
  options.map.repeatable = !options.is_not_repeatable;
  // The journal has them all, and its readers put them in order.
  options.map.in_order = options.map.in_order && !is_detached;
  if (options.workers == 0)
    options.workers =
        static_cast<int>(is_detached ? journal->assignment().spec.cpus : allowed_cpus().size());
  options.lease.min_workers = 1;
  if (options.lease.wait == BatchOptions::kUsualWait)
    options.lease.wait = is_detached ? kForever : LeaseOptions().wait;
  if (is_detached && journal->has_begun())
    BatchJournal::check_space(options.output_folder.empty() ? journal->folder()
                                                            : options.output_folder);
  Standing standing = is_detached && journal->has_begun() ? carry_on(tasks, *journal)
                                                          : begin_afresh(tasks, journal);
  catch_interrupts();
  for (;;) {
    const int status = run_round(options, function, tasks, standing, journal);
    if (status != 0 || standing.skipped.empty() || standing.skipped.size() == tasks.count())
      return status;
    // An item that was skipped may use a file that another has just made again.
    const Tasks::Indices& outdated = standing.left.emplace(tasks.no_longer_done(standing.skipped));
    if (outdated.empty()) return 0;
    std::erase_if(standing.skipped,
                  [&](std::size_t index) { return std::ranges::binary_search(outdated, index); });
    for (const std::size_t index : is_detached ? outdated : Tasks::Indices())
      journal->add({item_at(tasks, index, ItemState::left)});
  }
}

int as_batch_command(const std::function<int(BatchJournal*)>& command) {
  BatchJournal* const journal = BatchJournal::open();
  if (journal == nullptr) {
    const int status = command(nullptr);
    die_if_interrupted();
    return status;
  }
  int status = agent::kTryLater;
  std::string obstacle;
  try {
    status = command(journal);
  } catch (const std::exception& failure) {
    const Error error = as_error(failure);
    if (error.code() != ErrorCode::cancelled) obstacle = error.what();
    if (error.code() != ErrorCode::cancelled && !may_pass(error))
      status = error.code() == ErrorCode::system ? agent::kTryAgain : exit_status(error);
  }
  journal->close(obstacle);
  return status;
}

}  // namespace fallow::cli
