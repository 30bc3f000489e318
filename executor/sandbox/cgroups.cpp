#include "executor/sandbox/cgroups.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <iterator>
#include <thread>

#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/node/own_cgroup.hpp"
#include "executor/sandbox/gpus.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "fallow-executor-";

/// Returns 0, or errno.
int try_write(const fs::path& file, const std::string& text) {
  const Fd fd(open(file.c_str(), O_WRONLY | O_CLOEXEC));
  return fd && write(fd.get(), text.data(), text.size()) >= 0 ? 0 : errno;
}

void must_write(const fs::path& file, const std::string& text) {
  if (const int failure = try_write(file, text); failure != 0) {
    fail_errno(fmt::format("write {} to {}", quote(text), file.string()), failure);
  }
}

std::vector<std::string> words_in(const fs::path& file) {
  std::ifstream in(file);
  return {std::istream_iterator<std::string>(in), {}};
}

bool has_word(const fs::path& file, const std::string& word) {
  return std::ranges::count(words_in(file), word) > 0;
}

void make_group(const fs::path& folder) {
  if (mkdir(folder.c_str(), 0755) != 0) {
    const int failure = errno;
    fail_errno("make " + folder.string(), failure);
  }
  // A new v1 cpuset has no CPUs and no memory, and takes no process until it has.
  if (!fs::exists(folder / "cpuset.cpu_exclusive")) return;
  for (const char* name : {"cpuset.cpus", "cpuset.mems"}) {
    must_write(folder / name, join(words_in(folder.parent_path() / name), ""));
  }
}

/// A group may go while it is read.
std::vector<fs::path> groups_in(const fs::path& folder) {
  std::vector<fs::path> groups;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (std::error_code ignored; entry->is_directory(ignored)) groups.push_back(entry->path());
  }
  return groups;
}

std::vector<pid_t> processes_in(const fs::path& group) {
  std::vector<pid_t> found;
  std::ifstream list(group / "cgroup.procs");
  for (pid_t pid = 0; list >> pid;) {
    // One in another PID namespace shows as 0, which to kill(2) means our own group.
    if (pid > 0) found.push_back(pid);
  }
  return found;
}

Bytes figure_in(const std::vector<std::string>& words, const char* name) {
  const auto found = std::ranges::find(words, name);
  return words.end() - found >= 2 ? to_number<Bytes>(found[1]).value_or(0) : 0;
}

void remove_group(const fs::path& folder, Time deadline) {
  for (const fs::path& inner : groups_in(folder)) remove_group(inner, deadline);
  while (rmdir(folder.c_str()) != 0 && errno == EBUSY && Clock::now() < deadline) {
    Cgroups::kill_below(folder);
    std::this_thread::sleep_for(2ms);
  }
}

Fd lock(const fs::path& folder) {
  Fd fd(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (fd && flock(fd.get(), LOCK_EX | LOCK_NB) != 0) fd.reset();
  return fd;
}

/// Clears up after executors that were killed together with their launchers.
void remove_abandoned(const fs::path& own) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(own, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kPrefix)) continue;
    // The pid covers the moment before its owner locks it, and the lock covers other PID
    // namespaces.
    const auto pid = static_cast<pid_t>(std::strtol(&name[kPrefix.size()], nullptr, 10));
    const bool is_gone = pid == getpid() || (pid > 0 && kill(pid, 0) != 0 && errno == ESRCH);
    if (is_gone && lock(entry.path())) remove_group(entry.path(), Clock::now() + 2s);
  }
}

}  // namespace

Cgroups Cgroups::make() {
  Cgroups groups;
  try {
    const auto unified = node::own_cgroup("");
    if (unified && !node::own_cgroup("memory")) {
      groups.make_v2(unified->folder);
    } else {
      groups.make_v1();
    }
  } catch (const Error&) {
    groups.remove_all();
    throw;
  }
  return groups;
}

