#include "common/base/process.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/text.hpp"

namespace fallow {
namespace {

namespace fs = std::filesystem;

/// The folder of the program or shared library that holds this code.
fs::path find_own_folder() {
  Dl_info info{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&find_own_folder), &info, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && object->l_name[0] != '\0';
  std::error_code ignored;
  return fs::canonical(is_library ? object->l_name : "/proc/self/exe", ignored).parent_path();
}

// Found at load time: the library's name may be relative, and the program may change directory.
const fs::path kOwnFolder = find_own_folder();

const char* signal_name(int number) {
  switch (number) {
    case SIGSEGV: return "SIGSEGV";
    case SIGABRT: return "SIGABRT";
    case SIGBUS: return "SIGBUS";
    case SIGFPE: return "SIGFPE";
    case SIGILL: return "SIGILL";
    case SIGKILL: return "SIGKILL";
    case SIGTERM: return "SIGTERM";
    case SIGPIPE: return "SIGPIPE";
    default: return "a signal";
  }
}

}  // namespace

Environment current_environment() {
  Environment environment;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    environment.emplace_back(*entry);
  }
  return environment;
}

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return {};
  return value;
}

std::string_view variable_name(std::string_view entry) { return entry.substr(0, entry.find('=')); }

std::string value_of(const Environment& environment, std::string_view name) {
  for (const std::string& entry : environment) {
    if (variable_name(entry) == name && entry.size() > name.size()) {
      return entry.substr(name.size() + 1);
    }
  }
  return "";
}

void set_variable(Environment& environment, const std::string& entry) {
  std::erase_if(environment,
                [&](const std::string& old) { return variable_name(old) == variable_name(entry); });
  environment.push_back(entry);
}

std::vector<char*> c_array(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

Child::Child(const Command& command) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  const Handle<posix_spawn_file_actions_t, posix_spawn_file_actions_destroy> free_actions(&actions);
  // Copies above the targets, so that placing one descriptor cannot overwrite the next.
  std::vector<Fd> copies;
  const auto count = static_cast<int>(command.fds.size());
  for (int target = 0; target < count; ++target) {
    const int source = command.fds[static_cast<std::size_t>(target)];
    if (source < 0) continue;
    copies.emplace_back(check_system(fcntl(source, F_DUPFD_CLOEXEC, count), "pass a descriptor"));
    posix_spawn_file_actions_adddup2(&actions, copies.back().get(), target);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  const Handle<posix_spawnattr_t, posix_spawnattr_destroy> free_attributes(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  sigset_t all;
  sigfillset(&all);
  posix_spawnattr_setsigdefault(&attributes, &all);
  const int apart = command.own_group ? POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF : 0;
  posix_spawnattr_setflags(&attributes, static_cast<short>(POSIX_SPAWN_SETSIGMASK | apart));

  const std::string& program = command.arguments.at(0);
  const int failure =
      posix_spawnp(&pid_, program.c_str(), &actions, &attributes, c_array(command.arguments).data(),
                   c_array(command.environment).data());
  if (failure != 0) fail_errno("run " + quote(program), failure);
}

Child::~Child() {
  signal(SIGKILL);
  wait(Clock::now() + 10s);
}

void Child::signal(int number) const {
  if (!status_) kill(pid_, number);
}

std::optional<int> Child::wait(Time deadline) {
  for (Duration pause = 100us; !status_; pause = std::min<Duration>(2 * pause, 10ms)) {
    int status = 0;
    // An error means that the host program reaps children itself, and has taken this one.
    if (waitpid(pid_, &status, WNOHANG) != 0) {
      status_ = status;
    } else if (Clock::now() >= deadline) {
      break;
    } else {
      std::this_thread::sleep_for(pause);
    }
  }
  return status_;
}

std::string describe_exit(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  const int number = WTERMSIG(wait_status);
  return fmt::format("was killed by {} ({})", signal_name(number), strsignal(number));
}

int shell_status(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

std::string find_program(const std::string& name, const Environment& environment) {
  const std::string folders = value_of(environment, "PATH");
  for (const std::string& folder :
       split(folders.empty() ? "/usr/local/bin:/usr/bin:/bin" : folders, ':')) {
    const fs::path path = fs::path(folder) / name;
    std::error_code ignored;
    if (path.is_absolute() && access(path.c_str(), X_OK) == 0 && !is_directory(path, ignored))
      return path;
  }
  return "";
}

std::string installed_file(const std::string& relative) {
  return (kOwnFolder / relative).lexically_normal();
}

std::string sibling_program(const std::string& name) {
  // From bin, from lib or lib64, and from a multiarch lib folder.
  for (const char* relative : {".", "../bin", "../../bin"}) {
    std::string path = installed_file(relative + ("/" + name));
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  fail(ErrorCode::bad_config,
       "cannot find {} near {}: install Fallow's programs in the same prefix", name,
       quote(kOwnFolder.string()));
}

std::string installed_library(const std::string& lib, const std::string& name) {
  // The build tree has no lib64.
  for (const std::string& folder : {lib, std::string("../lib")}) {
    std::string path = installed_file(fmt::format("{}/fallow/{}", folder, name));
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  fail(ErrorCode::bad_config, "cannot find {} near {}: install Fallow again", name,
       quote(kOwnFolder.string()));
}

void with_signals_blocked(const std::function<void()>& body) {
  sigset_t all;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
  struct Restore {
    sigset_t mask{};
    ~Restore() { pthread_sigmask(SIG_SETMASK, &mask, nullptr); }
  } restore;
  pthread_sigmask(SIG_BLOCK, &all, &restore.mask);
  body();
}

std::thread start_thread(const char* name, std::function<void()> body) {
  std::thread thread;
  with_signals_blocked([&] {
    thread = std::thread([name, body = std::move(body)] {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  });
  return thread;
}

}  // namespace fallow
