// fallow state.
#include <unistd.h>

#include <climits>

#include "client/agent/state_client.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/files.hpp"
#include "client/tools/cli/lines.hpp"
#include "client/tools/cli/user_command.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

using wire::StateOperation;
using wire::StateReply;

struct StateArguments {
  StateOperation operation{.number = 1, .timeout = kForever};
  std::vector<std::string> command{};
  bool expects_none = false;
  int parent = 0;
};

StateReply perform(const StateOperation& operation) {
  return agent::StateClient::of_this_process().perform(operation);
}

/// Text ends with a newline, as the shell likes it. Other bytes stay as they are.
int print_value(const StateOperation& operation, const StateReply& reply) {
  if (!reply.value) {
    notice(fmt::format("{} has no key {}", quote(operation.state), quote(operation.key)));
    return 1;
  }
  const bool is_raw = reply.kind == wire::ValueKind::bytes || reply.kind == wire::ValueKind::pickle;
  OutputFile("-").commit(*reply.value + (is_raw ? "" : "\n"));
  return 0;
}

int put_value(StateArguments& arguments) {
  StateOperation& operation = arguments.operation;
  operation.kind =
      operation.value && is_utf8(*operation.value) ? wire::ValueKind::text : wire::ValueKind::bytes;
  if (!operation.value) operation.value = InputFile("-", limits::kStateValue).text();
  if (operation.expected && arguments.expects_none)
    fail(ErrorCode::invalid_argument, "give --if or --if-absent, not both");
  const bool has_condition = operation.expected || arguments.expects_none;
  if (has_condition) operation.what = FALLOW_DETAIL_STATE_COMPARE_AND_SET;
  return perform(operation).is_true || !has_condition ? 0 : 1;
}

int list_keys(StateArguments& arguments) {
  const std::string keys = perform(arguments.operation).value.value_or("");
  for (const std::string& key : split(keys, '\0')) {
    if (!key.empty()) fmt::print("{}\n", printable(key));
  }
  return 0;
}

int watch_key(StateArguments& arguments) {
  StateOperation& operation = arguments.operation;
  if (!operation.expected && !arguments.expects_none)
    operation.expected = perform({FALLOW_DETAIL_STATE_GET, operation.state, operation.key}).value;
  const StateReply reply = perform(operation);
  return reply.is_true ? print_value(operation, reply) : 124;
}

int run_with_lock(StateArguments& arguments) {
  require_command(arguments.command, "state lock STATE KEY");
  Environment variables = agent::Cluster::here().variables;
  // A child holds the lock, so that it lasts as long as the command even if we are killed.
  if (arguments.parent == 0) {
    std::vector<std::string> words{
        sibling_program("fallow"),
        "state",
        "lock",
        fmt::format("--parent={}", getpid()),
        fmt::format("--timeout={}ms", to_milliseconds(arguments.operation.timeout)),
        arguments.operation.state,
        arguments.operation.key,
        "--"};
    append(words, arguments.command);
    return run_user_command(words, variables);
  }
  StateOperation& operation = arguments.operation;
  const StateReply lock = agent::StateClient::of_this_process().perform(operation, "", [&] {
    if (getppid() != arguments.parent) fail(ErrorCode::cancelled, "the command has been killed");
  });
  if (getppid() != arguments.parent) return 1;
  if (!lock.is_true) {
    notice(fmt::format("another still holds the lock {}", quote(operation.key)));
    return 124;
  }
  variables.push_back(fmt::format("FALLOW_FENCE={}", lock.number));
  const int status = run_user_command(arguments.command, variables);
  operation.what = FALLOW_DETAIL_STATE_UNLOCK;
  operation.number = lock.number;
  perform(operation);
  return status;
}

std::int64_t parse_amount(const std::string& text) {
  const auto number = to_number<std::int64_t>(text);
  if (!number) fail(ErrorCode::invalid_argument, "{} is no whole number of 64 bits", quote(text));
  return *number;
}

}  // namespace

void add_state_commands(const CommandLine& fallow, std::vector<std::string> command) {
  const auto arguments = std::make_shared<StateArguments>();
  arguments->command = std::move(command);
  StateOperation& operation = arguments->operation;
  const CommandLine state = fallow.subcommand("state", "Read and change your durable state");
  const auto add = [&](const char* name, const char* purpose, int what,
                       int (*run)(StateArguments&)) {
    const CommandLine line = state.subcommand(name, purpose);
    const bool lists = what == FALLOW_DETAIL_STATE_KEYS;
    line.option("STATE", "", operation.state, "The name of a set of keys");
    line.option(lists ? "[PREFIX]" : "KEY", "", operation.key,
                lists ? "Only the keys that start so" : "A key in it");
    if (what == FALLOW_DETAIL_STATE_WATCH || what == FALLOW_DETAIL_STATE_LOCK)
      line.option("--timeout", "T", into(operation.timeout, parse_duration), "Then exit with 124");
    line.action([arguments, what, run] {
      arguments->operation.what = what;
      return run(*arguments);
    });
    return line;
  };
  const auto text = [](const std::string& given) { return given; };

  add("get", "Print a key's value, or exit with 1", FALLOW_DETAIL_STATE_GET,
      [](StateArguments& given) { return print_value(given.operation, perform(given.operation)); });
  const CommandLine put = add("put", "Set a key's value", FALLOW_DETAIL_STATE_PUT, put_value);
  put.option("[VALUE]", "", into(operation.value, text), "Default: standard input");
  put.option("--if", "OLD", into(operation.expected, text),
             "Only if that is its value; else exit with 1");
  put.flag("--if-absent", arguments->expects_none, "Only if it has no value; else exit with 1");
  add("add", "Add to a whole number, and print the sum", FALLOW_DETAIL_STATE_ADD,
      [](StateArguments& given) {
        fmt::print("{}\n", perform(given.operation).number);
        return 0;
      })
      .option("[AMOUNT]", "", into(operation.number, parse_amount), "Default: 1");
  add("delete", "Remove a key", FALLOW_DETAIL_STATE_DELETE, [](StateArguments& given) {
    perform(given.operation);
    return 0;
  });
  add("list", "Print the keys, in order", FALLOW_DETAIL_STATE_KEYS, list_keys);
  const CommandLine watch = add("watch", "Wait until a key's value changes, and print it",
                                FALLOW_DETAIL_STATE_WATCH, watch_key);
  watch.option("--from", "OLD", into(operation.expected, text),
               "Wait only while that is its value");
  watch.flag("--from-absent", arguments->expects_none, "Wait only while it has no value");
  const CommandLine lock =
      add("lock", "Run a command while holding a lock", FALLOW_DETAIL_STATE_LOCK, run_with_lock);
  lock.number("--parent", arguments->parent, 1, INT_MAX, "");
  lock.footer("After -- comes the command. $FALLOW_FENCE has the lock's fencing number.");
}

}  // namespace fallow::cli
