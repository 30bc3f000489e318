#pragma once

#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/process.hpp"

namespace fallow {

/// A child that reads what we say, and answers in lines. It is to end when its input does.
class Coprocess : NonMovable {
 public:
  /// Its standard error is ours, unless the command has a third descriptor.
  explicit Coprocess(Command command) : child_(connect(std::move(command))) { theirs_.reset(); }
  ~Coprocess();

  /// Returns false if it has gone, or takes nothing for `timeout`.
  bool say(std::string_view text, Duration timeout);
  /// The rest of the next line that starts with `mark`. Nothing if it has gone, or at the deadline.
  std::optional<std::string> hear(std::string_view mark, Time deadline);
  void hang_up() const;
  /// Its status, if it has ended by the deadline.
  std::optional<int> wait(Time deadline) { return child_.wait(deadline); }

 private:
  Command connect(Command command);

  Fd ours_;
  Fd theirs_;
  std::string heard_;
  Child child_;
};

}  // namespace fallow
