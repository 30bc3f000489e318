#include <fallow/lease.hpp>

#include "client/agent/submission.hpp"
#include "client/code/code_file.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/files.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

struct InvokeArguments {
  LeaseOptions lease;
  std::string function;
  std::string input = "-";
  std::string output = "-";
  CallOptions call;
  int group = 0;
  bool verbose = false;
  bool is_json = false;
};

void describe(const WorkerInfo& worker) {
  notice(fmt::format("worker {} on {}, CPUs {}, over {}", worker.pid, worker.node,
                     format_cpus(worker.cpus), worker.transport));
  if (!worker.variant.empty() || worker.sandbox != "process")
    notice(printable(fmt::format("in the sandbox {}{}", worker.sandbox,
                                 worker.variant.empty() ? "" : ", running " + worker.variant)));
  for (const std::string& reason : worker.passed_over) notice("passed over " + reason);
}

int invoke_by_name(const InvokeArguments& arguments) {
  const std::string& name = arguments.lease.code;
  if (arguments.group != 0 ||
      wire::encode(agent::LeaseSetup{arguments.lease, {}, arguments.call}) !=
          wire::encode(agent::LeaseSetup{{name}}))
    fail(
        ErrorCode::invalid_argument,
        "a named function has the options that it was deployed with. Give them to `fallow deploy`");
  OutputFile output(arguments.output);
  const InputFile input(arguments.input, limits::kNamedPayload);
  const auto format = arguments.is_json ? agent::Format::json : agent::Format::bytes;
  output.commit(agent::invoke(name, {format, std::string(input.text())}).bytes);
  return 0;
}

int run_invoke(const InvokeArguments& arguments) {
  if (arguments.function.empty() && arguments.lease.code.starts_with('@'))
    return invoke_by_name(arguments);
  if (arguments.function.empty())
    fail(ErrorCode::invalid_argument,
         "FUNCTION is required after CODE. A deployed function is @NAME. See `fallow invoke "
         "--help`");
  // What is wrong with the arguments is said before any wait for input or cores.
  LeaseOptions options = arguments.lease;
  options.workers = std::max(arguments.group, 1);
  const client::CodeFile code = client::CodeFile::read(options.code, options.abi);
  client::find_function(code.functions, arguments.function, options.code);
  OutputFile output(arguments.output);
  const InputFile input(arguments.input, limits::kPayload);

  Lease lease = Client().lease(options);
  if (arguments.verbose) std::ranges::for_each(lease.workers(), describe);
  const Function function = lease.function(arguments.function, arguments.call);
  const Buffer reply = arguments.group == 0 ? function(input.bytes())
                                            : std::move(function.call_group(input.bytes()).front());
  lease.release();
  output.commit(reply.text());
  return 0;
}

}  // namespace

void add_invoke(const CommandLine& fallow) {
  const auto arguments = std::make_shared<InvokeArguments>();
  LeaseOptions& lease = arguments->lease;
  const CommandLine line =
      fallow.subcommand("invoke", "Lease a worker, or a group, and call a function once");
  add_code_and_function(line, lease, arguments->function, true);
  line.option("--input", "FILE", arguments->input, "Default: standard input");
  line.option("--output", "FILE", arguments->output, "Default: standard output");
  line.flag("--json", arguments->is_json, "For a named Python function: give it the input's value");
  add_call_options(line, arguments->call);
  line.number("--group", arguments->group, 1, limits::kRanks,
              "Run it on so many workers as a group, and print rank 0's reply");
  add_lease_options(line, lease);
  line.flag("-v,--verbose", arguments->verbose,
            "Name the worker and transport, and why not a better one");
  line.footer(
      "In place of CODE and FUNCTION, @NAME calls a function that `fallow deploy` has named.");
  line.action([arguments] { return run_invoke(*arguments); });
}

}  // namespace fallow::cli
