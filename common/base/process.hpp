#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "common/base/clock.hpp"

namespace fallow {

/// Variables as "NAME=value".
using Environment = std::vector<std::string>;

Environment current_environment();
std::optional<std::string> environment_variable(const char* name);
std::string_view variable_name(std::string_view entry);
/// Empty if it is not set.
std::string value_of(const Environment& environment, std::string_view name);
/// Adds "NAME=value", in place of any earlier value.
void set_variable(Environment& environment, const std::string& entry);

/// The null-terminated array that exec takes. It points into `strings`.
std::vector<char*> c_array(const std::vector<std::string>& strings);

struct Command {
  std::vector<std::string> arguments{};  ///< The first is the program, looked up in PATH.
  Environment environment = current_environment();
  /// What the child gets as descriptors 0, 1, 2, 3 and so on. -1 leaves one as it is.
  std::vector<int> fds{};
  /// A session of its own keeps the terminal's Ctrl-C, and our ignored signals, from the child.
  bool own_group = false;
};

/// A child process, which does not outlive this object.
class Child {
 public:
  explicit Child(const Command& command);
  Child(Child&& other) noexcept : pid_(other.pid_), status_(std::exchange(other.status_, 0)) {}
  Child& operator=(Child&&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int number) const;
  /// The status as waitpid gives it, or nothing if the child still runs at the deadline.
  std::optional<int> wait(Time deadline);

 private:
  pid_t pid_ = 0;
  std::optional<int> status_;
};

/// "exited with status 3" or "was killed by SIGSEGV (Segmentation fault)".
std::string describe_exit(int wait_status);
/// The status that a shell would report.
int shell_status(int wait_status);

/// Its path, by the PATH of `environment`; empty if there is none.
std::string find_program(const std::string& name,
                         const Environment& environment = current_environment());
/// The path of a file that is installed with the code that calls this, from that code's folder.
std::string installed_file(const std::string& relative);
/// The path of a program that is installed with the code that calls this.
std::string sibling_program(const std::string& name);
/// The path of one of our libraries of functions. `lib` leads from a program to the libraries.
std::string installed_library(const std::string& lib, const std::string& name);

/// Starts a thread that takes none of the host program's signals.
std::thread start_thread(const char* name, std::function<void()> body);
/// Runs `body` with signals blocked, so that any thread that it starts takes none.
void with_signals_blocked(const std::function<void()>& body);

}  // namespace fallow
