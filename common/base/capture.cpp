#include "common/base/capture.hpp"

#include <unistd.h>

#include <array>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow {
namespace {

constexpr std::size_t kMostCaptured = 2 * kGiB;
constexpr std::size_t kLongestComplaint = 1000;

/// What a program wrote to standard error, as one line.
std::string complaint_in(const Fd& file) {
  std::string text(kLongestComplaint, '\0');
  text.resize(static_cast<std::size_t>(
      std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0)));
  return printable(join(split(trim(text), '\n'), "; "));
}

}  // namespace

std::string output_of(Command command, Duration limit, std::string_view input, int cancel) {
  const Time deadline = Clock::now() + limit;
  const std::string& program = command.arguments.at(0);
  const Fd given = make_memfd("fallow-input", input);
  lseek(given.get(), 0, SEEK_SET);
  const Fd complaints = make_memfd("fallow-errors");
  Pipe pipe = make_pipe();
  command.fds = {given.get(), pipe.write.get(), complaints.get()};
  command.own_group = true;
  Child child(command);
  pipe.write.reset();

  std::string output;
  std::string piece(64 * kKiB, '\0');
  std::array fds{pollfd{pipe.read.get(), POLLIN, 0}, pollfd{cancel, POLLIN, 0}};
  std::optional<int> status;
  while (!status && poll_until(fds, deadline) && fds[1].revents == 0 && Clock::now() < deadline) {
    const ssize_t count =
        check_system(read(pipe.read.get(), piece.data(), piece.size()), "read from " + program);
    output.append(piece, 0, static_cast<std::size_t>(count));
    if (output.size() > kMostCaptured)
      fail(ErrorCode::limit_exceeded, "{} printed more than {}", program,
           format_bytes(kMostCaptured));
    if (count == 0) status = child.wait(deadline);
  }
  if (!status)
    fail(ErrorCode::timed_out, "{} did not answer in {}", program, format_duration(limit));
  if (*status == 0) return output;
  const std::string said = complaint_in(complaints);
  throw Error(ErrorCode::system, said.empty() ? program + " " + describe_exit(*status) : said);
}

CapturedOutput run_aloud(Command command, const std::function<void()>& on_output, bool echoes) {
  constexpr std::size_t kLongestEnding = 4000;
  const Fd nothing = make_memfd("fallow-input");
  Pipe pipe = make_pipe();
  command.fds = {nothing.get(), pipe.write.get(), pipe.write.get()};
  Child child(command);
  pipe.write.reset();
  std::string ending;
  std::string piece(64 * kKiB, '\0');
  // Not to the pipe's end alone: a compiler's cache may leave a server running.
  while (wait_readable(pipe.read.get(), Clock::now() + 100ms) || !child.wait(Clock::now())) {
    if (!wait_readable(pipe.read.get(), Clock::now())) continue;
    const ssize_t count = read(pipe.read.get(), piece.data(), piece.size());
    if (count <= 0) break;
    const std::string_view text(piece.data(), static_cast<std::size_t>(count));
    if (echoes) write_all(STDERR_FILENO, text, "standard error");
    if (on_output) on_output();
    ending += text;
    if (ending.size() > kLongestEnding)
      ending.erase(0, std::min(ending.find('\n', ending.size() - kLongestEnding),
                               ending.size() - kLongestEnding / 2));
  }
  return {child.wait(Clock::now() + kForever).value(), printable(trim(ending), "\n\t")};
}

}  // namespace fallow
