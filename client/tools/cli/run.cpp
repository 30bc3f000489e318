#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "client/agent/agent_start.hpp"
#include "client/api/async_call.hpp"
#include "client/tools/cli/batch.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/detach.hpp"
#include "client/tools/cli/files.hpp"
#include "client/tools/cli/item_printer.hpp"
#include "client/tools/run/checkpoint_folder.hpp"
#include "client/tools/run/items.hpp"
#include "client/tools/run/job_log.hpp"
#include "client/tools/run/kept_programs.hpp"
#include "client/tools/run/run_folder.hpp"
#include "client/tools/run/tool_output.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"
#include "common/worker/checkpointer.hpp"

namespace fallow::cli {
namespace {

// The statuses that timeout(1) gives.
constexpr int kTimedOut = 124;
constexpr int kLost = 125;

struct RunArguments {
  BatchOptions batch;
  ItemOptions items;
  std::string signal;
  std::string job_log;
  bool has_header = false;
  bool has_no_header = false;
  bool tags = false;
  bool is_dry = false;
};

/// 0 for none.
int signal_named(std::string_view name) {
  static const std::map<std::string_view, int> kSignals{
      {"", 0},           {"HUP", SIGHUP},   {"INT", SIGINT},   {"QUIT", SIGQUIT}, {"USR1", SIGUSR1},
      {"USR2", SIGUSR2}, {"TERM", SIGTERM}, {"XCPU", SIGXCPU}, {"URG", SIGURG}};
  const auto found =
      kSignals.find(name.starts_with("SIG") && name != "SIG" ? name.substr(3) : name);
  if (found == kSignals.end())
    fail(ErrorCode::invalid_argument,
         "--signal cannot be {}. Give HUP, INT, QUIT, USR1, USR2, TERM, XCPU or URG", quote(name));
  return found->second;
}

/// Of the output that waits to be printed. The rest waits in files.
constexpr std::size_t kMostHeld = 64 * kMiB;
/// The same in a detached batch, where it is for the journal.
constexpr std::size_t kMostForJournal = 256 * kKiB;

/// With its variables, which may be all that tells it from the other items.
Items::Words whole_command(const Items& items, std::size_t index) {
  Items::Words words = items.variables(index);
  if (!words.empty()) words.insert(words.begin(), "env");
  append(words, items.words(index));
  return words;
}

/// Those with these indices, or all.
RunFolder::Commands commands_of(const Items& items,
                                const std::vector<std::size_t>* indices = nullptr) {
  const auto index = [indices](std::size_t i) { return indices == nullptr ? i : (*indices)[i]; };
  return {indices == nullptr ? items.count() : indices->size(),
          [&items, index](std::size_t i) { return items.number(index(i)); },
          [&items, index](std::size_t i) { return whole_command(items, index(i)); }};
}

std::size_t room_for_output(const BatchOptions& options, const BatchJournal* journal) {
  if (!options.output_folder.empty()) return 0;
  return journal != nullptr ? kMostForJournal : kMostHeld;
}

class ToolTasks final : public Tasks {
 public:
  ToolTasks(const Items& items, const RunArguments& arguments, BatchJournal* journal,
            std::vector<KeptProgram> programs)
      : items_(items),
        journal_(journal),
        programs_(std::move(programs)),
        notice_signal_(signal_named(arguments.signal)),
        tags_(arguments.tags),
        resumes_(arguments.batch.resumes),
        output_(
            std::bind_front(&ToolTasks::path_of, this),
            [this](const ToolFrame& head, std::string_view bytes) {
              head.kind == ToolFrame::Kind::wants_agent ? agent::start_agent()
                                                        : folder_->on_files(head, bytes);
            },
            room_for_output(arguments.batch, journal),
            arguments.batch.output_folder.empty() ? 0600 : 0666) {
    const BatchOptions& options = arguments.batch;
    getrlimit(RLIMIT_CPU, &cpu_time_);
    if (!options.output_folder.empty()) folder_.emplace(options.output_folder, options.lease);
    if (!arguments.job_log.empty()) log_.emplace(arguments.job_log, resumes_ || goes_on());
  }

  Indices take_over() override {
    return folder_ ? folder_->take_over(commands_of(items_), resumes_) : Indices();
  }

  Indices no_longer_done(const Indices& skipped) override {
    Indices outdated = folder_->no_longer_done(commands_of(items_, &skipped));
    for (std::size_t& index : outdated) index = skipped[index];
    return outdated;
  }

