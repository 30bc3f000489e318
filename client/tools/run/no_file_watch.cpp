#include "client/tools/run/file_watch.hpp"

namespace fallow::cli {

// RestartTracer, without which a watch is not safe, is written for x86-64.
FileWatch* FileWatch::get() { return nullptr; }

}  // namespace fallow::cli
