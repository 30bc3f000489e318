// In place of verbs.cpp and measure/verbs_counts.cpp, in a build without verbs.
#include "benchmarks/bare/path.hpp"
#include "benchmarks/measure/verbs_counts.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {
namespace {

[[noreturn]] void lack_verbs() {
  fail(ErrorCode::no_transport, "this Fallow was built with -DFALLOW_VERBS=OFF");
}

}  // namespace

std::unique_ptr<PathListener> verbs_listener(const std::string&, const Terms&) { lack_verbs(); }
std::unique_ptr<PathDialer> verbs_dialer(const Terms&) { lack_verbs(); }
std::uint64_t verbs_requests_posted() { lack_verbs(); }
void stop_counting_requests() { lack_verbs(); }
void start_counting_instructions() { lack_verbs(); }
std::uint64_t stop_counting_instructions() { lack_verbs(); }

}  // namespace fallow::bench
