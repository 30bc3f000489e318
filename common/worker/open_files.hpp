#pragma once

#include <dlfcn.h>
#include <stdio_ext.h>

#include <cstdio>

// NOLINTBEGIN: glibc's own names for its list of streams, the newest first.
extern "C" FILE* _IO_list_all;
extern "C" void _IO_list_lock();
extern "C" void _IO_list_unlock();
// NOLINTEND

namespace fallow::worker {

/// The C streams and Fortran units that a function has left open. A worker is killed and never
/// exits, so what a call has written must be in the file when the call ends.
class OpenFiles {
 public:
  explicit OpenFiles(void* library)
      : flush_units_(reinterpret_cast<FlushUnits>(dlsym(library, "_gfortran_flush_i4"))) {}

  void flush() const {
    if (_IO_list_all != stderr) [[unlikely]]
      flush_streams();
    if (flush_units_ != nullptr) [[unlikely]]
      flush_units_(nullptr);
  }

 private:
  using FlushUnits = void (*)(const int* unit);

  /// `fflush(nullptr)` would wait for a thread that is blocked in a read.
  [[gnu::noinline]] static void flush_streams() {
    _IO_list_lock();
    for (FILE* stream = _IO_list_all; stream != nullptr; stream = stream->_chain) {
      if (ftrylockfile(stream) != 0) continue;
      if (__fwriting(stream) != 0 && __fpending(stream) > 0) (void)std::fflush(stream);
      funlockfile(stream);
    }
    _IO_list_unlock();
  }

  FlushUnits flush_units_;
};

}  // namespace fallow::worker
