#pragma once

#include <functional>
#include <memory>

#include "common/base/fd.hpp"
#include "common/wire/control.hpp"
#include "common/worker/invocation.hpp"

namespace fallow::worker {

/// Ends a call with this very error, and leaves the worker running. Users' code cannot name it.
struct CallAborted : Error {
  explicit CallAborted(const Error& why) : Error(why) {}
};

/// What a worker runs.
class Code : NonMovable {
 public:
  virtual ~Code() = default;

  /// `function` is a position in the lease's list of functions. It may throw anything.
  virtual int run(std::size_t function, Invocation& call) = 0;
  /// Returns once the client has written out what has been printed, where calls wait for that.
  virtual void await_output() {}
};

/// Loads the shared library in `file` and runs its FALLOW_INIT.
std::unique_ptr<Code> load_library(const wire::Load& order, Fd file);
/// Likewise. An image may list functions that only its other variants have: calling one fails.
std::unique_ptr<Code> load_images_library(const wire::Load& order, const std::string& path);

/// Likewise for the Wasm module in the folder `image`, which has been compiled to `library`.
std::unique_ptr<Code> load_module(const wire::Load& order, const std::string& image,
                                  const std::string& library);

/// Runs `init` as FALLOW_INIT, and throws `init_failed` unless it succeeds. A program's own has
/// said all that there is to say.
void run_init(const std::function<int(Invocation&)>& init, const std::string& bytes,
              bool is_programs = false);

using Entry = int (*)(fallow_call*);

/// Functions that are in this program already. Runs `init`, if there is one, as FALLOW_INIT.
std::unique_ptr<Code> adopt_entries(const wire::Load& order, std::span<const Entry> entries,
                                    Entry init);

/// Wraps entry points of the form `uint32_t f(void* in, uint32_t size, void* out)`.
std::unique_ptr<Code> adapt_rfaas(std::vector<void*> entries);

/// What the exception that is being handled says.
std::string describe_current_exception();
/// Its wire::ExceptionStatus.
std::int32_t status_of_current_exception();

}  // namespace fallow::worker
