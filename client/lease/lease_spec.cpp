#include "client/lease/lease_spec.hpp"

#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "client/agent/submission.hpp"
#include "common/base/digest.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/net/host_list.hpp"
#include "common/transport/registry.hpp"
#include "common/wire/limits.hpp"

namespace fallow::client {
namespace {

void check_range(const char* name, int value, int least, int most) {
  if (value >= least && value <= most) return;
  fail(ErrorCode::invalid_argument, "{} is {}, and must be from {} to {}", name, value, least,
       most);
}

void check_duration(const char* name, Duration& value) {
  if (value < 0s) fail(ErrorCode::invalid_argument, "{} must not be negative", name);
  value = std::min(value, kForever);
}

void check_size(const char* name, Bytes size, Bytes limit, const char* remedy) {
  if (size <= limit) return;
  fail(ErrorCode::limit_exceeded, "{} is {}, and the limit is {}. {}", name, format_bytes(size),
       format_bytes(limit), remedy);
}

LeaseOptions checked(LeaseOptions options) {
  check_range("workers", options.workers, 1, limits::kWorkers);
  check_range("min_workers", options.min_workers.value_or(0), 0, options.workers);
  check_range("cores_per_worker", options.cores_per_worker, 1, limits::kCoresPerNode);
  check_range("max_queued", options.max_queued, 1, std::numeric_limits<int>::max());
  if (options.memory != 0 && options.memory < limits::kLeastMemory) {
    fail(ErrorCode::invalid_argument,
         "memory is {}, and a worker needs at least {}. It is in bytes",
         format_bytes(options.memory), format_bytes(limits::kLeastMemory));
  }
  check_duration("time_limit", options.time_limit);
  check_duration("wait", options.wait);
  check_duration("hot_for", options.hot_for);
  check_duration("start_timeout", options.start_timeout);
  check_duration("call_length", options.call_length);
  if (options.longest_pause) check_duration("longest_pause", *options.longest_pause);
  if (options.account.empty()) options.account = agent::default_account();
  if (!options.account.empty()) check_name(options.account, "account");
  if (!options.partition.empty()) check_name(options.partition, "partition");
  options.nodes = read_hosts(options.nodes, "`nodes`");
  options.exclude = read_hosts(options.exclude, "`exclude`");
  for (const auto* names : {&options.nodes, &options.exclude}) {
    for (const std::string& name : *names) check_name(name, "a node's name");
  }
  options.wrapper = std::string(trim(options.wrapper));
  if (options.wrapper.find_first_of(std::string_view("\0\n", 2)) != std::string::npos)
    fail(ErrorCode::invalid_argument, "`wrapper` must be one line of a shell, as in 'valgrind -q'");
  check_size("wrapper", options.wrapper.size(), limits::kLine, "Put it in a script");
  if (options.wait_for_debugger) options.start_timeout = kForever;
  check_size("init", options.init.size(), limits::kInit, "Pass the data in a call, or in a file");
  return options;
}

wire::Layout layout_of(const MemoryOptions& memory) {
  if (memory.size == 0)
    fail(ErrorCode::invalid_argument, "size is 0. Give the memory's size, in bytes");
  check_range("parts", memory.parts, 1, limits::kParts);
  const auto parts = static_cast<Bytes>(memory.parts);
  check_size("each part", memory.size / parts, limits::kMemoryPerNode, "Ask for less");
  check_size("headroom", memory.headroom, limits::kMemoryPerNode, "Ask for less");
  if (memory.headroom < limits::kLeastHeadroom)
    fail(ErrorCode::invalid_argument,
         "headroom is {}, and a store needs at least {}. It is in bytes",
         format_bytes(memory.headroom), format_bytes(limits::kLeastHeadroom));
  return {memory.size, round_up((memory.size + parts - 1) / parts, 4 * kKiB)};
}

LeaseOptions options_of(const MemoryOptions& memory) {
  const auto [size, part] = layout_of(memory);
  return {.workers = static_cast<int>((size + part - 1) / part),
          .memory = round_up(part + limits::upkeep_of(part) + memory.headroom, kMiB),
          .time_limit = memory.time_limit,
          .wait = memory.wait,
          .transport = memory.transport,
          .account = memory.account,
          .partition = memory.partition,
          .call_length = memory.time_limit == 0s ? 1h : memory.time_limit,
          .nodes = memory.nodes,
          .exclude = memory.exclude};
}

detail::Inheritance with_variables(detail::Inheritance inheritance,
                                   const std::vector<std::string>& additions) {
  Environment& environment = inheritance.environment;
  for (const std::string& entry : additions) {
    const std::size_t name = variable_name(entry).size();
    if (name == 0 || name == entry.size() || entry.find('\0') != std::string::npos) {
      fail(ErrorCode::invalid_argument, "{} in `environment` is not NAME=value", quote(entry));
    }
    set_variable(environment, entry);
  }
  check_size("the environment", join(environment, " ").size() + 1, limits::kEnvironment,
             "Unset the largest variables");
  return inheritance;
}

CodeFile find_code(const LeaseOptions& options, const detail::Binding& binding) {
  if (!binding.command.empty()) return code_of_command(binding.command, binding.function);
  if (options.code.empty()) return OwnProgram::get().code();
  return CodeFile::read(options.code, options.abi, binding.code_copy);
}

/// umask(2) can only read by setting, which another thread might see.
unsigned read_umask() {
  std::ifstream status("/proc/self/status");
  unsigned mask = 022;
  for (std::string word; status >> word;) {
    if (word == "Umask:" && status >> std::oct >> mask) break;
  }
  return mask;
}

}  // namespace

LeaseSpec::LeaseSpec(LeaseOptions given, const detail::Binding& binding)
    : options(checked(std::move(given))),
      workers(static_cast<unsigned>(options.workers)),
      min_workers(static_cast<unsigned>(options.min_workers.value_or(options.workers))),
      transports(transport::expand_choice(options.transport)),
      code(find_code(options, binding)),
      sandbox(options, code),
      digest(code.identity()),
      id(random_hex(6)),
      secret(random_bytes(wire::kSecretBytes)),
      inheritance(with_variables(
          binding.inheritance ? *binding.inheritance : detail::Inheritance::current(),
          options.environment)),
      on_stdout(binding.on_stdout),
      calls_per_worker(binding.calls_per_worker),
      runs_lambdas(options.code.empty() && binding.command.empty()),
      reports_fall_backs(!binding.knows_of_fall_backs),
      name_call(runs_lambdas ? OwnProgram::name_call : binding.name_call) {
  if (options.polling == Polling::hot) hot_for = kForever;
  if (options.polling == Polling::adaptive) hot_for = options.hot_for;
  inheritance.directory = sandbox.inside(inheritance.directory);
}

LeaseSpec::LeaseSpec(const MemoryOptions& given)
    : options(checked(options_of(given))),
      workers(static_cast<unsigned>(options.workers)),
      min_workers(workers),
      transports(transport::expand_choice(options.transport)),
      code{.name = "memory"},
      sandbox(options, code),
      digest(sha256("")),
      id(random_hex(6)),
      secret(random_bytes(wire::kSecretBytes)),
      inheritance(
          with_variables({.environment = current_environment(), .umask = read_umask()}, {})),
      layout(layout_of(given)) {}

LeaseSpec::LeaseSpec(AsGuest /*tag*/, const Token& token)
    : options(checked({.workers = token.workers,
                       .wait = token.wait,
                       .transport = token.transport,
                       .max_queued = token.max_queued,
                       .start_timeout = token.start_timeout,
                       .shared = true})),
      workers(static_cast<unsigned>(options.workers)),
      min_workers(0),
      transports(transport::expand_choice(options.transport)),
      code{.name = token.code, .functions = token.functions},
      sandbox(options, code),
      id(token.id),
      secret(token.secret),
      is_guest(true),
      runs_lambdas(!token.fingerprint.empty()) {
  if (runs_lambdas && token.fingerprint != OwnProgram::get().fingerprint()) {
    fail(ErrorCode::bad_code, "the lease runs the lambdas of {}, and only that program can join it",
         quote(token.code));
  }
  if (runs_lambdas) name_call = OwnProgram::name_call;
}

Token LeaseSpec::token() const {
  return {id,
          secret,
          code.name,
          code.functions,
          runs_lambdas ? OwnProgram::get().fingerprint() : "",
          options.transport,
          options.workers,
          options.max_queued,
          options.wait,
          options.start_timeout};
}

}  // namespace fallow::client

fallow::detail::Inheritance fallow::detail::Inheritance::current() {
  std::error_code ignored;
  Inheritance now{current_environment(), std::filesystem::current_path(ignored),
                  client::read_umask()};
  // Those that srun passes on. But a worker locks memory for Fallow's sake, and its CPU time is
  // that of all of its calls and of the polling between them.
  for (const auto resource : {RLIMIT_AS, RLIMIT_CORE, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NPROC,
                              RLIMIT_RSS, RLIMIT_STACK}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0)
      now.limits.emplace_back(resource, limit.rlim_cur);
  }
  now.limits.emplace_back(RLIMIT_NOFILE, users_file_limit());
  return now;
}
