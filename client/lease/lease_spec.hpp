#pragma once

#include <fallow/detail/core.hpp>
#include <fallow/memory.hpp>

#include "client/code/code_file.hpp"
#include "client/code/own_program.hpp"
#include "client/code/sandbox_spec.hpp"
#include "client/lease/token.hpp"
#include "common/base/process.hpp"
#include "common/net/address.hpp"
#include "common/transport/devices.hpp"
#include "common/wire/signaling.hpp"

namespace fallow::client {

/// A lease's options, checked, with all that the caller's surroundings add to them. It is fixed at
/// the start, so a worker that joins late gets what the first one got.
struct LeaseSpec {
  explicit LeaseSpec(LeaseOptions given, const detail::Binding& binding = {});
  /// Each part is a worker.
  explicit LeaseSpec(const MemoryOptions& given);
  struct AsGuest {};
  LeaseSpec(AsGuest /*tag*/, const Token& token);

  [[nodiscard]] Token token() const;
  [[nodiscard]] bool is_memory() const { return layout.has_value(); }

  LeaseOptions options;
  unsigned workers;
  unsigned min_workers;
  std::vector<std::string> transports;  ///< Best first.
  Duration hot_for{};
  CodeFile code;
  SandboxSpec sandbox;
  std::string digest;
  std::string id;
  std::string secret;
  detail::Inheritance inheritance;
  decltype(detail::Binding::on_stdout) on_stdout{};
  std::uint64_t calls_per_worker = 0;
  bool is_guest = false;
  std::optional<wire::Layout> layout{};  ///< Set for a memory lease.
  /// The code is the caller's own program, and the functions are its lambdas.
  bool runs_lambdas = false;
  bool reports_fall_backs = true;
  decltype(detail::Binding::name_call) name_call{};
  // Of the client.
  std::function<bool(std::uintptr_t)> has_memory_at = OwnProgram::is_mapped;
  std::string host = host_identity();
  std::set<std::string> native_transports = transport::native_transports();
  Duration heartbeat_timeout = 30s;
};

}  // namespace fallow::client
