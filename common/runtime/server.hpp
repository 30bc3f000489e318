#pragma once

#include "common/runtime/code.hpp"
#include "common/transport/rendezvous.hpp"
#include "common/wire/page.hpp"

namespace fallow::runtime {

struct Service {
  Code& code;
  std::size_t function_count;
  Duration hot_for;
  wire::WorkerPage& page;
};

/// The worker's loop: answers calls on `link` until it breaks, which it reports by throwing.
[[noreturn]] void serve(transport::AnyLink link, const Service& service);

}  // namespace fallow::runtime
