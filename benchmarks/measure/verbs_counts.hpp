#pragma once

#include <cstdint>

/// Counts what this process does on verbs, by standing between it and the device's driver.
namespace fallow::bench {

/// How many work requests it has posted to send queues, counted from the first call.
std::uint64_t verbs_requests_posted();
/// Gives the driver its own speed back.
void stop_counting_requests();

/// Has the CPU trap after each instruction of this thread, and counts those that are neither the
/// benchmark's own nor the driver's. Meanwhile a poll waits for a completion, so none is empty.
/// Throws unless this is x86-64.
void start_counting_instructions();
std::uint64_t stop_counting_instructions();

}  // namespace fallow::bench
