#pragma once

#include <fallow/function.h>

#include <fallow/detail/borrowed_span.hpp>
#include <fallow/lease.hpp>
#include <functional>
#include <typeinfo>

/// What the templates and the bindings for other languages need of the library. No program should
/// use it: it changes from one release to the next.
namespace fallow::detail {

using Entry = int (*)(fallow_call*);

/// An input or a reply up to this size needs no memory of its own.
inline constexpr std::size_t kSmallBytes = 192;

/// A call's input.
struct CallInput {
  std::span<const std::byte> bytes{};
  /// The call keeps it. If `bytes` are neither in it nor borrowed, the call copies them.
  Buffer holder{};
  bool is_borrowed = false;
  std::vector<BorrowedSpan> borrowed_spans{};
  /// Borrowed. Without it, the reply may have any size.
  std::optional<std::span<std::byte>> output{};
};

/// What workers inherit from their caller.
struct FALLOW_API Inheritance {
  std::vector<std::string> environment{};
  std::string directory{};
  unsigned umask = 0;
  std::vector<std::pair<int, std::uint64_t>> limits{};  ///< Soft ones, by their RLIMIT_ numbers.

  static Inheritance current();
};

/// What a binding adds to a lease's options.
struct Binding {
  /// Joins this lease, and ignores the options.
  std::string token{};
  /// A program of the nodes that the workers become. It must call `ProgramAccess::serve`.
  std::vector<std::string> command{};
  std::string function{};  ///< The name of its one function.
  /// The lease is extended while it has calls.
  bool renews = false;
  /// Runs often while the lease is awaited. What it throws ends the wait.
  std::function<void()> meanwhile{};
  /// The caller tells of slower transports itself.
  bool knows_of_fall_backs = false;
  /// In place of the current one.
  std::optional<Inheritance> inheritance{};
  /// Takes the workers' standard output, on a thread of the lease's, and must not throw. A call
  /// ends only after that. `worker` is another for each process.
  std::function<void(std::uint64_t worker, std::string_view bytes)> on_stdout{};
  /// A worker is replaced after so many. 0 is never.
  std::uint64_t calls_per_worker = 0;
  /// Finds in a call's input the name of the user's function, for an error. Empty if it cannot. It
  /// runs on any thread, perhaps under the library's locks.
  std::function<std::string(std::uint16_t function, std::span<const std::byte> input)> name_call{};
  /// A library's path or an image's reference, to read in place of `code`.
  std::string code_copy{};
};

/// When a lease first got as far as each step.
struct Milestones {
  std::chrono::steady_clock::time_point asked, granted, admitted, loaded, connected;
};

/// The calls of a group call, which have all ended.
struct FALLOW_API GroupReplies {
  std::vector<Pending> ranks{};
  /// The rank that left the group, if one did. Only its reply is then to be had.
  std::optional<std::size_t> quitter{};

