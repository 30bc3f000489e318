// fallow batches, wait, cancel, retry and remove.
#include "client/agent/agent_client.hpp"
#include "client/tools/cli/batch_logs.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/listing.hpp"
#include "client/tools/cli/progress.hpp"
#include "common/base/datetime.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

using agent::BatchStatus;

constexpr std::size_t kLongestLabel = 60;

std::string reason_for(const BatchStatus& batch) {
  if (!batch.activity.obstacle.empty()) return batch.activity.obstacle;
  if (batch.state == agent::BatchState::paused) return "its cores serve jobs or other users";
  return batch.state == agent::BatchState::waiting ? "it has no worker yet" : "";
}

int list_batches(bool as_json) {
  Json entries = Json::array();
  Table table({"BATCH", "STATE", ">DONE", ">FAILED", ">WORKERS", ">AGE", "WORK"});
  for (const BatchStatus& batch : agent::AgentClient().ask(agent::ListBatches())) {
    const std::string reason = reason_for(batch);
    entries.push_back({{"name", batch.name},
                       {"state", name_of(batch.state)},
                       {"total", batch.info.count},
                       {"done", batch.done},
                       {"failed", batch.failed},
                       {"workers", batch.activity.workers},
                       {"paused_workers", batch.activity.paused_workers},
                       {"exit_status", batch.has_ended() ? Json(batch.exit_status) : Json()},
                       {"submitted", format_utc(batch.submitted_ms)},
                       {"ended", batch.has_ended() ? Json(format_utc(batch.ended_ms)) : Json()},
                       {"work", batch.info.label},
                       {"reason", text_or_null(reason)}});
    const std::string& label = batch.info.label;
    const Duration age = std::max(unix_milliseconds() - batch.submitted_ms, 0L) / 1000 * 1s;
    table.add(
        {batch.name, name_of(batch.state), fmt::format("{}/{}", batch.done, batch.info.count),
         std::to_string(batch.failed), std::to_string(batch.activity.workers), format_duration(age),
         printable(label.substr(0, kLongestLabel) + (label.size() > kLongestLabel ? "..." : "") +
                   (reason.empty() ? "" : " (" + reason + ")"))});
  }
  return print(entries, table, as_json);
}

int await_batch(const std::string& name, Duration limit) {
  agent::AgentClient agent;
  const Time deadline = Clock::now() + limit;
  BatchStatus batch = agent.ask(agent::GetBatch{name});
  const std::uint64_t at_first = batch.done + batch.failed;
  FileTail messages(agent.folder().files(batch.info.folder) + "/stderr", STDERR_FILENO,
                    batch.log_start);
  Progress progress(at_first);
  for (std::string obstacle;;
       batch = agent.ask(agent::GetBatch{name, UINT64_MAX, agent::Cluster::here()})) {
    progress.hide();
    messages.print_more();
    if (std::exchange(obstacle, batch.activity.obstacle) != obstacle && !obstacle.empty())
      notice(printable(
          fmt::format("{} {}: {}", name, batch.has_ended() ? "has failed" : "is paused", obstacle),
          "\n"));
    if (batch.has_ended()) break;
    if (Clock::now() >= deadline) {
      notice(fmt::format("{} has not ended, and goes on", quote(name)));
      return 124;  // As timeout(1).
    }
    progress.show({batch.info.count, batch.done + batch.failed, batch.failed,
                   batch.activity.workers, batch.activity.paused_workers});
  }
  if (batch.state == agent::BatchState::cancelled) notice(quote(name) + " was cancelled");
  if (batch.exit_status != 0)
    notice(printable(fmt::format("to do only the rest, run `fallow retry {}`", shell_word(name))));
  return batch.exit_status;
}

void add_change(const CommandLine& line, agent::ChangeBatch::Action action) {
  const auto names = std::make_shared<std::vector<std::string>>();
  line.rest("NAME", *names, "From `fallow batches`");
  line.action([names, action] {
    if (names->empty()) fail(ErrorCode::invalid_argument, "give a batch's name");
    agent::AgentClient agent;
    int status = 0;
    for (const std::string& name : *names) {
      try {
        agent.ask(agent::ChangeBatch{name, action, agent::Cluster::here()});
      } catch (const Error& error) {
        notice(error.what());
        status = exit_status(error);
      }
    }
    return status;
  });
}

void add_wait(const CommandLine& line) {
  const auto name = std::make_shared<std::string>();
  const auto limit = std::make_shared<Duration>(kForever);
  line.option("NAME", "", *name, "From `fallow batches`");
  line.option("--timeout", "T", into(*limit, parse_duration), "Then exit with 124");
  line.footer(
      "It exits as the batch would have in the foreground. Ctrl-C leaves the batch running.");
  line.action([name, limit] { return await_batch(*name, *limit); });
}

}  // namespace

void add_batch_commands(const CommandLine& fallow) {
  using Action = agent::ChangeBatch::Action;
  add_listing(fallow.subcommand("batches", "List your detached batches"), list_batches);
  add_wait(fallow.subcommand("wait", "Wait until a detached batch has ended"));
  add_logs(fallow.subcommand("logs", "Print the output of a detached batch, or of one item"));
  add_change(fallow.subcommand("cancel", "Stop a detached batch, and keep what it has done"),
             Action::cancel);
  add_change(fallow.subcommand("retry", "Run a batch's items that have failed or have not run"),
             Action::retry);
  add_change(
      fallow.subcommand("remove", "Forget a batch that has ended, with its logs and results"),
      Action::remove);
}

}  // namespace fallow::cli