  /// A tool that takes its own half-written file for a finished one gives no other sign.
  void tell_of_restarts() {
    if (const std::size_t count = std::exchange(restarts_, 0); count > 0)
      notice(fmt::format("{} cut short and started again, with any files that had been written",
                         counted(count, "line") + (count == 1 ? " was" : " were")));
  }

  [[nodiscard]] std::size_t count() const override { return items_.count(); }
  [[nodiscard]] std::uint64_t number(std::size_t index) const override {
    return items_.number(index);
  }
  [[nodiscard]] std::string name(std::size_t index) const override { return items_.name(index); }
  [[nodiscard]] std::string tag(std::size_t index) const override { return items_.tag(index); }
  [[nodiscard]] bool prints() const override { return !folder_; }

  void refer_to_files(agent::Item& item) const override {
    item.put_in_file(agent::Part::out);
    item.put_in_file(agent::Part::errors);
    if (folder_) item.out = agent::stamp_of(folder_->path_of(item.number, "out"));
  }
  [[nodiscard]] bool has_its_result(std::size_t index) const override {
    return !folder_ || folder_->has_succeeded(items_.number(index), whole_command(items_, index));
  }

  std::vector<std::uint64_t> publish_output() override { return output_.publish(); }

  std::optional<std::vector<std::string>> files_for_checkpoint(
      std::size_t index, const BatchJournal::Sections& sections) override {
    CheckpointFolder::Printed printed{};
    for (const auto& [section, saved] : sections) {
      if (constexpr std::size_t kAt = sizeof(worker::Checkpointer::Header);
          saved.bytes.size() >= kAt + sizeof printed)
        std::memcpy(&printed, &saved.bytes[kAt], sizeof printed);
    }
    return output_.files_with(items_.number(index), printed);
  }

  void adjust(detail::Binding& binding) override {
    binding.on_stdout = [this](std::uint64_t worker, std::string_view bytes) {
      output_.add(worker, bytes);
    };
  }

  void start(std::size_t index, const Function& function, const Launch& launch) override {
    const std::uint64_t number = items_.number(index);
    const bool keeps_output = journal_ != nullptr && journal_->has_checkpoint(number);
    if (folder_) folder_->begin(number, whole_command(items_, index), keeps_output);
    if (keeps_output) output_.go_on_with_files(number);
    for (const auto kind : ToolOutput::kStreams) {
      if (goes_on() && !keeps_output && !folder_) unlink(path_of(number, kind).c_str());
    }
    detail::InputWriter input(function);
    input.write(number, std::uint64_t{cpu_time_.rlim_cur}, folder_.has_value(), notice_signal_,
                items_.words(index), items_.variables(index), programs_,
                detail::LeaseAccess::options(function).repeatable);
    launch(input.call_input());
  }

  [[nodiscard]] bool has_failed(const detail::AsyncCall& call) const override {
    if (call.error) return true;
    detail::Reader reply({call.reply ? call.reply.data() : call.output.data(), call.written},
                         nullptr);
    return std::get<int>(detail::take<ToolReply>(reply)) != 0;
  }

  void finish(std::size_t index, const Function& function, detail::AsyncCall* async_call,
              Outcome& outcome) override {
    const std::size_t number = items_.number(index);
    const auto tool = [&] { return quote(items_.words(index).front()); };
    const Future<ToolReply> call(async_call);
    if (async_call->has_rerun) ++restarts_;
    const bool has_reply = !detail::CallAccess::has_failed(call);
    if (!has_reply) detail::LeaseAccess::flush_output(function);
    const auto [status, unsent_start, usage, uses] = has_reply ? call.get() : ToolReply();
    if (unsent_start) output_.begin(number, *unsent_start);
    auto [held, began] = output_.finish(number);
    if (journal_ != nullptr) keep(number, held, outcome);
    if (journal_ == nullptr && !folder_) print(index, held);
    const std::string errors = folder_ ? path_of(number, ToolFrame::Kind::errors) : "";
    try {
      if (!has_reply) call.get();
    } catch (const Error& error) {
      // The user knows the tool by its own name, and not by the function's that runs it.
      std::string text = error.what();
      if (text.starts_with("'tool'")) text.replace(0, 6, tool());
      if (folder_) std::ofstream(errors, std::ios::app) << "fallow: " << text << "\n";
      record(index, error.code() == ErrorCode::timed_out ? kTimedOut : kLost, began, {}, {});
      throw Error(error.code(), text);
    }
    record(index, shell_status(status), began, usage, uses);
    if (status == 0) return;
    const bool has_said_why = folder_ && std::filesystem::file_size(errors) > 0;
    fail(ErrorCode::function_failed, "{} {}{}", tool(), describe_exit(status),
         has_said_why ? ". See " + quote(errors) : "");
  }

