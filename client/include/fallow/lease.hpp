#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <fallow/error.hpp>
#include <memory>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#define FALLOW_API __attribute__((visibility("default")))

/// Lease cores and call functions on them. Every failure is a fallow::Error.
namespace fallow {

namespace detail {

class Connection;
class AsyncCall;
class LeaseHandle;
struct CallAccess;
struct LeaseAccess;

template <class T>
concept OwningTemporary = std::ranges::range<T> && !std::ranges::borrowed_range<T>;

}  // namespace detail

enum class Abi {
  fallow,  ///< Written with <fallow/function.h>.
  rfaas,   ///< uint32_t f(void* in, uint32_t size, void* out), returning the bytes written.
};

/// What a worker does between calls.
enum class Polling {
  adaptive,  ///< It polls for `hot_for`, then sleeps.
  hot,       ///< It always polls.
  warm,      ///< It always sleeps.
};

/// Later releases add members only at the end.
struct LeaseOptions {
  /// The path of a shared library; or an image, as "oci:PATH" or "docker://NAME". Empty means this
  /// very program, whose lambdas the lease then runs: see `serve_if_worker`.
  std::string code{};
  int workers = 1;
  /// `lease()` returns once this many are ready, and the rest join later. Unset means all.
  std::optional<int> min_workers{};
  int cores_per_worker = 1;
  /// Bytes for each worker. 0 asks for its cores' share of the node's memory.
  std::uint64_t memory = 0;
  /// 0 asks for the longest that the site allows.
  std::chrono::nanoseconds time_limit{};
  /// How long to wait for idle cores: at the start, and whenever the lease has no worker.
  std::chrono::nanoseconds wait = std::chrono::seconds(60);
  /// The bytes that FALLOW_INIT gets.
  std::string init{};
  Abi abi = Abi::fallow;
  /// "auto", "shm", "verbs", "tcp", "fabric", or "fabric:" and a provider.
  std::string transport = "auto";
  Polling polling = Polling::adaptive;
  std::chrono::nanoseconds hot_for = std::chrono::milliseconds(10);
  /// "NAME=value" entries for the workers, on top of the caller's environment.
  std::vector<std::string> environment{};
  /// How many calls may wait for a worker before `submit` blocks.
  int max_queued = 4096;
  /// How long a worker may take to load the code and run FALLOW_INIT.
  std::chrono::nanoseconds start_timeout = std::chrono::minutes(5);
  /// The Slurm account to charge. Empty means $SBATCH_ACCOUNT, the enclosing job's, or the default.
  std::string account{};
  /// The Slurm partition whose nodes to use. Empty means any that the user may.
  std::string partition{};
  /// How long a call is expected to take. Nodes that Slurm plans to use sooner come last.
  std::chrono::nanoseconds call_length = std::chrono::seconds(10);
  /// "process", "bubblewrap", "oci" or "apptainer". Empty leaves it to the site.
  std::string sandbox{};
  /// The node's files that a sandbox shows: "PATH" or "PATH:/TARGET", and ":ro" to forbid writing.
  std::vector<std::string> mounts{};
  /// A .sif that the nodes can read, in which to run a library.
  std::string container{};
  /// Pins an image's choice, or part of it, as in "simd=avx2".
  std::string variant{};
  /// What the nodes must have besides what an image needs, such as "avx2".
  std::vector<std::string> needs{};
  /// Other processes of yours may join it, with its `token()`.
  bool shared = false;
  /// The only nodes to use, and nodes never to use. Each entry is a name, or a list: "n[01-16],m".
  std::vector<std::string> nodes{};
  std::vector<std::string> exclude{};
  /// Puts the workers on as many nodes as there are with room, and not on as few.
  bool spread = false;
  /// A command for the node's shell, under which each worker runs: "valgrind --leak-check=full".
  std::string wrapper{};
  /// Each worker waits for a debugger once it has loaded the code, and says how to attach one.
  bool wait_for_debugger = false;
  /// A worker whose cores a job takes is reclaimed once it has been paused for so long. Unset is no
  /// limit, or for a shared lease 0.
  std::optional<std::chrono::nanoseconds> longest_pause{};
};

/// Later releases add members only at the end.
struct CallOptions {
  /// How long a call may take, from when its worker gets to it. 0 is no limit.
  std::chrono::nanoseconds timeout{};
  /// How often to run a call again that may have started, if its worker is lost or it times out.
  int retries = 0;
  /// The function is safe to run twice, as `retries` implies too. If the site takes the cores back,
  /// such a call may run again elsewhere; any other fails as `reclaimed` if its worker must end.
  bool repeatable = false;
};

/// Later releases add members only at the end.
struct MapOptions {
  /// If not, results come as they finish.
  bool in_order = true;
  // As in CallOptions. A function's own timeout and retries hold unless these are set.
  std::chrono::nanoseconds timeout{};
  int retries = 0;
  bool repeatable = true;
};

/// Later releases add members only at the end.
struct LoopOptions {
  /// Indices to a call. 0 cuts the loop into 1024 calls, on however many workers.
  std::size_t grain = 0;
  std::chrono::nanoseconds timeout{};
  int retries = 0;
  bool repeatable = true;
};

template <class Signature>
class TypedFunction;
class Memory;
struct MemoryOptions;

/// Memory that workers reach without a copy. It is 64-byte aligned and not initialised, converts to
/// a span of bytes, and outlives its lease as ordinary memory.
class FALLOW_API Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : owner_(std::move(other.owner_)), bytes_(std::exchange(other.bytes_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  [[nodiscard]] std::byte* data() const noexcept { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  [[nodiscard]] bool empty() const noexcept { return bytes_.empty(); }
  [[nodiscard]] std::byte* begin() const noexcept { return data(); }
  [[nodiscard]] std::byte* end() const noexcept { return data() + size(); }
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(data()), size()};
  }
  /// As many whole values as fit.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  [[nodiscard]] std::span<T> as() const noexcept {
    return {reinterpret_cast<T*>(data()), size() / sizeof(T)};
  }

