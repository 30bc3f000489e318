#pragma once

#include <thread>

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"

namespace fallow::cli {

/// Copies what is written to `fd()` to our standard error. It is for children that cannot be given
/// the real one: ssh makes it non-blocking, for all who share it.
class ErrorRelay : NonMovable {
 public:
  ErrorRelay();
  ~ErrorRelay();

  [[nodiscard]] int fd() const { return theirs_.get(); }

 private:
  Fd ours_;
  Fd theirs_;
  std::thread thread_;
};

}  // namespace fallow::cli
