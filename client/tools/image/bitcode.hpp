#pragma once

#include <map>
#include <mutex>

#include "client/tools/image/units.hpp"

namespace fallow::pack {

/// Turns units into LLVM bitcode that is neither optimised nor tied to a CPU, so that a node can do
/// both; and that is the same wherever the code is. Thread-safe.
class Emitter {
 public:
  explicit Emitter(std::string clang) : clang_(std::move(clang)) {}

  /// `work` is the build's folder.
  std::string emit(const Unit& unit, const std::filesystem::path& work);

 private:
  std::string compile(const Unit& unit, const std::filesystem::path& work,
                      const std::string& source, std::string_view input) const;
  std::string default_target_of(const Unit& unit, const std::filesystem::path& work);

  std::string clang_;
  std::mutex mutex_;
  std::map<std::string, std::string> default_targets_;  ///< By flags.
};

/// Takes from textual IR its file's name, an OpenMP that it does not use, and the CPU of each
/// function that has `default_features`. Those that asked for a CPU of their own keep it.
std::string neutral_ir(std::string_view ir, const std::string& default_features);

}  // namespace fallow::pack
