#pragma once

#include "common/wire/control.hpp"

namespace fallow::wire {

/// Code that a worker becomes instead of loading it. The files' contents follow, in order, at the
/// very end of the code.
struct Program {
  struct File {
    std::string path;  ///< Where the client found it.
    std::uint64_t size = 0;

    void fields(auto& visit) { visit(path, size); }
  };

  std::vector<std::string> arguments;
  /// The executable, and then its libraries. With none, the first argument names the node's own.
  std::vector<File> files{};

  void fields(auto& visit) { visit(arguments, files); }
};

/// Names the descriptor from which a program reads its Handover.
inline constexpr const char* kHandoverVariable = "FALLOW_HANDOVER";

/// What `fallow-worker` leaves for the program that it becomes.
struct Handover {
  Load load;
  int page = -1;
  // What the dynamic loader needed, and the program must put back as it was.
  std::vector<int> descriptors{};
  std::string folder{};
  std::string library_path{};
  std::string preload{};

  void fields(auto& visit) { visit(page, descriptors, folder, library_path, preload, load); }
};

}  // namespace fallow::wire