 private:
  friend class detail::LeaseHandle;

  std::shared_ptr<void> owner_;
  std::span<std::byte> bytes_;
};

namespace detail {

/// What every kind of pending call shares.
class FALLOW_API CallHandle {
 public:
  CallHandle() = default;
  CallHandle(CallHandle&& other) noexcept
      : async_call_(std::exchange(other.async_call_, nullptr)) {}
  CallHandle& operator=(CallHandle&& other) noexcept;
  /// Cancels an unfinished call, and waits until it has ended.
  ~CallHandle();

  /// Whether `get` would return at once.
  [[nodiscard]] bool ready() const { return wait_for({}); }
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds limit) const;
  /// Returns once the call has ended. A function that is still running loses its worker, which is
  /// replaced. Another thread may be waiting in `get`.
  void cancel() const;

 protected:
  explicit CallHandle(AsyncCall* async_call) : async_call_(async_call) {}
  /// Waits, and throws the call's error.
  [[nodiscard]] AsyncCall& finish() const;

 private:
  friend struct CallAccess;

  AsyncCall* async_call_ = nullptr;
};

}  // namespace detail

/// A call that writes into the caller's memory.
class FALLOW_API Pending : public detail::CallHandle {
 public:
  Pending() = default;

  /// Waits, and returns the size of the reply.
  std::size_t get() const;

 private:
  friend class Function;
  friend struct detail::CallAccess;
  explicit Pending(detail::AsyncCall* async_call) : CallHandle(async_call) {}
};

/// A call whose reply may have any size.
class FALLOW_API PendingBuffer : public detail::CallHandle {
 public:
  PendingBuffer() = default;

  /// Waits, and hands over the reply. It can do so once.
  Buffer get();

 private:
  friend class Function;
  explicit PendingBuffer(detail::AsyncCall* async_call) : CallHandle(async_call) {}
};

/// Calls one function on whichever of a lease's workers is free. Any number of threads may use it.
/// `in` and `out` may be any memory, and are borrowed until the call ends.
class FALLOW_API Function {
 public:
  using Input = std::span<const std::byte>;
  using Output = std::span<std::byte>;

  /// Returns the size of the reply.
  std::size_t operator()(Input in, Output out) const;
  Buffer operator()(Input in) const;
  template <std::convertible_to<std::string_view> Text>
  Buffer operator()(const Text& text) const {
    return (*this)(std::as_bytes(std::span(std::string_view(text))));
  }

