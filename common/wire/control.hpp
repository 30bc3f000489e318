#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

/// What an executor and its workers say to each other on the control descriptor.
namespace fallow::wire {

inline constexpr int kControlFd = 3;

enum class Abi : std::uint8_t { fallow, rfaas };

/// Turns a spare into a lease's worker.
struct Role {
  std::vector<int> cpus;
  std::vector<std::string> environment;
  std::string directory;
  std::uint32_t umask = 022;
  /// The environment changes what the dynamic loader does, which it reads only at start.
  bool fresh_start = false;

  void fields(auto& visit) { visit(cpus, environment, directory, umask, fresh_start); }
};

/// Follows the Role. It comes with two descriptors: the code and a WorkerPage.
struct Load {
  std::string code_path;  ///< Where the client found the code. The node may not have it.
  Abi abi = Abi::fallow;
  std::vector<std::string> functions;  ///< A call names its function by position here.
  std::string init;
  Duration hot_for{};
  std::string secret;

  void fields(auto& visit) { visit(code_path, abi, functions, init, hot_for, secret); }
};

/// Asks for a way in. It replaces any earlier one that the client has not used.
struct Listen {
  std::string transport;
  std::string address;

  void fields(auto& visit) { visit(transport, address); }
};

using Order = std::variant<Role, Load, Listen>;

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

  void fields(auto& visit) { visit(transport, endpoint, problem); }
};

using Report = std::variant<LoadFailed, Listening>;

/// A page that the worker writes and the executor reads, even after the worker's death.
struct WorkerPage {
  /// Stored before each call, so an exit report proves which calls never started.
  std::atomic<std::uint64_t> calls_started;
};

}  // namespace fallow::wire
