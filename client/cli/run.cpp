#include <unistd.h>

#include <fstream>
#include <sstream>

#include "client/cli/batch.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/files.hpp"
#include "client/cli/interrupts.hpp"
#include "client/cli/lines.hpp"
#include "client/cli/tool.hpp"
#include "common/base/fail.hpp"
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
};

class ToolTasks final : public Tasks {
 public:
  ToolTasks(std::vector<std::string> command, std::vector<Line> lines, const BatchOptions& options)
      : command_(std::move(command)), folder_(options.output_folder) {
    const auto has_place = [](const std::string& word) {
      return word.find("{}") != std::string::npos;
    };
    if (std::ranges::none_of(command_, has_place)) command_.emplace_back("{}");
    for (Line& line : lines) {
      if (options.resumes && has_succeeded(line)) {
        ++done_before;
      } else {
        lines_.push_back(std::move(line));
      }
    }
  }

  [[nodiscard]] std::size_t count() const override { return lines_.size(); }
  [[nodiscard]] bool prints() const override { return folder_.empty(); }
  [[nodiscard]] std::string name(std::size_t task) const override {
    return fmt::format("line {} ({})", lines_[task].number, quote(lines_[task].text));
  }

  detail::Job* start(std::size_t task, const Function& function) override {
    // An earlier run's success must not stand for this one, should it fail without a status.
    if (!folder_.empty()) unlink(file_of(lines_[task], "status").c_str());
    detail::InputWriter input(function);
    input.write(words_for(lines_[task]));
    return input.start();
  }

  void finish(std::size_t task, detail::Job* job) override {
    const Line& line = lines_[task];
    const auto [status, out, errors] = result_of(line, Future<ToolResult>(job));
    if (folder_.empty()) {
      print_until_interrupted(STDOUT_FILENO, out, "standard output");
      print_until_interrupted(STDERR_FILENO, errors, "standard error");
    } else {
      OutputFile(file_of(line, "out")).commit(out);
      OutputFile(file_of(line, "err")).commit(errors);
      OutputFile(file_of(line, "status")).commit(record_of(line, shell_status(status)));
    }
    if (status != 0)
      fail(ErrorCode::function_failed, "{} {}{}", quote(words_for(line).front()),
           describe_exit(status),
           folder_.empty() || errors.empty() ? "" : ". See " + quote(file_of(line, "err")));
  }

 private:
  [[nodiscard]] ToolResult result_of(const Line& line, const Future<ToolResult>& call) const {
    try {
      return call.get();
    } catch (const Error& error) {
      // The user knows the tool by its own name, and not by the function's that runs it.
      std::string text = error.what();
      if (text.starts_with("'tool'")) text.replace(0, 6, quote(words_for(line).front()));
      if (!folder_.empty()) {
        OutputFile(file_of(line, "out")).commit("");
        OutputFile(file_of(line, "err")).commit("fallow: " + text + "\n");
        OutputFile(file_of(line, "status"))
            .commit(record_of(line, error.code() == ErrorCode::timed_out ? kTimedOut : kLost));
      }
      throw Error(error.code(), text);
    }
  }

  [[nodiscard]] std::vector<std::string> words_for(const Line& line) const {
    std::vector<std::string> words = command_;
    for (std::string& word : words) {
      for (std::size_t at = 0; (at = word.find("{}", at)) != std::string::npos;
           at += line.text.size())
        word.replace(at, 2, line.text);
    }
    return words;
  }

  [[nodiscard]] std::string file_of(const Line& line, const char* kind) const {
    return fmt::format("{}/{}.{}", folder_, line.number, kind);
  }

  [[nodiscard]] std::string record_of(const Line& line, int status) const {
    std::vector<std::string> words = words_for(line);
    std::ranges::transform(words, words.begin(), shell_word);
    return fmt::format("fallow-run 1\nstatus {}\ncommand {}\n", status, join(words, " "));
  }

  [[nodiscard]] bool has_succeeded(const Line& line) const {
    std::ostringstream record;
    record << std::ifstream(file_of(line, "status")).rdbuf();
    return record.str() == record_of(line, 0);
  }

  std::vector<std::string> command_;
  std::string folder_;
  std::vector<Line> lines_;
};

int run_each(const RunArguments& arguments, const std::vector<std::string>& command) {
  BatchOptions options = arguments.batch;
  if (arguments.list.empty() || command.empty())
    fail(ErrorCode::invalid_argument, "write it as: fallow run --each-line FILE -- TOOL {{}}");
  if (options.resumes && options.output_folder.empty())
    fail(ErrorCode::invalid_argument, "--resume needs --output-dir, where the statuses are kept");
  options.lease.code = installed_library(FALLOW_BIN_TO_LIB, "tool.so");
  ToolTasks tasks(command, read_lines(arguments.list), options);
  if (!options.output_folder.empty()) prepare_folder(options.output_folder);
  return run_batch(options, "tool", tasks);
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
  add_batch_options(line, batch);
  line.footer(
      "After -- comes the tool and its arguments. Each {} stands for the line, which is added at\n"
      "the end if there is none. No shell sees it.");
  line.action([arguments, command = std::move(command)] { return run_each(*arguments, command); });
}

}  // namespace fallow::cli