  /// Calls it on every worker of the lease at once, as the ranks of a group. Returns each rank's
  /// reply, or throws the one error that the others follow from.
  std::vector<Buffer> call_group(Input in = {}) const;
  template <std::convertible_to<std::string_view> Text>
  std::vector<Buffer> call_group(const Text& text) const {
    return call_group(std::as_bytes(std::span(std::string_view(text))));
  }

  /// Starts a call and returns, unless `max_queued` calls are waiting already.
  [[nodiscard]] Pending submit(Input in, Output out) const;
  [[nodiscard]] PendingBuffer submit(Input in) const;

  /// Starts a call only if a worker can take it at once.
  [[nodiscard]] std::optional<Pending> try_submit(Input in, Output out) const;

  /// Calls it on each of `inputs`, which are strings or other ranges of plain values, and gives a
  /// range of Outcome<Buffer>.
  template <std::ranges::input_range Range>
  [[nodiscard]] auto map(Range&& inputs, const MapOptions& options = {}) const;

  /// A temporary would be gone before the call ends: give it a name.
  template <class In = Input, class Out = Output>
    requires detail::OwningTemporary<In> || detail::OwningTemporary<Out>
  Pending submit(In&& in, Out&& out) const = delete;
  template <detail::OwningTemporary In>
  PendingBuffer submit(In&& in) const = delete;
  template <class In = Input, class Out = Output>
    requires detail::OwningTemporary<In> || detail::OwningTemporary<Out>
  std::optional<Pending> try_submit(In&& in, Out&& out) const = delete;

 private:
  friend struct detail::CallAccess;
  friend struct detail::LeaseAccess;
  Function(std::shared_ptr<detail::LeaseHandle> lease, std::uint16_t number,
           const CallOptions& options)
      : lease_(std::move(lease)), number_(number), options_(options) {}

  std::shared_ptr<detail::LeaseHandle> lease_;
  std::uint16_t number_;
  CallOptions options_;
};

/// Later releases add members only at the end.
struct WorkerInfo {
  std::string node{};
  int pid = 0;
  std::vector<int> cpus{};
  std::string transport{};
  /// Its IP address, which the network transports use.
  std::string address{};
  /// The better transports that could not be used, each as "NAME: why".
  std::vector<std::string> passed_over{};
  std::string sandbox{};
  /// What it runs of an image, as in "openmp=on,simd=avx2".
  std::string variant{};
  /// Why it is paused; empty while it runs.
  std::string paused{};
};

/// The right to some workers. Any number of threads may use it.
class FALLOW_API Lease {
 public:
  Lease(Lease&& other) noexcept = default;
  Lease& operator=(Lease&& other) noexcept;
  ~Lease();

  [[nodiscard]] Function function(std::string_view name, const CallOptions& options = {}) const;
  /// As in `function<double(int, std::string)>("name")`.
  template <class Signature>
  [[nodiscard]] TypedFunction<Signature> function(std::string_view name,
                                                  const CallOptions& options = {}) const {
    return TypedFunction<Signature>(function(name, options));
  }
  [[nodiscard]] Buffer buffer(std::size_t size) const;
  /// Lets the lease's functions read and write it, for as long as both last. A lease has one at a
  /// time.
  void attach(const Memory& memory) const;

  // These run a lambda, or a function, of this program, on a lease that has no `code`.

