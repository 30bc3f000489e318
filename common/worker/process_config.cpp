#include "common/worker/process_config.hpp"

#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "common/base/affinity.hpp"
#include "common/base/fd.hpp"
#include "common/base/process.hpp"
#include "common/worker/private_folders.hpp"

namespace fallow::worker {
namespace {

/// Every Linux has it, it stays empty, and not even root can write there.
constexpr const char* kEmptyFolder = "/proc/tty/ldisc";

/// Runs as root, in a process that has seen nothing of the user's yet. The look-ups may be slow,
/// and hold up only this worker.
void become(const wire::User& user, const std::string& cache) {
  const auto account = find_account(user.uid);
  if (!account) {
    fail(ErrorCode::forbidden, "uid {} has no account on the node. Ask the operator for one",
         user.uid);
  }
  check_system(initgroups(account->name.c_str(), user.gid), "take the user's groups");
  check_system(mkdir(user.scratch.c_str(), S_IRWXU), "make a scratch folder");
  check_system(lchown(user.scratch.c_str(), user.uid, user.gid), "hand over the scratch folder");
  if (!cache.empty()) {
    mkdir(cache.c_str(), S_IRWXU);
    check_system(lchown(cache.c_str(), user.uid, user.gid), "hand over the image cache");
  }
  if (!user.private_folders.home.empty()) enter_private_folders(user.private_folders, user.uid);
  // So that /dev/stderr can be opened.
  check_system(fchown(STDERR_FILENO, user.uid, user.gid), "hand over standard error");
  // The daemon's may hold its Kerberos remote spans. A kernel without keyrings refuses, and no
  // matter.
  constexpr int kJoinSessionKeyring = 1;  // RHEL 8's linux/keyctl.h is not valid C++.
  syscall(SYS_keyctl, kJoinSessionKeyring, nullptr);

  check_system(setresgid(user.gid, user.gid, user.gid), "take the user's group");
  check_system(setresuid(user.uid, user.uid, user.uid), "become the user");
  // No setuid program or file capability leads back.
  check_system(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "give up privileges");
  prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0);
  close_from(wire::kControlFd + 1);
}

Environment under_images_own(Environment environment) {
  // They name the node's files.
  std::erase_if(environment, [](const std::string& entry) { return entry.starts_with("LD_"); });
  for (const std::string& entry : current_environment()) {
    if (!entry.starts_with("HOME=") && !entry.starts_with("PWD=")) set_variable(environment, entry);
  }
  return environment;
}

void limit_memory(std::uint64_t data_limit) {
  // If the whole node runs short, a worker goes before any job or daemon does.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  // Not RLIMIT_AS, which would count the views of the client's buffers.
  if (data_limit != 0)
    limit.rlim_cur = limit.rlim_max = std::min<rlim_t>(data_limit, limit.rlim_cur);
  check_system(setrlimit(RLIMIT_DATA, &limit), "limit the worker's memory");
}

/// As far as the node's hard limits allow. Returns whether the stack's has changed, which the
/// kernel applies only for a new program.
bool take_limits(const std::vector<wire::Limit>& limits) {
  bool has_new_stack = false;
  for (const auto& [number, soft] : limits) {
    const auto resource = static_cast<__rlimit_resource>(number);
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0) continue;
    const rlim_t old = std::exchange(limit.rlim_cur, std::min<rlim_t>(soft, limit.rlim_max));
    if (old == limit.rlim_cur) continue;
    check_system(setrlimit(resource, &limit), "take the caller's resource limits");
    if (resource == RLIMIT_STACK) has_new_stack = true;
  }
  return has_new_stack;
}

}  // namespace

void stay_with_parent() {
  // After a fresh start the kernel calls it "exe".
  prctl(PR_SET_NAME, program_invocation_short_name);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Else a function's daemonised child would reach the launcher, and be killed as a stray.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
}

bool is_without_directory() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored) == kEmptyFolder;
}

void apply_process_config(const wire::ProcessConfig& config, bool is_in_a_sandbox) {
  if (config.version != wire::kVersion) {
    fail(ErrorCode::version_mismatch,
         "the executor speaks protocol {}, and fallow-worker (Fallow {}) speaks {}. Restart the "
         "executor",
         config.version, FALLOW_VERSION, wire::kVersion);
  }
  const bool changes_user = !config.user.scratch.empty();
  pin_to(config.cpus);
  limit_memory(config.data_limit);
  if (changes_user) become(config.user, config.cache);
  const Environment environment =
      is_in_a_sandbox ? under_images_own(config.environment) : config.environment;
  clearenv();
  for (const std::string& entry : environment) {
    const std::string name(variable_name(entry));
    if (name.size() < entry.size()) setenv(name.c_str(), &entry[name.size() + 1], 1);
  }
  umask(config.umask);
  // Not in a folder that goes with the worker, where what it wrote would be lost in silence.
  if ((is_in_a_sandbox && config.directory == "/tmp") || chdir(config.directory.c_str()) != 0) {
    check_system(chdir(kEmptyFolder), "enter an empty folder");
    setenv("PWD", kEmptyFolder, 1);
  }
  const bool has_new_stack = take_limits(config.limits);
  if (changes_user) setenv("TMPDIR", config.user.scratch.c_str(), 1);
  // What the look-ups left in memory was read as root, and must not stay for the user's code.
  if (!config.fresh_start && !changes_user && !has_new_stack) return;
  execl("/proc/self/exe", program_invocation_name, nullptr);
  fail_errno("restart the worker in the caller's environment");
}

}  // namespace fallow::worker
