#pragma once

#include <unistd.h>

#include <fallow/client.hpp>
#include <fstream>
#include <thread>

#include "tests/support/support.hpp"

namespace fallow::test {

/// A call that lasts until the test lets it end.
class Latch : NonMovable {
 public:
  Latch() : path_(folder_ / "latch") {}

  [[nodiscard]] const std::string& path() const { return path_; }
  void await_arrival() const {
    ASSERT_TRUE(eventually([&] { return access(path_.c_str(), F_OK) == 0; }));
  }
  void open() const { unlink(path_.c_str()); }

  /// On a worker. Returns its pid.
  static int pass(const std::string& path) {
    std::ofstream(path).put('x');
    while (access(path.c_str(), F_OK) == 0) std::this_thread::sleep_for(1ms);
    return getpid();
  }

 private:
  Folder folder_;
  std::string path_;
};

}  // namespace fallow::test