  /// Gives a Future of `task(arguments...)`.
  template <class Task, class... Arguments>
    requires(!std::same_as<Task, CallOptions>)
  [[nodiscard]] auto submit(const Task& task, Arguments&&... arguments) const;
  template <class Task, class... Arguments>
  [[nodiscard]] auto submit(const CallOptions& options, const Task& task,
                            Arguments&&... arguments) const;
  /// Gives an optional Future, which is empty unless a worker can take the call at once.
  template <class Task, class... Arguments>
  [[nodiscard]] auto try_submit(const Task& task, Arguments&&... arguments) const;
  /// Waits for the result.
  template <class Task, class... Arguments>
    requires(!std::same_as<Task, CallOptions>)
  auto call(const Task& task, const Arguments&... arguments) const;
  template <class Task, class... Arguments>
  auto call(const CallOptions& options, const Task& task, const Arguments&... arguments) const;
  /// Runs it on every worker at once, as the ranks of a Group, and gives a vector of their results.
  template <class Task, class... Arguments>
    requires(!std::same_as<Task, CallOptions>)
  auto call_group(const Task& task, const Arguments&... arguments) const;
  template <class Task, class... Arguments>
  auto call_group(const CallOptions& options, const Task& task,
                  const Arguments&... arguments) const;
  /// Gives a range with an Outcome of `task(input)` for each of `inputs`.
  template <std::ranges::input_range Range, class Task>
  [[nodiscard]] auto map(Range&& inputs, const Task& task, const MapOptions& options = {}) const;
  /// Folds `body(i, arguments...)` for each i from `first` to before `last` into `initial`, in
  /// order, with `reduce`, which must be associative: it joins two partial results too.
  template <std::integral First, std::integral Last, class Body, class Value, class Reduce,
            class... Arguments>
  [[nodiscard]] Value parallel_for(First first, Last last, const Body& body, Value initial,
                                   const Reduce& reduce, const Arguments&... arguments) const;
  template <std::integral First, std::integral Last, class Body, class Value, class Reduce,
            class... Arguments>
  [[nodiscard]] Value parallel_for(const LoopOptions& options, First first, Last last,
                                   const Body& body, Value initial, const Reduce& reduce,
                                   const Arguments&... arguments) const;

  /// Gives a Ref of a copy of `value`, which goes once to each node whose tasks use it.
  template <class T>
  [[nodiscard]] auto put(const T& value) const;
  /// As `task(lambda, arguments...)`, with CallOptions first or else repeatable. Gives a Ref of the
  /// result, which stays on its node. It starts once the Refs among the arguments have their
  /// values.
  template <class... Arguments>
  auto task(const Arguments&... arguments) const;  // NOLINT(modernize-use-nodiscard)
  template <class Task, class... Arguments>
  auto task(const CallOptions& options, const Task& task,  // NOLINT(modernize-use-nodiscard)
            const Arguments&... arguments) const;
  /// Gives an Actor of `T(arguments...)`, which stays on one worker.
  template <class T, class... Arguments>
  [[nodiscard]] auto actor(const Arguments&... arguments) const;

  /// What `fallow leases` calls it.
  [[nodiscard]] std::string id() const;
  /// The workers that can take calls now.
  [[nodiscard]] std::vector<WorkerInfo> workers() const;
  /// How many of them have no call from this process. It does not block.
  [[nodiscard]] int ready_workers() const;
  /// One line of text that lets your other processes join a `shared` lease. Keep it secret.
  [[nodiscard]] std::string token() const;

  /// Until the time limit. 0 once the lease has ended.
  [[nodiscard]] std::chrono::nanoseconds time_left() const;
  /// Moves the time limit back by `more`. Throws if the site does not allow it.
  void extend(std::chrono::nanoseconds more) const;

  /// Gives the cores back, as the destructor does; a guest only leaves. Unfinished calls, and later
  /// ones, fail.
  void release() noexcept;

 private:
  friend class Client;
  friend struct detail::LeaseAccess;
  explicit Lease(std::shared_ptr<detail::LeaseHandle> state) : state_(std::move(state)) {}

  std::shared_ptr<detail::LeaseHandle> state_;
};

/// A way to the cluster that FALLOW_MANAGER or a config file names; with neither, to a private
/// cluster on this machine. Any number of threads may use it.
class FALLOW_API Client {
 public:
  Client();

  [[nodiscard]] Lease lease(const LeaseOptions& options) const;
  [[nodiscard]] Memory lease_memory(const MemoryOptions& options) const;
  /// Becomes a guest of a shared lease. Returns once it can call the workers that the lease has.
  [[nodiscard]] Lease join(std::string_view token) const;

 private:
  friend struct detail::LeaseAccess;
  explicit Client(std::shared_ptr<detail::Connection> connection)
      : connection_(std::move(connection)) {}

  std::shared_ptr<detail::Connection> connection_;
};

/// Call it first thing in `main`, in a program that submits lambdas. In a worker it never returns.
FALLOW_API void serve_if_worker();

}  // namespace fallow
