#include "common/worker/printing.hpp"

#include <sys/ioctl.h>

#include <cstdio>

#include "common/base/futex.hpp"

namespace fallow::worker {
namespace {

class AwaitingOutput final : public Code {
 public:
  AwaitingOutput(std::unique_ptr<Code> code, Fd pipe, wire::WorkerPage& page)
      : code_(std::move(code)), pipe_(std::move(pipe)), page_(page) {}

  int run(std::size_t function, Invocation& call) override {
    const int status = code_->run(function, call);
    await_output();
    return status;
  }

  void await_output() override {
    (void)std::fflush(stdout);
    int waiting = 0;
    ioctl(pipe_.get(), FIONREAD, &waiting);
    if (waiting != 0 || page_.output_taken != page_.output_printed) await_client();
  }

 private:
  void await_client() {
    // Not until the pipe is empty: a thread that the code has left may go on printing for ever.
    const std::uint32_t taken = page_.output_taken;
    int first = 0;
    ioctl(pipe_.get(), FIONREAD, &first);
    const auto is_taken = [&] {
      int waiting = 0;
      ioctl(pipe_.get(), FIONREAD, &waiting);
      return waiting == 0 ||
             page_.output_taken - taken > 2 * static_cast<std::uint32_t>(first) + kMiB;
    };
    while (!is_taken()) futex_wait(page_.output_printed, page_.output_printed, 1ms);
    const std::uint32_t wanted = page_.output_taken;
    // The counts wrap around.
    for (std::uint32_t printed = 0;
         static_cast<std::int32_t>(wanted - (printed = page_.output_printed)) > 0;)
      futex_wait(page_.output_printed, printed, 1s);
  }

  std::unique_ptr<Code> code_;
  Fd pipe_;
  wire::WorkerPage& page_;
};

}  // namespace

std::unique_ptr<Code> awaiting_output(std::unique_ptr<Code> code, Fd pipe, wire::WorkerPage& page) {
  return std::make_unique<AwaitingOutput>(std::move(code), std::move(pipe), page);
}

}  // namespace fallow::worker
