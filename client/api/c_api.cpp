#include <fallow/client.h>

#include <fallow/detail/core.hpp>
#include <fallow/memory.hpp>
#include <map>
#include <mutex>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"
#include "common/base/mapping.hpp"

// NOLINTBEGIN(readability-identifier-naming): C's names.
struct fallow_function {
  fallow::Function function;
};

struct fallow_lease {
  fallow::Lease lease;
  std::mutex mutex{};
  std::string token{};
  /// So that a program may look one up for each call.
  std::map<std::tuple<std::string, fallow::Duration, int, bool>, fallow_function> functions{};
};

struct fallow_pending {
  fallow::Pending pending;
};

struct fallow_memory {
  fallow::Memory memory;
};
// NOLINTEND(readability-identifier-naming)

namespace fallow {
namespace {

static_assert(FALLOW_ERROR_GROUP_MISMATCH == static_cast<int>(ErrorCode::group_mismatch));

thread_local std::string last_error;

/// Nothing may be thrown into C.
template <class Action>
int reported(const Action& action) noexcept {
  try {
    action();
    return 0;
  } catch (const std::exception& failure) {
    const Error error = as_error(failure);
    last_error = error.what();
    return static_cast<int>(error.code());
  }
}

template <class T>
T& given(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "`{}` is NULL", name);
  return *pointer;
}

/// Where a result goes. It is null unless the call succeeds.
template <class T>
T*& cleared(T** result, const char* name) {
  return given(result, name) = nullptr;
}

Duration from_seconds(double seconds, const char* name) {
  if (!(seconds >= 0)) fail(ErrorCode::invalid_argument, "{} must be 0 or more seconds", name);
  const std::chrono::duration<double> time(seconds);
  return time >= kForever ? kForever : std::chrono::ceil<Duration>(time);
}

template <class Byte, class Void>
std::span<Byte> bytes_at(Void* memory, std::size_t size, const char* name) {
  if (size > 0 && memory == nullptr) {
    fail(ErrorCode::invalid_argument, "`{}` is NULL, or in Fortran is an array section with gaps",
         name);
  }
  return {static_cast<Byte*>(memory), size};
}

const char* text(const char* value) { return value == nullptr ? "" : value; }

/// What leases of cores and of memory have in common.
template <class Options>
void read_place_and_time(const auto& c, Options& options) {
  options.time_limit = from_seconds(c.time_limit, "time_limit");
  options.account = text(c.account);
  options.partition = text(c.partition);
  if (c.wait != 0) options.wait = from_seconds(c.wait, "wait");
  if (*text(c.transport) != '\0') options.transport = c.transport;
  if (*text(c.nodes) != '\0') options.nodes = {c.nodes};
  if (*text(c.exclude) != '\0') options.exclude = {c.exclude};
}

MemoryOptions from_c(const fallow_memory_options& c) {
  MemoryOptions options{.size = c.size};
  read_place_and_time(c, options);
  if (c.parts != 0) options.parts = c.parts;
  if (c.headroom != 0) options.headroom = c.headroom;
  return options;
}

LeaseOptions from_c(const fallow_lease_options& c) {
  LeaseOptions options{.code = text(c.code),
                       .memory = c.memory,
                       .sandbox = text(c.sandbox),
                       .shared = c.shared != 0,
                       .spread = c.spread != 0,
                       .wrapper = text(c.wrapper),
                       .wait_for_debugger = c.wait_for_debugger != 0};
  if (c.longest_pause != 0)
    options.longest_pause = c.longest_pause == FALLOW_NO_PAUSE
                                ? Duration()
                                : from_seconds(c.longest_pause, "longest_pause");
  if (options.code.empty())
    fail(ErrorCode::invalid_argument, "set `code` to the path of a shared library, or to an image");
  if (c.workers != 0) options.workers = c.workers;
  if (c.min_workers != 0)
    options.min_workers = c.min_workers == FALLOW_NO_WORKERS ? 0 : c.min_workers;
  if (c.cores_per_worker != 0) options.cores_per_worker = c.cores_per_worker;
  read_place_and_time(c, options);
  const auto init = bytes_at<const char>(c.init, c.init_size, "init");
  options.init.assign(init.begin(), init.end());
  return options;
}

struct Allocations {
  std::mutex mutex;
  std::map<void*, Buffer> buffers;
};

/// Never destroyed: a program may free memory as it exits.
Allocations& allocations() {
  static auto* all = new Allocations();
  return *all;
}

int start(const fallow_function* function, const void* in, std::size_t in_size, void* out,
          std::size_t out_size, fallow_pending** pending, detail::CallAccess::Start how) {
  return reported([&] {
    fallow_pending*& result = cleared(pending, "pending");
    detail::CallInput call_input{.bytes = bytes_at<const std::byte>(in, in_size, "in"),
                                 .is_borrowed = true,
                                 .output = bytes_at<std::byte>(out, out_size, "out")};
    if (detail::AsyncCall* async_call =
            detail::CallAccess::start(given(function, "function").function, call_input, how))
      result = new fallow_pending{detail::CallAccess::pending(async_call)};
  });
}

}  // namespace
}  // namespace fallow

