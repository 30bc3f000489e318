#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"
#include "common/base/users.hpp"
#include "common/net/port_range.hpp"
#include "common/net/rdma_settings.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/frame.hpp"
#include "common/wire/sandbox.hpp"

/// What an executor and its workers say to each other on the control descriptor.
namespace fallow::wire {

inline constexpr int kControlFd = 3;
/// Leaves room for the rest of a report in a message that is sent inline.
inline constexpr std::size_t kLongestProblem = 8192;

/// With `program`, the code is a Program (see program.hpp). With `store` there is no code, and the
/// worker serves leased memory. With `wasm`, the image has a module.
enum class Abi : std::uint8_t { fallow, rfaas, program, store, wasm };

/// A lease's own /tmp, /var/tmp, /dev/shm and IPC namespace on a node.
struct PrivateFolders {
  // The mounts in its home.
  static constexpr const char* kSharedMemory = "shm";
  static constexpr const char* kIpc = "ipc";

  std::string home{};  ///< Where they are kept. Empty if the worker has the node's.
  Bytes shared_memory = 0;
  std::vector<std::string> named{};  ///< Paths that must still lead to the node's files.
  std::string directory{};           ///< The caller's.

  void fields(auto& visit) { visit(home, shared_memory, named, directory); }
};

/// Whom a worker of a root executor runs as.
struct User {
  UserId uid = 0;
  std::uint32_t gid = 0;
  std::string scratch;  ///< A folder to make for the user. Empty if the worker stays who it is.
  PrivateFolders private_folders{};

  void fields(auto& visit) { visit(uid, gid, scratch, private_folders); }
};

struct Limit {
  int resource = 0;  ///< As setrlimit numbers them.
  std::uint64_t soft = 0;

  void fields(auto& visit) { visit(resource, soft); }
};

/// Turns a spare into a lease's worker.
struct ProcessConfig {
  std::vector<int> cpus;
  std::vector<std::string> environment;
  std::string directory;
  std::uint32_t umask = 022;
  /// The environment changes what the dynamic loader does, which it reads only at start.
  bool fresh_start = false;
  User user{};
  std::uint64_t data_limit = 0;  ///< For where no cgroup limits the memory. 0 is none.
  /// An upgrade may replace the worker's program under a running executor.
  std::uint32_t version = kVersion;
  std::string
      cache{};  ///< A folder to make for the user, as the scratch folder is, unless it exists.
  std::vector<Limit> limits{};

  void fields(auto& visit) {
    visit(version, cpus, environment, directory, umask, fresh_start, user, data_limit, cache,
          limits);
  }
};

/// Follows the ProcessConfig. It comes with the code, unless that is in an image, then a
/// WorkerPage, and with `has_stdout` a pipe.
struct Load {
  std::string code_path;  ///< Where the client found the code. The node may not have it.
  Abi abi = Abi::fallow;
  std::vector<std::string> functions;  ///< A call names its function by position here.
  std::string init;
  Duration hot_for{};
  std::string secret;
  bool is_shared = false;  ///< Guests may open channels too, once the lease's owner has.
  Bytes stored = 0;        ///< What a store serves.
  Bytes headroom = 0;      ///< What it may use for itself and its links.
  Bytes memory = 0;        ///< The worker's.
  std::vector<Mount>
      folders{};            ///< What a module is granted. Each source is as the worker sees it.
  bool has_stdout = false;  ///< Standard output has a pipe of its own.
  std::uint64_t most_calls = 0;  ///< 0 is any number.
  std::string wrapper{};         ///< Unless the code is a program, a Wrap has applied it already.
  bool waits_for_debugger = false;

  void fields(auto& visit) {
    visit(code_path, abi, functions, init, hot_for, secret, is_shared, stored, headroom, memory,
          folders, has_stdout, most_calls, wrapper, waits_for_debugger);
  }
};

/// Asks the worker to listen on a new endpoint. It replaces any earlier one that the client has not
/// used. For a guest it comes with the WorkerPage that counts that guest's calls; and for the
/// owner, the first time, with the signaling socket (see signaling.hpp) and a pipe on which a byte
/// means SIGTERM.
struct Listen {
  std::string transport;
  std::string address;
  PortRange ports{};
  std::uint32_t guest = 0;  ///< 0 is the owner.
  RdmaSettings rdma{};

  void fields(auto& visit) { visit(transport, address, ports, guest, rdma); }
};

/// How long a wrapper has to write its results, once its worker has been told to end.
inline constexpr Duration kWrapperEndsWithin = 10s;

/// Comes before the Load, and has the worker start again under a shell command.
struct Wrap {
  std::string command;

  void fields(auto& visit) { visit(command); }
};

using Order = std::variant<ProcessConfig, Load, Listen, Enter, Wrap>;

struct LoadFailed {
  ErrorCode code = ErrorCode::bad_code;
  std::string message;

  void fields(auto& visit) { visit(code, message); }
};

/// Answers a Listen with an endpoint that only the transport understands, or why there is none.
struct Listening {
  std::string transport;
  std::string endpoint;
  std::string problem;
  std::int32_t pid = 0;  ///< In a sandbox, the launcher's child is not the worker.
  std::uint32_t guest = 0;
  bool lacks_directory = false;

  void fields(auto& visit) { visit(transport, endpoint, problem, pid, guest, lacks_directory); }
};

/// In a shared lease: a client has come in, and the worker can listen for the next.
struct ClientConnected {
  std::uint32_t guest = 0;

  void fields(auto& visit) { visit(guest); }
};

/// A guest has stopped answering in the middle of its call, and others were waiting.
struct Abandoned {
  std::uint32_t guest = 0;

  void fields(auto& visit) { visit(guest); }
};

using Report = std::variant<LoadFailed, Listening, ClientConnected, Abandoned>;

}  // namespace fallow::wire
