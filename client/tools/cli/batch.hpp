#pragma once

#include <fallow/future.hpp>

#include "client/tools/cli/batch_journal.hpp"
#include "common/base/handle.hpp"
#include "common/cli/command_line.hpp"

/// What `fallow map`, `fallow run` and detached Python calls share, in the foreground or not.
namespace fallow::cli {

/// When a batch stops for its failures.
struct Halt {
  int failures = 0;  ///< 0 is never.
  bool is_percent = false;
  bool ends_running = false;
};

struct BatchOptions {
  /// A detached batch waits for cores for as long as it takes, unless it is told otherwise.
  static constexpr Duration kUsualWait{-1};

  LeaseOptions lease{.wait = kUsualWait};
  int workers = 0;  ///< 0 is as many as there are CPUs here.
  Halt halt{};
  MapOptions map{.in_order = false};
  std::string output_folder{};
  std::string name{};
  std::vector<std::string> arguments{};  ///< All of the command's.
  bool is_not_repeatable = false;
  bool resumes = false;
  bool detaches = false;

  /// Throws if they do not fit together.
  void check() const;
};

void add_batch_options(const CommandLine& line, BatchOptions& options);

/// A batch's items, by an index from 0. What `start` and `finish` throw fails one item, except that
/// an error of the system's, such as a full disk, ends the batch.
class Tasks : NonMovable {
 public:
  using Indices = std::vector<std::size_t>;
  using Launch = std::function<void(detail::CallInput& input)>;

  virtual ~Tasks() = default;

  [[nodiscard]] virtual std::size_t count() const = 0;
  /// What the user calls it. It ascends.
  [[nodiscard]] virtual std::uint64_t number(std::size_t index) const { return index + 1; }
  /// For messages.
  [[nodiscard]] virtual std::string name(std::size_t index) const = 0;
  /// For the lines of its output.
  [[nodiscard]] virtual std::string tag(std::size_t /*index*/) const { return ""; }

  /// Makes the output folder this batch's. Returns the items that an earlier one has done, sorted.
  virtual Indices take_over() { return {}; }
  /// Of those, the ones that what has run since has outdated.
  virtual Indices no_longer_done(const Indices& /*skipped*/) { return {}; }

  virtual void adjust(detail::Binding& /*binding*/) {}
  /// It must call `launch` once, or throw.
  virtual void start(std::size_t index, const Function& function, const Launch& launch) = 0;
  /// Takes over the call, which has ended.
  virtual void finish(std::size_t index, const Function& function, detail::AsyncCall* async_call,
                      Outcome& outcome) = 0;
  /// Of a call that has ended, before it is its turn to `finish`.
  [[nodiscard]] virtual bool has_failed(const detail::AsyncCall& async_call) const;
  /// Whether `finish` prints.
  [[nodiscard]] virtual bool prints() const { return false; }

  // For a detached batch.

  /// Has an item that was skipped or cut short name the files that it has.
  virtual void refer_to_files(agent::Item& /*item*/) const {}
  /// Of an item that is done. Another run may have used the output folder since.
  [[nodiscard]] virtual bool has_its_result(std::size_t /*index*/) const { return true; }
  /// Puts what long items have printed in their files, and returns their numbers.
  virtual std::vector<std::uint64_t> publish_output() { return {}; }
  /// The files that must be on disk before it. Nothing if they lack some of their bytes.
  virtual std::optional<std::vector<std::string>> files_for_checkpoint(
      std::size_t /*index*/, const BatchJournal::Sections& /*sections*/) {
    return std::vector<std::string>();
  }
};

/// Returns an exit status. After SIGINT or SIGTERM the caller tidies up, and then dies of it.
int run_batch(BatchOptions options, const std::string& function, Tasks& tasks,
              BatchJournal* journal);

/// Runs a batch's command, which gets a journal if this process is a runner.
int as_batch_command(const std::function<int(BatchJournal*)>& command);

}  // namespace fallow::cli