using fallow::bytes_at;
using fallow::cleared;
using fallow::given;
using fallow::reported;
using fallow::detail::CallAccess;

// For client.f90. The standard has every descriptor of an array begin with these two.
extern "C" FALLOW_API int fallow_detail_check_size(const void* descriptor, std::size_t count,
                                                   std::size_t bytes, const char* name) {
  struct Start {
    void* address;
    std::size_t element_bytes;
  };
  return fallow::reported([&] {
    const std::size_t size = static_cast<const Start*>(descriptor)->element_bytes * count;
    if (bytes <= size) return;
    fallow::fail(fallow::ErrorCode::invalid_argument,
                 "{0}_size is {1}, and `{0}` has {2} bytes. Pass the whole array, or a section "
                 "such as x(i:j)",
                 name, static_cast<std::ptrdiff_t>(bytes), size);
  });
}

const char* fallow_last_error() { return fallow::last_error.c_str(); }

int fallow_lease_open(const fallow_lease_options* options, fallow_lease** lease) {
  return reported([&] {
    fallow_lease*& result = cleared(lease, "lease");
    const fallow::LeaseOptions wanted = fallow::from_c(given(options, "options"));
    result = new fallow_lease{fallow::Client().lease(wanted)};
  });
}

int fallow_lease_join(const char* token, fallow_lease** lease) {
  return reported([&] {
    fallow_lease*& result = cleared(lease, "lease");
    result = new fallow_lease{fallow::Client().join(&given(token, "token"))};
  });
}

int fallow_lease_token(fallow_lease* lease, const char** token) {
  return reported([&] {
    const char*& result = cleared(token, "token");
    const std::lock_guard lock(given(lease, "lease").mutex);
    if (lease->token.empty()) lease->token = lease->lease.token();
    result = lease->token.c_str();
  });
}

int fallow_lease_ready_workers(const fallow_lease* lease) {
  int count = 0;
  reported([&] { count = given(lease, "lease").lease.ready_workers(); });
  return count;
}

int fallow_lease_function(fallow_lease* lease, const char* name, const fallow_call_options* options,
                          const fallow_function** function) {
  return reported([&] {
    const fallow_function*& result = cleared(function, "function");
    const fallow_call_options c = options != nullptr ? *options : fallow_call_options();
    const fallow::CallOptions call{fallow::from_seconds(c.timeout, "timeout"), c.retries,
                                   c.repeatable != 0};
    fallow_function found{given(lease, "lease").lease.function(&given(name, "name"), call)};
    const std::lock_guard lock(lease->mutex);
    result =
        &lease->functions
             .try_emplace({name, call.timeout, call.retries, call.repeatable}, std::move(found))
             .first->second;
  });
}

int fallow_lease_allocate(fallow_lease* lease, size_t size, void** memory) {
  return reported([&] {
    void*& result = cleared(memory, "memory");
    fallow::Buffer buffer = given(lease, "lease").lease.buffer(std::max<size_t>(size, 1));
    const std::lock_guard lock(fallow::allocations().mutex);
    void* start = buffer.data();
    fallow::allocations().buffers[start] = std::move(buffer);
    result = start;
  });
}

void fallow_free(void* memory) {
  const std::lock_guard lock(fallow::allocations().mutex);
  fallow::allocations().buffers.erase(memory);
}

void fallow_lease_close(fallow_lease* lease) { delete lease; }