 private:
  /// Whether an earlier runner may have left files.
  [[nodiscard]] bool goes_on() const { return journal_ != nullptr && journal_->has_begun(); }

  void keep(std::size_t number, ToolOutput::Held& held, Outcome& outcome) {
    for (const auto kind : ToolOutput::kStreams) {
      const bool is_out = kind == ToolFrame::Kind::out;
      if (!folder_ && held.contains(kind)) {
        (is_out ? outcome.item.out : outcome.item.errors) = std::move(held.at(kind));
        continue;
      }
      outcome.item.put_in_file(is_out ? agent::Part::out : agent::Part::errors);
      outcome.files.push_back(path_of(number, kind));
    }
    if (!folder_) return;
    outcome.files.push_back(folder_->path_of(number, "status"));
    create_file(folder_->path_of(number, "out"), 0);
    outcome.item.out = agent::stamp_of(folder_->path_of(number, "out"));
  }

  void record(std::size_t index, int status, const std::optional<ToolStart>& began,
              const std::optional<ToolUsage>& usage, const std::vector<ReportedUse>& uses) {
    const std::size_t number = items_.number(index);
    // First, since an item that the folder has as done is never logged later.
    if (log_)
      log_->add(
          {number, items_.tag(index), shell_command(items_.words(index)), status, began, usage});
    if (folder_) folder_->finish(number, whole_command(items_, index), status, uses);
  }

  std::string path_of(std::size_t line, ToolFrame::Kind kind) {
    const char* ending = kind == ToolFrame::Kind::out ? "out" : "err";
    if (folder_) return folder_->path_of(line, ending);
    if (journal_ != nullptr) return fmt::format("{}/{}.{}", journal_->folder(), line, ending);
    if (!spool_) spool_.emplace();
    return fmt::format("{}/{}.{}", spool_->path().string(), line, ending);
  }

  void print(std::size_t index, const ToolOutput::Held& held) {
    for (const auto kind : ToolOutput::kStreams) {
      ItemPrinter printer(kind == ToolFrame::Kind::out ? STDOUT_FILENO : STDERR_FILENO,
                          tags_ ? std::optional(items_.tag(index)) : std::nullopt);
      if (held.contains(kind)) {
        printer.print(held.at(kind));
      } else {
        const std::string path = path_of(items_.number(index), kind);
        if (printer.print_file(path) == 0)
          check_system(access(path.c_str(), F_OK), "read " + quote(path));
        unlink(path.c_str());
      }
      printer.end();
    }
  }

