#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "benchmarks/build_facts.hpp"
#include "benchmarks/measure/load.hpp"
#include "benchmarks/registry.hpp"
#include "benchmarks/report/changes.hpp"
#include "common/base/fd.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/cli/command_line.hpp"
#include "common/transport/registry.hpp"

namespace fallow::bench {
namespace {

constexpr const char* kAsRepetition = "--as-repetition";

struct Arguments {
  std::vector<std::string> words;
  Options options;
  bool json = false;
  bool csv = false;
  bool samples = false;
  std::string html;
  int repeat = 1;
  bool is_repetition = false;
  // For `compare`.
  std::string before;
  std::string after;
};

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::array<char, 32> text{};
  (void)std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", std::gmtime(&now));
  return text.data();
}

Fd open_page(const std::string& path) {
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file)
    fail(ErrorCode::invalid_argument, "cannot write {}: {}. Give --html another place", quote(path),
         errno_text());
  return file;
}

/// Before the work, and not after; but nothing changes there until there is a report.
Fd try_page(const std::string& path) {
  if (path.empty()) return {};
  const bool is_new = !std::filesystem::exists(std::filesystem::symlink_status(path));
  Fd file = open_page(path);
  if (!is_new) return file;
  unlink(path.c_str());
  return {};
}

std::string parse_page(const std::string& text) {
  if (text.empty() || text.starts_with('-'))
    fail(ErrorCode::invalid_argument, "give it a file, as in report.html, and not {}", quote(text));
  return text;
}

Report measure(std::span<const Experiment> chosen, const Arguments& arguments) {
  std::vector<std::string> words = arguments.words;
  std::erase(words, kAsRepetition);
  Report report{"fallow-bench " + join(words, " "), today(), build_facts(), describe_machine()};
  report.client.merge(describe_load());
  const CpuWatch watch;
  carry_out(chosen, arguments.options, report);
  report.client.merge(describe_machine());  // libfabric may be loaded by now.
  report.client["stolen percent"] = fmt::format("{:.0f}", 100 * watch.stolen_share());
  return report;
}

/// Each in a process of its own, since where its memory lies and its threads run is part of the
/// noise. Nothing if one has failed, which has said why.
std::optional<Report> measure_repeatedly(const Arguments& arguments) {
  std::vector<std::string> command{sibling_program("fallow-bench")};
  append(command, arguments.words);
  command.emplace_back(kAsRepetition);
  std::vector<Report> reports;
  while (std::ssize(reports) < arguments.repeat) {
    const Fd output = make_memfd("fallow-report");
    Child child(Command{.arguments = command, .fds = {-1, output.get(), STDERR_FILENO}});
    if (child.wait(Clock::now() + kForever) != 0) return {};
    reports.push_back(from_json(read_file(path_of(output.get())), chapter_named));
  }
  return combine(reports);
}

Report read_report(const std::string& path) {
  const std::string text = read_file(path);
  try {
    return from_json(text, chapter_named);
  } catch (const Error& error) {
    fail(ErrorCode::invalid_argument, "{} is not a report ({}). Make one with --json", quote(path),
         printable(error.what()));
  }
}

int compare_reports(const Arguments& arguments) {
  const Changes changes(read_report(arguments.before), read_report(arguments.after));
  if (changes.compared == 0)
    fail(ErrorCode::invalid_argument,
         "the reports have no case in common. Run the same experiment over the same transport");
  write_all(STDOUT_FILENO, changes.text, "standard output");
  return changes.slower > 0 ? 1 : 0;
}

int run(std::span<const Experiment> chosen, const Arguments& arguments) {
  if (arguments.is_repetition) {
    write_all(STDOUT_FILENO, as_json(measure(chosen, arguments), true), "standard output");
    return 0;
  }
  if (arguments.json && arguments.csv)
    fail(ErrorCode::invalid_argument, "give --json or --csv, not both");
  if (arguments.samples && !arguments.json && !arguments.csv)
    fail(ErrorCode::invalid_argument, "--samples needs --json or --csv");
  Fd page = try_page(arguments.html);

  const auto measured =
      arguments.repeat > 1 ? measure_repeatedly(arguments) : measure(chosen, arguments);
  if (!measured) fail(ErrorCode::system, "one of the repetitions failed");
  const Report& report = *measured;

  // First, since a reader of our output that has gone would be the end of us.
  std::optional<Error> page_failure;
  if (!arguments.html.empty()) {
    try {
      if (!page) page = open_page(arguments.html);
      [[maybe_unused]] const int unless_a_pipe = ftruncate(page.get(), 0);
      write_all(page.get(), as_html(report), quote(arguments.html));
    } catch (const Error& error) {
      page_failure = error;
    }
  }
  std::string text = arguments.json ? as_json(report, arguments.samples) : "";
  if (!arguments.json) text = arguments.csv ? as_csv(report, arguments.samples) : as_table(report);
  write_all(STDOUT_FILENO, text, "standard output");
  if (arguments.csv) {
    for (const std::string& caution : report.cautions()) notice(caution);
    for (const auto& [what, why] : report.skipped)
      notice(fmt::format("{} was not measured: {}", what, why));
  }
  for (const auto& [what, why] : report.failed) notice(fmt::format("{} failed: {}", what, why));
  if (page_failure) throw Error(*page_failure);
  return report.chapters.empty() || !report.failed.empty() ? 1 : 0;
}

