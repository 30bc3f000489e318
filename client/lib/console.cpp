#include "client/lib/console.hpp"

#include "common/base/fail.hpp"
#include "common/base/units.hpp"

namespace fallow::client {
namespace {

constexpr std::size_t kMostWaiting = 8 * kMiB;

}  // namespace

Console::~Console() { confess(); }

void Console::print(std::string text) {
  if (waiting_ > kMostWaiting) {
    dropped_ += text.size();
    return;
  }
  if (!thread_) thread_.emplace("fallow-stderr");
  confess();
  waiting_ += text.size();
  thread_->post([this, text = std::move(text)] {
    (void)std::fputs(text.c_str(), stderr);
    waiting_ -= text.size();
  });
}

void Console::confess() {
  if (dropped_ == 0) return;
  thread_->post([size = std::exchange(dropped_, 0)] {
    fallow::notice(format_bytes(size) +
                   " of the workers' output were dropped: standard error was not being read");
  });
}

}  // namespace fallow::client