void Cgroups::add_root(const std::string& controller, const Path& own) {
  remove_abandoned(own);
  const Path root = own / fmt::format("{}{}", kPrefix, getpid());
  // Controllers may share a hierarchy.
  if (std::ranges::none_of(roots_, [&](const auto& known) { return known.second == root; })) {
    make_group(root);
    locks_.push_back(lock(root));
    // All workers together must leave process numbers for the node's jobs.
    if (long most = 0; std::ifstream("/proc/sys/kernel/pid_max") >> most)
      try_write(root / "pids.max", std::to_string(most / 2));
  }
  roots_[controller] = root;
}

void Cgroups::make_v2(const Path& own) {
  for (const char* controller : {"memory", "cpuset"}) {
    if (!has_word(own / "cgroup.controllers", controller)) {
      fail(ErrorCode::system, "{} has no {} controller", own.string(), controller);
    }
  }
  const std::string wanted =
      has_word(own / "cgroup.controllers", "pids") ? "+memory +cpuset +pids" : "+memory +cpuset";
  // Below the root, a cgroup that hands controllers down may hold no process itself.
  if (fs::exists(own / "cgroup.type")) {
    if (words_in(own / "cgroup.procs") != std::vector{std::to_string(getpid())}) {
      fail(ErrorCode::system, "other processes share the cgroup {}", own.string());
    }
    if (!fs::exists(own / "daemon")) make_group(own / "daemon");
    must_write(own / "daemon/cgroup.procs", "0");
    enabled_in_ = own;
  }
  must_write(own / "cgroup.subtree_control", wanted);
  add_root("", own);
  must_write(roots_.at("") / "cgroup.subtree_control", wanted);
}

void Cgroups::make_v1() {
  // The freezer comes first: what an earlier executor left frozen keeps its other groups.
  for (const std::string controller : {"freezer", "memory", "cpuset", "pids", "devices"}) {
    const auto own = node::own_cgroup(controller);
    if (controller == "memory" || controller == "cpuset") {
      if (!own) fail(ErrorCode::system, "no {} cgroup is mounted", controller);
    } else if (!own || access(own->folder.c_str(), W_OK) != 0) {
      continue;
    }
    add_root(controller, own->folder);
  }
}

const char* Cgroups::kind() const {
  if (!exist()) return "rlimits";
  return is_v2() ? "cgroup v2" : "cgroup v1";
}

std::string Cgroups::root() const {
  for (const char* controller : {"", "freezer", "cpuset"}) {
    if (roots_.contains(controller)) return roots_.at(controller);
  }
  return "";
}

std::vector<pid_t> Cgroups::processes_below(const Path& folder) {
  std::vector<pid_t> found = processes_in(folder);
  for (const Path& inner : groups_in(folder))
    std::ranges::copy(processes_below(inner), std::back_inserter(found));
  return found;
}

void Cgroups::kill_below(const Path& folder) {
  for (const Path& inner : groups_in(folder)) kill_below(inner);
  if (try_write(folder / "cgroup.kill", "1") == 0) return;
  for (const pid_t pid : processes_in(folder)) kill(pid, SIGKILL);
  try_write(folder / "freezer.state", "THAWED");
}

void Cgroups::deny_gpus() const {
  if (is_v2()) return deny_devices_by_bpf(roots_.at(""), gpu_majors());
  if (!roots_.contains("devices")) fail(ErrorCode::system, "there is no devices cgroup");
  for (const unsigned major : gpu_majors())
    must_write(roots_.at("devices") / "devices.deny", fmt::format("c {}:* rwm", major));
}

Cgroups::Path Cgroups::folder(const std::string& controller, std::uint64_t worker) const {
  return roots_.at(is_v2() ? "" : controller) / std::to_string(worker);
}

void Cgroups::add(std::uint64_t worker) const {
  for (const auto& [controller, root] : roots_) {
    if (!fs::exists(folder(controller, worker))) make_group(folder(controller, worker));
    try_write(folder(controller, worker) / "pids.max", std::to_string(kMostTasks));
  }
}

