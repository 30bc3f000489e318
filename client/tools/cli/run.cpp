#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "client/tools/cli/batch.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/files.hpp"
#include "client/tools/cli/interrupts.hpp"
#include "client/tools/cli/lines.hpp"
#include "client/tools/run/run_folder.hpp"
#include "client/tools/run/tool_output.hpp"
#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

// The statuses that timeout(1) gives.
constexpr int kTimedOut = 124;
constexpr int kLost = 125;

struct RunArguments {
  BatchOptions batch;
  std::string list;
  std::string signal;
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

void print_and_remove(const std::string& path, int stream, std::string_view what) {
  const Fd file(check_system(open(path.c_str(), O_RDONLY | O_CLOEXEC), "read " + quote(path)));
  unlink(path.c_str());
  std::string piece(64 * kKiB, '\0');
  while (const ssize_t count =
             check_system(read(file.get(), piece.data(), piece.size()), "read " + quote(path)))
    print_until_interrupted(stream, {piece.data(), static_cast<std::size_t>(count)}, what);
}

/// `numbers` are sorted. Returns how many there are.
std::size_t move_lines(const std::vector<std::size_t>& numbers, std::vector<Line>& from,
                       std::vector<Line>& to) {
  const auto is_chosen = [&](const Line& line) {
    return std::ranges::binary_search(numbers, line.number);
  };
  std::ranges::copy_if(from, std::back_inserter(to), is_chosen);
  return std::erase_if(from, is_chosen);
}

class ToolTasks final : public Tasks {
 public:
  ToolTasks(std::vector<std::string> command, std::vector<Line> lines, const BatchOptions& options,
            int notice_signal)
      : command_(std::move(command)),
        lines_(std::move(lines)),
        notice_signal_(notice_signal),
        output_(
            std::bind_front(&ToolTasks::path_of, this),
            [this](const ToolFrame& head, std::string_view bytes) {
              folder_->on_files(head, bytes);
            },
            options.output_folder.empty() ? kMostHeld : 0) {
    const auto has_place = [](const std::string& word) {
      return word.find("{}") != std::string::npos;
    };
    if (std::ranges::none_of(command_, has_place)) command_.emplace_back("{}");
    getrlimit(RLIMIT_CPU, &cpu_time_);
    if (options.output_folder.empty()) return;
    folder_.emplace(options.output_folder, options.lease);
    const auto done = folder_->take_over(commands_for(lines_), options.resumes);
    done_before = move_lines(done, lines_, skipped_);
  }

  /// After every task has succeeded. A line that was skipped may use a file that another has just
  /// made again. Returns whether there are any, which are then the tasks.
  bool take_up_outdated() {
    if (skipped_.empty() || lines_.empty()) return false;
    done_before += std::exchange(lines_, {}).size();
    done_before -= move_lines(folder_->no_longer_done(commands_for(skipped_)), skipped_, lines_);
    return !lines_.empty();
  }

  /// A tool that takes its own half-written file for a finished one gives no other sign.
  void tell_of_restarts() {
    if (const std::size_t count = output_.take_restarts(); count > 0)
      notice(fmt::format("{} cut short and started again, with any files that had been written",
                         counted(count, "line") + (count == 1 ? " was" : " were")));
  }

  [[nodiscard]] std::size_t count() const override { return lines_.size(); }
  [[nodiscard]] bool prints() const override { return !folder_; }
  [[nodiscard]] std::string name(std::size_t task) const override {
    return fmt::format("line {} ({})", lines_[task].number, quote(lines_[task].text));
  }

  void adjust(detail::Binding& binding) override {
    binding.on_stdout = [this](std::uint64_t worker, std::string_view bytes) {
      output_.add(worker, bytes);
    };
  }

  detail::AsyncCall* start(std::size_t task, const Function& function) override {
    const Line& line = lines_[task];
    if (folder_) folder_->begin(line.number, words_for(line));
    detail::InputWriter input(function);
    input.write(std::uint64_t{line.number}, std::uint64_t{cpu_time_.rlim_cur}, folder_.has_value(),
                notice_signal_, words_for(line));
    return input.start();
  }