Bytes parse_largest(const std::string& text) {
  const Bytes bytes = parse_bytes(text);
  if (bytes == 0 || bytes > kGiB) fail(ErrorCode::invalid_argument, "it must be from 1B to 1G");
  return bytes;
}

void add_options(const CommandLine& line, Arguments& arguments) {
  Options& options = arguments.options;
  LeaseOptions& lease = options.lease;
  line.option(
      "--transport", "NAME",
      [&](const std::string& text) { options.transport = lower(transport::check_choice(text)); },
      "shm, verbs, tcp, fabric or fabric:PROVIDER (default: each that works)");
  line.repeated(
      "-w,--nodelist", "NODES", [&](const std::string& text) { lease.nodes.push_back(text); },
      "Use only these nodes");
  line.repeated(
      "-x,--exclude", "NODES", [&](const std::string& text) { lease.exclude.push_back(text); },
      "Never use these nodes");
  line.option("-A,--account", "NAME", lease.account, "The Slurm account to charge");
  line.option("-p,--partition", "NAME", lease.partition, "The Slurm partition whose nodes to use");
  line.option("--time", "T", into(options.length, parse_duration),
              "How long to measure each case (default: 200ms to 3s)");
  line.option("--max-size", "SIZE", into(options.largest, parse_largest),
              "The largest payload of a sweep, up to 1G (default: 64M)");
  line.number("--workers", options.most_workers, 1, 4096,
              "The most idle cores to take (default: 128)");
  line.number("--fleet", options.fleet, 10, 50'000,
              "How many nodes `manager` simulates (default: 5000)");
  line.option("--mpirun", "COMMAND", options.mpirun,
              "How `peers` starts Open MPI, with any options of the site's");
  line.option("--python", "PROGRAM", options.python,
              "The Python for `graphs`, with Fallow, NumPy and the peers (default: python3)");
  line.number("--repeat", arguments.repeat, 1, 100,
              "Run it this many times, and give intervals across them");
  line.flag(kAsRepetition, arguments.is_repetition, "");
  line.flag("--json", arguments.json, "Print one JSON object");
  line.flag("--csv", arguments.csv, "Print CSV, with a row for each case");
  line.flag("--samples", arguments.samples, "With either, print every sample");
  line.option("--html", "FILE", into(arguments.html, parse_page), "Also write a report with plots");
}

void declare(const CommandLine& program, Arguments& arguments) {
  const auto add = [&](const char* name, const char* purpose, std::span<const Experiment> chosen) {
    const CommandLine line = program.subcommand(name, purpose);
    add_options(line, arguments);
    line.action([&arguments, chosen] { return run(chosen, arguments); });
  };
  for (const Experiment& experiment : experiments())
    add(experiment.name, experiment.purpose, {&experiment, 1});
  add("all", "All of these, which takes some minutes", experiments());

  const CommandLine line =
      program.subcommand("compare", "Say what has changed between two reports, beyond the noise");
  line.option("BEFORE", "FILE", arguments.before, "A report from --json");
  line.option("AFTER", "FILE", arguments.after, "A later one");
  line.action([&arguments] { return compare_reports(arguments); });
}

}  // namespace
}  // namespace fallow::bench

int main(int argc, char** argv) {
  setenv("GRPC_VERBOSITY", "NONE", 0);
  fallow::bench::Arguments arguments;
  arguments.words.assign(argv + 1, argv + argc);
  return fallow::CommandLine::main(
      argc, argv, "fallow-bench", "Measures Fallow on this cluster.",
      [&](const auto& line) { fallow::bench::declare(line, arguments); });
}
