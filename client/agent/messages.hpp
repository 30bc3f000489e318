#pragma once

#include <fallow/detail/core.hpp>

#include "common/base/process.hpp"
#include "common/wire/state.hpp"

/// What programs say to the user's agent. Each request names its `Answer`. docs/agent.md has the
/// rules. The journal stores those that say so, which change only with its version.
namespace fallow::agent {

inline constexpr std::uint32_t kProtocol = 1;

struct Done {
  void fields(auto& /*visit*/) {}
};

/// Every release understands it.
struct Stop {
  using Answer = Done;
  void fields(auto& /*visit*/) {}
};

struct AgentStatus {
  std::string host{};
  std::int32_t pid = 0;
  std::string version{};
  std::uint64_t batches = 0;  ///< That have not ended.
  std::uint64_t warm_workers = 0;

  void fields(auto& visit) { visit(host, pid, version, batches, warm_workers); }
};

struct GetStatus {
  using Answer = AgentStatus;
  void fields(auto& /*visit*/) {}
};

/// Stored.
struct Surroundings : detail::Inheritance {
  void fields(auto& visit) { visit(environment, directory, umask, limits); }
};

/// The variables that choose a cluster.
struct Cluster {
  static Cluster in(const Environment& environment);
  FALLOW_API static Cluster here();
  void put_into(Environment& environment) const;
  [[nodiscard]] std::string manager() const { return value_of(variables, "FALLOW_MANAGER"); }
  /// Whether it is one of `fallow local`, which never comes back.
  [[nodiscard]] bool is_passing() const { return manager().starts_with("unix-abstract:"); }

  Environment variables{};

  void fields(auto& visit) { visit(variables); }
};

// Batches.

/// Stored.
struct BatchSpec {
  std::vector<std::string> arguments{};  ///< Of the `fallow` command that runs it.
  Surroundings surroundings{};
  std::uint64_t cpus = 0;  ///< How many its submitter had.

  void fields(auto& visit) { visit(arguments, surroundings, cpus); }
};

/// Stored. Of `fallow run`, of `fallow map`, and of StoredCalls.
enum class BatchKind : std::uint8_t { tools, files, python };

/// Stored. What a reader must know of a batch.
struct BatchInfo {
  std::string folder{};  ///< The name of its Draft.
  std::string label{};
  std::uint64_t count = 0;
  std::string output_folder{};  ///< Where N.out and N.err are, if not in `folder`.
  bool tags = false;
  bool in_order = false;
  BatchKind kind = BatchKind::tools;

  void fields(auto& visit) { visit(folder, label, count, output_folder, tags, in_order, kind); }
};

struct Submit {
  using Answer = std::string;  ///< Its name.
  std::string name{};
  BatchInfo info{};
  BatchSpec spec{};

  void fields(auto& visit) { visit(name, info, spec); }
};

/// The journal stores `queued` for all that have not ended.
enum class BatchState : std::uint8_t { queued, waiting, running, paused, done, failed, cancelled };
FALLOW_API const char* name_of(BatchState state);

struct Activity {
  std::uint64_t workers = 0;
  std::uint64_t paused_workers = 0;
  std::vector<std::uint64_t> printing{};  ///< The running items that have files.
  std::string obstacle{};

  void fields(auto& visit) { visit(workers, paused_workers, printing, obstacle); }
};

struct BatchStatus {
  std::string name{};
  BatchInfo info{};
  BatchState state = BatchState::queued;
  std::uint64_t done = 0;
  std::uint64_t failed = 0;
  int exit_status = 0;
  std::int64_t submitted_ms = 0;
  std::int64_t ended_ms = 0;
  std::uint64_t log_start = 0;  ///< The size of its standard error at its last retry.
  Activity activity{};

  [[nodiscard]] bool has_ended() const { return state >= BatchState::done; }
  void fields(auto& visit) {
    visit(name, info, state, done, failed, exit_status, submitted_ms, ended_ms, log_start,
          activity);
  }
};

struct ListBatches {
  using Answer = std::vector<BatchStatus>;
  void fields(auto& /*visit*/) {}
};

/// It waits a moment, unless the batch has ended or so many of its items have.
struct GetBatch {
  using Answer = BatchStatus;
  std::string name{};
  std::uint64_t until_finished = 0;
  Cluster cluster{};  ///< For a batch whose own has passed.

