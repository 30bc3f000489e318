#include "executor/process/output_pipes.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/units.hpp"

namespace fallow::executor {
namespace {

constexpr std::size_t kLargestPiece = 256 * kKiB;
/// Half of an ordinary pipe.
constexpr std::size_t kFlood = 32 * kKiB;
constexpr std::size_t kMostUnconfirmed = 8;
/// So that a flood slows the function that makes it, and not the executor.
constexpr Duration kPauseAfterFlood = 2ms;
/// How long the start of a line waits for its end, so that another worker's does not come between.
constexpr Duration kLineEndsWithin = 250ms;

}  // namespace

OutputPipes::OutputPipes(EventLoop& loop, wire::WatchedPage& page, Receiver receiver)
    : loop_(loop), page_(page), receiver_(std::move(receiver)) {}

Fd OutputPipes::open(Stream& stream) {
  Pipe pipe = make_pipe();
  stream.pipe = std::move(pipe.read);
  set_nonblocking(stream.pipe.get());
  // Each piece costs a message and its confirmation.
  if (&stream == &stdout_) fcntl(stream.pipe.get(), F_SETPIPE_SZ, static_cast<int>(kLargestPiece));
  watch(stream);
  return std::move(pipe.write);
}

void OutputPipes::watch(Stream& stream) {
  stream.watch = loop_.watch(stream.pipe.get(), [this, &stream] {
    if (unconfirmed_.size() >= kMostUnconfirmed) {
      stream.watch = {};
    } else if (!read(stream)) {
      stream.watch = {};
      stream.pipe = {};
    }
  });
}

void OutputPipes::confirm(std::uint64_t mark) {
  for (; !unconfirmed_.empty() && unconfirmed_.front().mark <= mark; unconfirmed_.pop_front())
    page_.count_output_printed(unconfirmed_.front().stdout_bytes);
  for (Stream* stream : {&stderr_, &stdout_}) {
    if (stream->pipe && !stream->watch) watch(*stream);
  }
}

/// Returns false once every writer has closed the pipe.
bool OutputPipes::read(Stream& stream) {
  int waiting = 0;
  ioctl(stream.pipe.get(), FIONREAD, &waiting);
  std::string bytes(std::min(static_cast<std::size_t>(waiting), kLargestPiece), '\0');
  pollfd state{stream.pipe.get(), 0, 0};
  if (bytes.empty()) return poll(&state, 1, 0) == 0;
  // First, so that a worker that finds its pipe empty also finds the count.
  if (&stream == &stdout_) page_.count_output_taken(static_cast<std::uint32_t>(bytes.size()));
  const ssize_t count = ::read(stream.pipe.get(), bytes.data(), bytes.size());
  const bool is_flood = bytes.size() >= kFlood;
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
  if (&stream == &stdout_) {
    add_stdout(std::move(bytes), is_flood);
  } else {
    send_lines(lines_.add(bytes));
    if (!lines_.can_settle()) {
      settle_timer_ = {};
    } else if (bytes.find('\n') != std::string::npos) {
      settle_timer_ = loop_.after(kLineEndsWithin, [this] { send_lines(lines_.settle()); });
    }
    if (is_flood) stream.watch = loop_.after(kPauseAfterFlood, [this] { watch(stderr_); });
  }
  return true;
}

void OutputPipes::add_stdout(std::string bytes, bool may_be_cut) {
  if (!unfinished_line_.empty()) bytes.insert(0, std::exchange(unfinished_line_, {}));
  line_timer_ = {};
  // Only a full pipe stops a writer in the middle of a line.
  const std::size_t whole = bytes.rfind('\n') + 1;
  if (may_be_cut && whole < bytes.size() && bytes.size() - whole < kMiB) {
    unfinished_line_ = bytes.substr(whole);
    bytes.resize(whole);
    line_timer_ = loop_.after(kLineEndsWithin, [this] { add_stdout("", false); });
  }
  if (!bytes.empty()) send({.text = std::move(bytes), .is_stdout = true});
}

void OutputPipes::send_lines(std::string lines) {
  std::string progress = lines_.progress();
  if (lines.empty() && progress == progress_) return;
  progress_ = progress;
  send({.text = std::move(lines), .progress = std::move(progress)});
}

void OutputPipes::send(Piece piece) {
  static std::uint64_t last_mark = 0;
  piece.mark = ++last_mark;
  unconfirmed_.push_back(
      {piece.mark, piece.is_stdout ? static_cast<std::uint32_t>(piece.text.size()) : 0});
  receiver_(std::move(piece));
}

void OutputPipes::finish() {
  for (Stream* stream : {&stdout_, &stderr_}) {
    // Bounded: a child that the worker left may still be writing.
    for (int i = 0; i < 16 && stream->pipe && read(*stream); ++i) {
    }
    stream->watch = {};
    stream->pipe = {};
  }
  add_stdout("", false);
  settle_timer_ = {};
  send_lines(lines_.finish());
}

}  // namespace fallow::executor