int fallow_invoke(const fallow_function* function, const void* in, size_t in_size, void* out,
                  size_t out_size, size_t* written) {
  return reported([&] {
    const size_t size = given(function, "function")
                            .function(bytes_at<const std::byte>(in, in_size, "in"),
                                      bytes_at<std::byte>(out, out_size, "out"));
    if (written != nullptr) *written = size;
  });
}

int fallow_invoke_group(const fallow_function* function, const void* in, size_t in_size, void* out,
                        size_t out_size, size_t* written) {
  return reported([&] {
    std::byte* room = bytes_at<std::byte>(out, out_size, "out").data();
    const auto replies = given(function, "function")
                             .function.call_group(bytes_at<const std::byte>(in, in_size, "in"));
    for (std::size_t rank = 0; rank < replies.size(); ++rank) {
      if (replies[rank].size() > out_size)
        fallow::fail(fallow::ErrorCode::reply_too_large,
                     "rank {} has a reply of {} bytes, and out_size is {}. Pass a larger one", rank,
                     replies[rank].size(), out_size);
      fallow::copy_bytes(replies[rank], room + rank * out_size);
      if (written != nullptr) written[rank] = replies[rank].size();
    }
  });
}

int fallow_submit(const fallow_function* function, const void* in, size_t in_size, void* out,
                  size_t out_size, fallow_pending** pending) {
  return fallow::start(function, in, in_size, out, out_size, pending, CallAccess::Start::or_wait);
}

int fallow_try_submit(const fallow_function* function, const void* in, size_t in_size, void* out,
                      size_t out_size, fallow_pending** pending) {
  return fallow::start(function, in, in_size, out, out_size, pending,
                       CallAccess::Start::or_give_up);
}

int fallow_pending_ready(const fallow_pending* pending) {
  bool is_ready = true;
  reported([&] { is_ready = given(pending, "pending").pending.ready(); });
  return is_ready ? 1 : 0;
}

int fallow_pending_wait_any(fallow_pending* const* pending, size_t count, size_t* place) {
  return reported([&] {
    std::vector<fallow::detail::AsyncCall*> async_calls;
    for (const fallow_pending* call : std::span(&given(pending, "pending"), count))
      async_calls.push_back(call == nullptr ? nullptr : CallAccess::async_call(call->pending));
    size_t& result = given(place, "place");
    result = CallAccess::wait_any(async_calls, fallow::Duration::max()).value();
  });
}

int fallow_pending_get(fallow_pending** pending, size_t* written) {
  return reported([&] {
    const std::unique_ptr<fallow_pending> call(std::exchange(given(pending, "pending"), nullptr));
    const size_t size = given(call.get(), "*pending").pending.get();
    if (written != nullptr) *written = size;
  });
}

void fallow_pending_cancel(fallow_pending** pending) {
  if (pending != nullptr) delete std::exchange(*pending, nullptr);
}

int fallow_memory_open(const fallow_memory_options* options, fallow_memory** memory) {
  return reported([&] {
    fallow_memory*& result = cleared(memory, "memory");
    const fallow::MemoryOptions wanted = fallow::from_c(given(options, "options"));
    result = new fallow_memory{fallow::Client().lease_memory(wanted)};
  });
}

int fallow_memory_read(const fallow_memory* memory, uint64_t offset, void* into, size_t size) {
  return reported([&] {
    given(memory, "memory").memory.read(offset, bytes_at<std::byte>(into, size, "into"));
  });
}

int fallow_memory_write(const fallow_memory* memory, uint64_t offset, const void* from,
                        size_t size) {
  return reported([&] {
    given(memory, "memory").memory.write(offset, bytes_at<const std::byte>(from, size, "from"));
  });
}

int fallow_memory_notice(const fallow_memory* memory, double limit, double* left) {
  return reported([&] {
    double& result = given(left, "left");
    const auto time =
        given(memory, "memory").memory.wait_for_notice(fallow::from_seconds(limit, "limit"));
    result = time ? std::chrono::duration<double>(*time).count() : -1;
  });
}

int fallow_lease_attach(fallow_lease* lease, const fallow_memory* memory) {
  return reported([&] { given(lease, "lease").lease.attach(given(memory, "memory").memory); });
}

void fallow_memory_close(fallow_memory* memory) { delete memory; }