  void fields(auto& visit) { visit(name, until_finished, cluster); }
};

struct ChangeBatch {
  using Answer = Done;
  enum class Action : std::uint8_t { cancel, retry, remove };
  std::string name{};
  Action action = Action::cancel;
  Cluster cluster{};

  void fields(auto& visit) { visit(name, action, cluster); }
};

/// Stored. `skipped` is done by an earlier run into the same folder.
enum class ItemState : std::uint8_t { left, started, done, failed, skipped };
/// Stored.
enum class Part : std::uint8_t { out = 1, errors = 2, result = 4 };

struct Item {
  std::uint64_t index = 0;
  std::uint64_t number = 0;  ///< The user's name for it, which ascends with the index.
  ItemState state = ItemState::left;
  std::string tag{};
  std::string failure{};
  std::string out{};  ///< Or if that is in the user's folder, its `stamp_of`.
  std::string errors{};
  std::string result{};
  std::uint8_t in_files = 0;   ///< The Parts that are not here.
  std::uint64_t sequence = 0;  ///< It ascends as they finish.

  [[nodiscard]] bool is_in_file(Part part) const {
    return (in_files & static_cast<std::uint8_t>(part)) != 0;
  }
  void put_in_file(Part part) { in_files |= static_cast<std::uint8_t>(part); }
  void fields(auto& visit) {
    visit(index, number, state, tag, failure, out, errors, result, in_files, sequence);
  }
};

/// Some of the finished items, from a number or a sequence on.
struct ReadItems {
  using Answer = std::vector<Item>;
  std::string name{};
  std::uint64_t from = 0;
  bool by_sequence = false;
  std::uint32_t most = 4096;

  void fields(auto& visit) { visit(name, from, by_sequence, most); }
};

// Between a batch's runner and the agent, on their own socket. The agent sends an Assignment, and
// answers each Record.

struct Assignment {
  std::string folder{};  ///< Its path.
  BatchSpec spec{};
  std::string states{};  ///< An ItemState for each index; empty until it has begun.
  std::string last_lease{};
  bool is_retry = false;
  std::string owner_file{};  ///< It goes when the agent is replaced.

  void fields(auto& visit) { visit(folder, spec, states, last_lease, is_retry, owner_file); }
};

struct Record {
  using Answer = Done;
  bool begins = false;
  std::string lease{};
  std::vector<Item> items{};
  Activity activity{};

  [[nodiscard]] bool has_changes() const { return begins || !lease.empty() || !items.empty(); }
  void fields(auto& visit) { visit(begins, lease, items, activity); }
};

/// Of the item's use of state.
inline std::string history_of(std::string_view folder, std::uint64_t item) {
  return fmt::format("{}/{}", folder, item);
}

inline constexpr const char* kRunnerVariable = "FALLOW_RUNNER_SOCKET";
/// A runner's exit status if its last Record has an obstacle that may pass.
inline constexpr int kTryLater = 75;
/// The same for one that may well come again after some work, and so is tried only a few times.
inline constexpr int kTryAgain = 74;

// Named functions.

/// Stored. All that it takes to lease workers and to call them.
struct LeaseSetup {
  LeaseOptions lease{};
  std::vector<std::string> command{};  ///< Of a Python worker.
  CallOptions call{};

  void fields(auto& visit) {
    visit(lease.code, lease.workers, lease.cores_per_worker, lease.memory, lease.time_limit,
          lease.wait, lease.init, lease.abi, lease.transport, lease.polling, lease.hot_for,
          lease.environment, lease.start_timeout, lease.account, lease.partition, lease.call_length,
          lease.sandbox, lease.mounts, lease.container, lease.variant, lease.needs, lease.nodes,
          lease.exclude, lease.spread, lease.wrapper, lease.longest_pause, command, call.timeout,
          call.retries, call.repeatable);
  }
};

/// Stored.
struct Deployment {
  std::string folder{};  ///< The name of its Draft.
  std::string label{};
  std::string digest{};
  std::string function{};  ///< Empty for Python, whose folder has StoredCalls.
  LeaseSetup setup{};
  Surroundings surroundings{};
  Duration keep_warm = 1min;