  void finish(std::size_t task, const Function& function, detail::AsyncCall* async_call) override {
    const Line& line = lines_[task];
    const std::string tool = quote(words_for(line).front());
    const Future<ToolReply> call(async_call);
    if (detail::CallAccess::has_failed(call)) detail::LeaseAccess::flush_output(function);
    const ToolOutput::Held held = output_.finish(line.number);
    if (!folder_) {
      print(line.number, held, ToolFrame::Kind::out, STDOUT_FILENO, "standard output");
      print(line.number, held, ToolFrame::Kind::errors, STDERR_FILENO, "standard error");
    }
    const std::string errors = folder_ ? path_of(line.number, ToolFrame::Kind::errors) : "";
    ToolReply reply;
    try {
      reply = call.get();
    } catch (const Error& error) {
      // The user knows the tool by its own name, and not by the function's that runs it.
      std::string text = error.what();
      if (text.starts_with("'tool'")) text.replace(0, 6, tool);
      if (folder_) {
        std::ofstream(errors, std::ios::app) << "fallow: " << text << "\n";
        folder_->finish(line.number, words_for(line),
                        error.code() == ErrorCode::timed_out ? kTimedOut : kLost);
      }
      throw Error(error.code(), text);
    }
    const auto& [status, uses] = reply;
    if (folder_) folder_->finish(line.number, words_for(line), shell_status(status), uses);
    if (status == 0) return;
    const bool has_said_why = folder_ && std::filesystem::file_size(errors) > 0;
    fail(ErrorCode::function_failed, "{} {}{}", tool, describe_exit(status),
         has_said_why ? ". See " + quote(errors) : "");
  }

 private:
  [[nodiscard]] std::vector<std::string> words_for(const Line& line) const {
    std::vector<std::string> words = command_;
    for (std::string& word : words) word = replace_all(word, "{}", line.text);
    return words;
  }

  [[nodiscard]] RunFolder::Commands commands_for(const std::vector<Line>& lines) const {
    RunFolder::Commands commands;
    for (const Line& line : lines) commands[line.number] = words_for(line);
    return commands;
  }

  std::string path_of(std::size_t line, ToolFrame::Kind kind) {
    const char* ending = kind == ToolFrame::Kind::out ? "out" : "err";
    if (folder_) return folder_->path_of(line, ending);
    if (!spool_) spool_.emplace();
    return fmt::format("{}/{}.{}", spool_->path().string(), line, ending);
  }

  void print(std::size_t line, const ToolOutput::Held& held, ToolFrame::Kind kind, int stream,
             std::string_view what) {
    held.contains(kind) ? print_until_interrupted(stream, held.at(kind), what)
                        : print_and_remove(path_of(line, kind), stream, what);
  }

  std::vector<std::string> command_;
  std::vector<Line> lines_;
  int notice_signal_;
  std::vector<Line> skipped_;
  rlimit cpu_time_{};
  std::optional<RunFolder> folder_;
  std::optional<TemporaryFolder> spool_;  ///< For output that waits to be printed.
  ToolOutput output_;
};

int run_each(const RunArguments& arguments, const std::vector<std::string>& command) {
  BatchOptions options = arguments.batch;
  if (arguments.list.empty() || command.empty())
    fail(ErrorCode::invalid_argument, "write it as: fallow run --each-line FILE -- TOOL {{}}");
  if (options.resumes && options.output_folder.empty())
    fail(ErrorCode::invalid_argument, "--resume needs --output-dir, where the statuses are kept");
  options.lease.code = installed_library(FALLOW_BIN_TO_LIB, "tool.so");
  const int notice_signal = signal_named(arguments.signal);
  ToolTasks tasks(command, read_lines(arguments.list), options, notice_signal);
  int status = run_batch(options, "tool", tasks);
  while (status == 0 && tasks.take_up_outdated()) status = run_batch(options, "tool", tasks);
  tasks.tell_of_restarts();
  return status;
}

}  // namespace

void add_run(const CommandLine& fallow, std::vector<std::string> command) {
  const auto arguments = std::make_shared<RunArguments>();
  BatchOptions& batch = arguments->batch;
  const CommandLine line = fallow.subcommand("run", "Run a tool once for each line of a file");
  line.option("--each-line", "FILE", arguments->list, "The lines; - is standard input");
  line.option("--output-dir", "DIR", batch.output_folder,
              "Keep what line N's run prints, and its status, as N.out, N.err and N.status");
  line.flag("--in-order", batch.map.in_order,
            "Print in the order of the lines, not as they finish");
  line.option("--signal", "NAME", arguments->signal,
              "Send the tool this signal, such as USR1, when its worker is about to be ended");
  add_batch_options(line, batch);
  line.footer(
      "After -- comes the tool and its arguments. Each {} stands for the line, which is added at\n"
      "the end if there is none. No shell sees it.");
  line.action([arguments, command = std::move(command)] {
    const int status = run_each(*arguments, command);
    die_if_interrupted();
    return status;
  });
}

}  // namespace fallow::cli
