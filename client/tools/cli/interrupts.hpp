#pragma once

#include <string_view>

/// Lets a command tidy up after SIGINT, SIGTERM or SIGHUP.
namespace fallow::cli {

/// A second one ends the command at once.
void catch_interrupts();
/// Throws if there has been one.
void check_interrupt();
void die_if_interrupted();

/// A reader that takes no more does not hold up an interrupt.
void print_until_interrupted(int fd, std::string_view text, std::string_view what);

}  // namespace fallow::cli