  void fields(auto& visit) {
    visit(folder, label, digest, function, setup, surroundings, keep_warm);
  }
};

struct Deploy {
  using Answer = Done;
  std::string name{};
  std::optional<Deployment> deployment{};  ///< Nothing removes it.

  void fields(auto& visit) { visit(name, deployment); }
};

struct FunctionStatus {
  std::string name{};
  std::string folder{};
  std::string label{};
  std::string digest{};
  std::int64_t deployed_ms = 0;
  std::uint64_t workers = 0;
  std::uint64_t most_workers = 0;
  std::uint64_t calls = 0;  ///< Since the agent started.

  void fields(auto& visit) {
    visit(name, folder, label, digest, deployed_ms, workers, most_workers, calls);
  }
};

struct ListFunctions {
  using Answer = std::vector<FunctionStatus>;
  void fields(auto& /*visit*/) {}
};

/// Of an input or a reply. Python sends `pickle` to its own functions and `native` to others; if it
/// has guessed wrong, the reply is `other`.
enum class Format : char {
  bytes = 'b',
  text = 't',
  json = 'j',
  pickle = 'p',
  native = 'n',
  other = 'o',
  failure = 'e'
};

struct Payload {
  Format format = Format::bytes;
  std::string bytes{};
  std::string folder{};  ///< Of the Python function that has replied.

  void fields(auto& visit) { visit(format, bytes, folder); }
};

struct Invoke {
  using Answer = Payload;
  std::string name{};
  Payload input{};
  Cluster cluster{};

  void fields(auto& visit) { visit(name, input, cluster); }
};

/// The endpoint lasts as long as the connection.
struct Serve {
  using Answer = std::uint16_t;  ///< Its port.
  std::string address{};
  std::uint16_t port = 0;
  std::string token{};
  Bytes most_bytes = 16 * kMiB;
  int most_per_second = 100'000;
  Cluster cluster{};

  void fields(auto& visit) { visit(address, port, token, most_bytes, most_per_second, cluster); }
};

// State.

struct UseState {
  using Answer = wire::StateReply;
  wire::StateOperation operation{};
  /// A call's, or else one of which only the last write is kept, so that it can be sent again.
  std::string history{};
  std::uint64_t serial = 0;  ///< 0 for a call.
  std::string holder{};
  std::uint64_t ticket = 0;            ///< Of one wait for a lock.
  std::vector<std::int64_t> fences{};  ///< Of the locks without which it must not write.
  std::vector<std::string> forgotten{};

  void fields(auto& visit) { visit(operation, history, serial, holder, ticket, fences, forgotten); }
};

/// The holder's locks last for as long as these keep coming on one connection.
struct Hold {
  using Answer = Done;
  std::string holder{};
  std::vector<std::int64_t> released{};  ///< The fences of locks whose release has failed.

  void fields(auto& visit) { visit(holder, released); }
};

using Request = std::variant<Stop, GetStatus, Submit, ListBatches, GetBatch, ChangeBatch, ReadItems,
                             Deploy, ListFunctions, Invoke, Serve, UseState, Hold>;

template <class Answer>
std::string encode_answer(const Answer& answer) {
  wire::Encoder out;
  out(ErrorCode(), answer);
  return out.take();
}

inline std::string encode_failure(const Error& error) {
  wire::Encoder out;
  out(error.code(), std::string(error.what()));
  return out.take();
}

template <class Answer>
Answer decode_answer(std::string_view bytes) {
  if (const auto code = wire::decode<ErrorCode>(bytes); code != ErrorCode())
    throw Error(code, wire::decode<std::string>(bytes.substr(sizeof code)));
  return wire::decode<Answer>(bytes.substr(sizeof(ErrorCode)));
}

}  // namespace fallow::agent