void Cgroups::limit(std::uint64_t worker, const std::vector<int>& cpus, Bytes memory) const {
  if (!exist()) return;
  must_write(folder("cpuset", worker) / "cpuset.cpus", format_cpus(cpus));
  const Path group = folder("memory", worker);
  // The swap files are there only if the kernel accounts for it.
  if (is_v2()) {
    must_write(group / "memory.max", std::to_string(memory));
    try_write(group / "memory.swap.max", "0");
    try_write(group / "memory.oom.group", "1");
  } else {
    must_write(group / "memory.limit_in_bytes", std::to_string(memory));
    try_write(group / "memory.memsw.limit_in_bytes", std::to_string(memory));
    try_write(group / "memory.swappiness", "0");
    // If it were inherited, a worker at its limit would hang instead of dying.
    try_write(group / "memory.oom_control", "0");
  }
}

void Cgroups::move(std::uint64_t worker, const std::vector<int>& cpus) const {
  if (exist()) try_write(folder("cpuset", worker) / "cpuset.cpus", format_cpus(cpus));
}

std::vector<pid_t> Cgroups::processes_of(std::uint64_t worker) const {
  return exist() ? processes_below(folder("cpuset", worker)) : std::vector<pid_t>();
}

Cgroups::Path Cgroups::freezer_file(std::uint64_t worker) const {
  return folder("freezer", worker) / (is_v2() ? "cgroup.freeze" : "freezer.state");
}

bool Cgroups::has_freezer() const {
  return is_v2() ? fs::exists(roots_.at("") / "cgroup.freeze") : roots_.contains("freezer");
}

bool Cgroups::can_freeze(std::uint64_t worker) const {
  return has_freezer() && access(freezer_file(worker).c_str(), W_OK) == 0;
}

void Cgroups::set_frozen(std::uint64_t worker, bool is_frozen) const {
  const char* state = is_frozen ? "FROZEN" : "THAWED";
  try_write(freezer_file(worker), is_v2() ? std::to_string(is_frozen ? 1 : 0) : state);
}

bool Cgroups::is_frozen(std::uint64_t worker) const {
  if (!is_v2()) return has_word(freezer_file(worker), "FROZEN");
  return figure_in(words_in(folder("", worker) / "cgroup.events"), "frozen") == 1;
}

Bytes Cgroups::resident_memory_of(std::uint64_t worker) const {
  const Path group = folder("memory", worker);
  const auto figures = words_in(group / "memory.stat");
  const std::string all =
      join(words_in(group / (is_v2() ? "memory.current" : "memory.usage_in_bytes")), "");
  const Bytes used = to_number<Bytes>(all).value_or(0) + figure_in(figures, "shmem");
  return used - std::min(used, figure_in(figures, is_v2() ? "file" : "cache"));
}

void Cgroups::enter(std::uint64_t worker) const {
  // Moving a thread is quicker than moving a process, and the caller has only the one.
  for (const auto& [controller, root] : roots_)
    must_write(folder(controller, worker) / (is_v2() ? "cgroup.procs" : "tasks"), "0");
}

Fd Cgroups::watch_memory(std::uint64_t worker) const {
  if (!exist() || is_v2()) return {};
  const fs::path group = folder("memory", worker);
  const Fd control(open((group / "memory.oom_control").c_str(), O_RDONLY | O_CLOEXEC));
  Fd events(check_system(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd"));
  try_write(group / "cgroup.event_control", fmt::format("{} {}", events.get(), control.get()));
  return events;
}

bool Cgroups::ran_out_of_memory(std::uint64_t worker) const {
  if (!exist()) return false;
  const auto words =
      words_in(folder("memory", worker) / (is_v2() ? "memory.events" : "memory.oom_control"));
  return figure_in(words, "oom_kill") > 0;
}

Bytes Cgroups::shared_memory_of(std::uint64_t worker) const {
  if (!exist()) return 0;
  return figure_in(words_in(folder("memory", worker) / "memory.stat"), "shmem");
}

void Cgroups::remove(std::uint64_t worker) const {
  const Time deadline = Clock::now() + 5s;
  for (const auto& [controller, root] : roots_) remove_group(folder(controller, worker), deadline);
}

void Cgroups::remove_all() const {
  const Time deadline = Clock::now() + 5s;
  for (const auto& [controller, root] : roots_) remove_group(root, deadline);
  // Or the next executor could not be started in it.
  if (!enabled_in_.empty())
    try_write(enabled_in_ / "cgroup.subtree_control", "-memory -cpuset -pids");
}

}  // namespace fallow::executor
