// The code that the workers of `fallow run` load. It links nothing of Fallow's.
#include "client/cli/tool.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fallow/typed.hpp>
#include <system_error>
#include <vector>

namespace fallow::cli {
namespace {

/// One of a tool's streams. A pipe, since `> /dev/stderr` would empty a file.
class Capture {
 public:
  Capture() {
    if (pipe2(ends_.data(), O_CLOEXEC) != 0)
      throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
    fcntl(ends_[0], F_SETFL, O_NONBLOCK);
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    for (const int end : ends_) close(end);
  }

  [[nodiscard]] int inlet() const { return ends_[1]; }
  void close_inlet() { close(std::exchange(ends_[1], -1)); }
  [[nodiscard]] pollfd watch() const { return {ends_[0], POLLIN, 0}; }
  [[nodiscard]] bool is_open() const { return ends_[0] >= 0; }

  /// As much as a pipe can hold.
  void read_some() {
    static std::vector<char> piece(std::size_t{1} << 20);
    const ssize_t count = read(ends_[0], piece.data(), piece.size());
    if (count > 0) text.append(piece.data(), static_cast<std::size_t>(count));
    if (count == 0) close(std::exchange(ends_[0], -1));
  }

  std::string text;

 private:
  std::array<int, 2> ends_{};
};

/// Returns errno's value if it could not be started.
int spawn(pid_t& pid, std::vector<std::string>& words, const Capture& out, const Capture& errors) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&streams, out.inlet(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&streams, errors.inlet(), STDERR_FILENO);
  const int refusal =
      posix_spawnp(&pid, arguments[0], &streams, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  return refusal;
}

ToolResult run_tool(std::vector<std::string> words) {
  Capture out;
  Capture errors;
  pid_t pid = 0;
  if (const int refusal = spawn(pid, words, out, errors); refusal != 0) {
    // The statuses that a shell gives.
    return {(refusal == ENOENT ? 127 : 126) << 8, "",
            "fallow: the node cannot run " + words.at(0) + ": " +
                std::generic_category().message(refusal) + "\n"};
  }
  out.close_inlet();
  errors.close_inlet();
  int status = 0;
  // The tool's end is the task's, even if it leaves a child that holds the pipes.
  for (bool has_ended = false; !has_ended;) {
    const bool is_talking = out.is_open() || errors.is_open();
    std::array streams{out.watch(), errors.watch()};
    if (is_talking) poll(streams.data(), streams.size(), 100);
    has_ended = waitpid(pid, &status, is_talking ? WNOHANG : 0) == pid;
    out.read_some();
    errors.read_some();
  }
  return {status, std::move(out.text), std::move(errors.text)};
}

}  // namespace
}  // namespace fallow::cli

FALLOW_TYPED_FUNCTION(tool, fallow::cli::run_tool)
