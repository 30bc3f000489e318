#pragma once

#include <array>
#include <cstdint>
#include <string>

/// A crashing thread's stack, with source lines. The worker makes it itself, so it is the user who
/// reads the user's files.
namespace fallow::worker {

struct Backtrace {
  static constexpr std::size_t kMostFrames = 64;

  /// Each is within the instruction that faulted, or that made a call.
  std::array<std::uintptr_t, kMostFrames> addresses{};
  std::size_t size = 0;
  std::uintptr_t stack_pointer = 0;  ///< At the fault.
};

// These three are for a signal's handler: the heap may be damaged or locked, so they do not use it.

/// Writes to standard error.
void tell_user(std::string_view text);
/// From the frame that the signal has interrupted. On a damaged stack it may fault, and `trace`
/// then has the frames so far.
void unwind(Backtrace& trace, void* signal_context);
/// Writes the user's frames to standard error. The lines come from addr2line, if the node has it.
void print_backtrace(const Backtrace& trace);

/// The module that the loader knows as `loaded_as` can be read at `path`, and is shown as `name`.
void name_module(const std::string& loaded_as, const std::string& path, const std::string& name);
/// Likewise for each that was loaded through a link in `folder`, which is about to go.
void name_linked_modules(const std::string& folder);

}  // namespace fallow::worker
