#pragma once

#include <string>

#include "fallow/v1/manager.pb.h"

namespace fallow::executor {

/// Keeps what the manager has yet to hear over the executor's restart.
class UnsentFile {
 public:
  /// With no path, it keeps nothing.
  explicit UnsentFile(std::string path) : path_(std::move(path)) {}

  /// Throws if a later release has written it.
  [[nodiscard]] v1::Unsent load();
  /// Whole or not at all. A failure is logged.
  void save(v1::Unsent unsent);

 private:
  std::string path_;
  bool exists_ = false;
};

}  // namespace fallow::executor
