#pragma once

#include <deque>

#include "common/base/event_loop.hpp"
#include "common/wire/page.hpp"
#include "executor/process/output.hpp"

namespace fallow::executor {

/// Reads what a worker prints, as fast as its client takes it. Nothing is dropped: a worker that
/// prints faster waits at its full pipe.
class OutputPipes : NonMovable {
 public:
  struct Piece {
    std::string text;
    bool is_stdout = false;  ///< Its bytes as they are. Otherwise it is printable lines.
    std::uint64_t mark = 0;  ///< Higher than any before it, on the whole node.
    std::string progress{};  ///< With lines: the worker's progress bars, as they are now.
  };
  using Receiver = std::function<void(Piece)>;

  OutputPipes(EventLoop& loop, wire::WatchedPage& page, Receiver receiver);

  /// Each returns the worker's end of a pipe. With no second one, the first is for both streams.
  Fd open_stderr() { return open(stderr_); }
  Fd open_stdout() { return open(stdout_); }

  /// The client has written out the pieces up to this one.
  void confirm(std::uint64_t mark);
  /// Passes on all that a dead worker has left.
  void finish();
  [[nodiscard]] std::string tail() const { return lines_.tail(); }

 private:
  struct Stream {
    Fd pipe;
    Subscription watch;
  };
  struct Unconfirmed {
    std::uint64_t mark;
    std::uint32_t stdout_bytes;
  };

  Fd open(Stream& stream);
  void watch(Stream& stream);
  bool read(Stream& stream);
  void add_stdout(std::string bytes, bool may_be_cut);
  void send_lines(std::string lines);
  void send(Piece piece);

  EventLoop& loop_;
  wire::WatchedPage& page_;
  Receiver receiver_;
  Stream stderr_;
  Stream stdout_;
  Output lines_;
  std::string progress_;  ///< As it was last sent.
  Subscription settle_timer_;
  std::string unfinished_line_;  ///< Of standard output.
  Subscription line_timer_;
  std::deque<Unconfirmed> unconfirmed_;
};

}  // namespace fallow::executor