  /// Throws if one did.
  std::vector<Pending> all() &&;
};

/// Makes leases and functions, and reads what they keep private.
struct FALLOW_API LeaseAccess {
  static Client client(std::shared_ptr<Connection> connection);
  static Lease lease(const Client& client, const LeaseOptions& options, const Binding& binding);
  static Memory lease_memory(const Client& client, const MemoryOptions& options,
                             const Binding& binding);
  static Function function(const Lease& lease, std::uint16_t number, const CallOptions& options);
  static Function with(const Function& function, const MapOptions& options);
  static Buffer buffer(const Function& function, std::size_t size);
  static const std::shared_ptr<LeaseHandle>& state(const Lease& lease);
  static const std::shared_ptr<LeaseHandle>& state(const Function& function) {
    return function.lease_;
  }
  static std::uint16_t number(const Function& function) { return function.number_; }
  static const CallOptions& options(const Function& function) { return function.options_; }
  static Milestones milestones(const Lease& lease);
  /// Returns once what has arrived of the workers' output is written.
  static void flush_output(const Function& function);
  static Function task(const Lease& lease, std::size_t registered, const CallOptions& options);
};

/// For a program that is its own workers' code.
struct FALLOW_API ProgramAccess {
  /// Before `main`. Returns a number for `LeaseAccess::task`.
  static std::size_t register_task(const std::type_info& name, Entry entry);
  /// A function's address in a form that holds in a worker, and back.
  static std::uint64_t locate(const void* function);
  static void* resolve(std::uint64_t location);
  /// Throws if `word`, which a lambda has captured, is an address in this process.
  static void check_capture(std::uintptr_t word);
  [[noreturn]] static void serve(Entry function, Entry init);
};

/// Starts calls, and reads what they keep private.
struct FALLOW_API CallAccess {
  enum class Start { or_wait, or_give_up };
  /// Null if it gave up. The caller must hand the call to a CallHandle.
  static AsyncCall* start(const Function& function, CallInput& call_input,
                          Start how = Start::or_wait);
  /// Waits. `meanwhile` is as in a Binding.
  static GroupReplies call_group(const Function& function, const CallInput& call_input,
                                 const std::function<void()>& meanwhile = {});
  static Pending pending(AsyncCall* async_call) { return Pending(async_call); }
  /// Waits, and throws the call's error.
  static std::span<const std::byte> reply(const CallHandle& call);
  static Buffer take_reply(const CallHandle& call);
  static bool has_failed(const CallHandle& call);
  /// Unlike `ready`, it only looks.
  static bool has_ended(const CallHandle& call);
  static bool has_a_worker(const CallHandle& call);
  /// Cancels a call only if no worker has it.
  static bool withdraw(const CallHandle& call);
  static AsyncCall* async_call(const CallHandle& call) { return call.async_call_; }
  /// The place of one that has ended, or nothing at the limit. Null ones do not count.
  static std::optional<std::size_t> wait_any(std::span<AsyncCall* const> async_calls,
                                             std::chrono::nanoseconds limit);
};

/// Tells which of many calls of one lease have ended. Any thread may watch, and one may collect.
class FALLOW_API CompletionWatch {
 public:
  explicit CompletionWatch(const Lease& lease);

  /// A call can be watched once.
  void add(const CallHandle& call, std::uint64_t tag) const;
  /// Waits until there is a tag, or for `limit`.
  [[nodiscard]] std::vector<std::uint64_t> collect(std::chrono::nanoseconds limit) const;
  /// Adds a tag that stands for no call.
  void ring(std::uint64_t tag) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// The calls of one map that have started and have not been handed over. Short ones go in batches.
class FALLOW_API MapWindow {
 public:
  struct Completed {
    AsyncCall* async_call = nullptr;
    std::size_t index = 0;
  };

  /// One that `is_eager` is given all of its inputs at once, whatever the room.
  MapWindow(const Function& function, bool in_order, bool is_eager = false);
  MapWindow(MapWindow&& other) noexcept;
  /// Cancels them.
  ~MapWindow();

  [[nodiscard]] bool has_room() const;
  [[nodiscard]] bool empty() const;
  /// How many have ended, and have not been handed over.
  [[nodiscard]] std::size_t count_ended();
  void add(AsyncCall* async_call);
  /// Starts a call, perhaps only with later ones. Returns whether there is room for another. Calls
  /// whose first `prefix` bytes are the same, with the remote spans among them, send those once.
  bool add(CallInput& call_input, std::size_t prefix = 0);
  /// Starts all that have been added. `next` does so too.
  void flush();
  /// Waits for the next call to hand over. It has no call if there may be room instead, or at the
  /// limit. Throws if the lease can run nothing more.
  Completed next(std::chrono::nanoseconds limit = std::chrono::nanoseconds::max());
  /// A quicker `next`, for the call after the last one, if that came in the same batch and has
  /// succeeded. The reply lasts until `next`.
  std::optional<std::span<const std::byte>> next_reply();
  /// The same, into a handle that `next` has filled. Returns false if `next` is needed.
  bool next_into(const CallHandle& call);

  // Any thread may call these.

  [[nodiscard]] bool has_calls_out() const;
  /// Cancels the calls that no worker has.
  void withdraw();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace fallow::detail
