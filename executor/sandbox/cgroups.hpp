#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "common/base/fd.hpp"
#include "common/base/units.hpp"

namespace fallow::executor {

/// One executor's cgroups, with one for each worker, all below the executor's own. The executor
/// makes them and the launcher removes them, so that they go even if the executor is killed.
///
/// One that is default-constructed has none, and its methods do nothing.
class Cgroups {
 public:
  /// The most processes and threads that a worker may have.
  static constexpr int kMostTasks = 4096;

  /// Throws, with the reason, if this process may not limit both memory and CPUs.
  static Cgroups make();
  static std::vector<pid_t> processes_below(const std::filesystem::path& folder);
  /// Sends each SIGKILL, and thaws them, since under v1 a frozen process does not die.
  static void kill_below(const std::filesystem::path& folder);

  [[nodiscard]] bool exist() const { return !roots_.empty(); }
  /// "cgroup v2", "cgroup v1", or what stands in for them: "rlimits".
  [[nodiscard]] const char* kind() const;
  /// A folder that has every worker below it; empty if there is none.
  [[nodiscard]] std::string root() const;
  /// Keeps every worker from opening a GPU. Throws if it cannot.
  void deny_gpus() const;

  void add(std::uint64_t worker) const;
  void limit(std::uint64_t worker, const std::vector<int>& cpus, Bytes memory) const;
  /// Both leave out what they cannot do.
  void move(std::uint64_t worker, const std::vector<int>& cpus) const;
  [[nodiscard]] std::vector<pid_t> processes_of(std::uint64_t worker) const;
  [[nodiscard]] bool has_freezer() const;
  [[nodiscard]] bool can_freeze(std::uint64_t worker) const;
  /// It takes effect a little later.
  void set_frozen(std::uint64_t worker, bool is_frozen) const;
  [[nodiscard]] bool is_frozen(std::uint64_t worker) const;
  void kill_frozen(std::uint64_t worker) const { kill_below(folder("freezer", worker)); }
  /// Its memory, less the page cache that the kernel can drop.
  [[nodiscard]] Bytes resident_memory_of(std::uint64_t worker) const;
  /// Moves the calling process in.
  void enter(std::uint64_t worker) const;
  /// An eventfd that tells of a lack of memory, where the kernel would kill only one process.
  [[nodiscard]] Fd watch_memory(std::uint64_t worker) const;
  [[nodiscard]] bool ran_out_of_memory(std::uint64_t worker) const;
  /// Pages of tmpfs and of System V segments, which outlast the processes that wrote them.
  [[nodiscard]] Bytes shared_memory_of(std::uint64_t worker) const;
  /// Both kill whatever is still inside, and wait for a few seconds at most.
  void remove(std::uint64_t worker) const;
  void remove_all() const;

 private:
  using Path = std::filesystem::path;

  void make_v2(const Path& own);
  void make_v1();
  void add_root(const std::string& controller, const Path& own);
  [[nodiscard]] Path folder(const std::string& controller, std::uint64_t worker) const;
  [[nodiscard]] Path freezer_file(std::uint64_t worker) const;
  [[nodiscard]] bool is_v2() const { return roots_.contains(""); }

  std::map<std::string, Path> roots_;  ///< By v1 controller; or the one, by "".
  std::vector<Fd> locks_;              ///< They tell other executors that ours are in use.
  Path enabled_in_;                    ///< Where we turned v2's controllers on, if we must undo it.
};

}  // namespace fallow::executor