  const Items& items_;
  BatchJournal* journal_;  ///< Null in the foreground.
  std::vector<KeptProgram> programs_;
  int notice_signal_;
  bool tags_;
  bool resumes_;
  std::size_t restarts_ = 0;
  rlimit cpu_time_{};
  std::optional<RunFolder> folder_;
  std::optional<JobLog> log_;
  std::optional<TemporaryFolder> spool_;  ///< For output that waits to be printed.
  ToolOutput output_;
};

void print_commands(const Items& items, const BatchOptions& options) {
  std::vector<std::size_t> done;
  if (std::error_code ignored;
      options.resumes && std::filesystem::exists(options.output_folder, ignored))
    done = RunFolder(options.output_folder, options.lease).look_for_done(commands_of(items));
  for (std::size_t index = 0; index < items.count(); ++index) {
    if (!std::ranges::binary_search(done, index))
      fmt::print("{}\n", shell_command(items.words(index)));
  }
}

/// No file that a user gives has this name.
constexpr const char* kProgramsInput = "";

int detach_items(const RunArguments& arguments, const BatchOptions& options, const Items& items,
                 KeptInputs& inputs) {
  signal_named(arguments.signal);
  if (!arguments.job_log.empty()) const JobLog checked(arguments.job_log, true);
  const std::vector<std::string>& command = arguments.items.command;
  agent::Draft draft;
  inputs[kProgramsInput] =
      keep_programs(command, items.count() > 0 ? items.words(0) : Items::Words(), draft.path());
  return detach(
      options, draft, inputs,
      {.label = command.empty() ? arguments.items.sources[0].argument : shell_command(command),
       .count = items.count(),
       .output_folder = options.output_folder,
       .tags = arguments.tags,
       .in_order = options.map.in_order});
}

int run_items(const RunArguments& arguments, BatchJournal* journal) {
  KeptInputs inputs =
      journal != nullptr ? read_kept_inputs(*journal) : read_inputs(arguments.items);
  const Items items(arguments.items, inputs);
  BatchOptions options = arguments.batch;
  if (arguments.is_dry) {
    print_commands(items, options);
    return 0;
  }
  if (const int most = items.most_at_once(); most > 0)
    options.workers = std::min(most, options.workers > 0 ? options.workers : int{limits::kWorkers});
  options.lease.code = installed_library(FALLOW_BIN_TO_LIB, "tool.so");
  if (options.detaches && journal == nullptr)
    return detach_items(arguments, options, items, inputs);
  const auto programs = journal != nullptr
                            ? kept_programs_in(inputs.at(kProgramsInput), journal->folder())
                            : std::vector<KeptProgram>();
  ToolTasks tasks(items, arguments, journal, programs);
  inputs.clear();
  const int status = run_batch(options, "tool", tasks, journal);
  remove_copies_beside(programs);
  tasks.tell_of_restarts();
  return status;
}

int run_each(RunArguments& arguments) {
  arguments.batch.check();
  if (arguments.batch.resumes && arguments.batch.output_folder.empty())
    fail(ErrorCode::invalid_argument, "--resume needs --output-dir, where the statuses are kept");
  if (arguments.has_header && arguments.has_no_header)
    fail(ErrorCode::invalid_argument, "give --header or --no-header, not both");
  if (arguments.has_header || arguments.has_no_header)
    arguments.items.table.has_header = arguments.has_header;
  return as_batch_command([&](BatchJournal* journal) { return run_items(arguments, journal); });
}

char parse_separator(const std::string& text) {
  if (text == "tab" || text == "\\t") return '\t';
  if (text.size() != 1 || text.find_first_of("\"\r\n") == 0)
    fail(ErrorCode::invalid_argument, "it cannot be {}. Give one character, or tab", quote(text));
  return text[0];
}

void add_item_options(const CommandLine& line, RunArguments& arguments) {
  using Kind = ItemOptions::Source::Kind;
  ItemOptions& items = arguments.items;
  const auto source = [&](Kind kind) {
    return [&items, kind](const std::string& text) { items.sources.push_back({kind, text}); };
  };
  line.repeated("--each-line", "FILE", source(Kind::lines), "The lines; - is standard input");
  line.repeated("--array", "RANGE", source(Kind::array),
                "Numbers, as for sbatch: 1-1000:2, 1,3,5-9 or 1-1000%50");
  line.repeated("--values", "A,B,C", source(Kind::values), "A short list");
  line.repeated("--table", "FILE", source(Kind::table), "The rows of a CSV or TSV file");
  line.repeated("--commands", "FILE", source(Kind::commands),
                "Whole commands for bash, one to a line");
  line.flag("--header", arguments.has_header, "The table's first row has the columns' names");
  line.flag("--no-header", arguments.has_no_header, "The table's first row has values");
  line.option("--separator", "CHAR", into(items.table.separator, parse_separator),
              "What is between the table's columns (default: comma, semicolon or tab, as found)");
  line.option("-I", "TEXT", items.placeholder,
              "Write this in place of {}. Nothing else is then replaced");
  line.flag("--no-append", items.omits_values,
            "Do not add the values to a command that has no placeholder");
}

}  // namespace

void add_run(const CommandLine& fallow, std::vector<std::string> words,
             std::vector<std::string> command) {
  const auto arguments = std::make_shared<RunArguments>();
  arguments->items.command = std::move(command);
  BatchOptions& batch = arguments->batch;
  batch.arguments = std::move(words);
  const CommandLine line =
      fallow.subcommand("run", "Run a tool once for each line, number or row of a table");
  add_item_options(line, *arguments);
  line.flag("--dry-run", arguments->is_dry, "Print the commands, and run none");
  line.option("--output-dir", "DIR", batch.output_folder,
              "Keep what item N prints, and its status, as N.out, N.err and N.status");
  line.flag("--in-order", batch.map.in_order,
            "Print in the order of the items, not as they finish");
  line.flag("--tag", arguments->tags, "Start each printed line with its item's values and a tab");
  line.option("--joblog", "FILE", arguments->job_log,
              "Write each item's node, times, peak memory and status there, as CSV");
  line.option("--signal", "NAME", arguments->signal,
              "Send the tool this signal, such as USR1, when its worker is about to be ended");
  add_batch_options(line, batch);
  line.footer(
      "After -- comes the tool and its arguments. Each {} stands for the item, which is added at\n"
      "the end if there is no placeholder. No shell sees it. {.} lacks the extension, {/} the\n"
      "folder and {/.} both; {//} is the folder, and {#} counts the items. Several lists give "
      "every\n"
      "combination. {2} or {name} is one value of a combination or row.");
  line.action([arguments] { return run_each(*arguments); });
}

}  // namespace fallow::cli
