#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <unordered_map>

#include "client/code/code_file.hpp"
#include "client/tools/cli/batch.hpp"
#include "client/tools/cli/commands.hpp"
#include "client/tools/cli/detach.hpp"
#include "client/tools/cli/files.hpp"
#include "client/tools/cli/kept_code.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "client/tools/cli/lines.hpp"
#include "client/tools/cli/results_folder.hpp"
#include "client/tools/run/file_use.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

struct MapArguments {
  BatchOptions batch;
  std::string function;
  std::vector<std::string> files;
  std::string list;
};

std::string_view file_name_in(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string result_of(const std::string& file, const std::string& folder) {
  return fmt::format("{}/{}", folder, file_name_in(file));
}

/// People leave blanks around a name, but a file may really have them.
std::string as_meant(const std::string& line) {
  std::error_code ignored;
  const std::string_view bare = trim(line);
  return bare.size() == line.size() || std::filesystem::exists(line, ignored) ? line
                                                                              : std::string(bare);
}

void refuse_clashes(const std::vector<std::string>& files) {
  std::unordered_map<std::string_view, const std::string*> by_name;
  for (const std::string& file : files) {
    const std::string_view name = file_name_in(file);
    if (name.empty() || name == "." || name == "..") continue;  // A folder, which fails alone.
    if (const auto [first, is_new] = by_name.emplace(name, &file); !is_new) {
      if (*first->second == file)
        fail(ErrorCode::invalid_argument, "{} is given twice. Give each input once", quote(file));
      fail(ErrorCode::invalid_argument,
           "{} and {} have one file name, so one result would replace the other. Rename one, or "
           "map them into different folders",
           quote(*first->second), quote(file));
    }
  }
}

/// A result is written through a link, which may lead to any of the inputs.
void refuse_overwriting(const std::vector<std::string>& files, const std::string& folder) {
  std::map<std::pair<dev_t, ino_t>, const std::string*> results;
  struct stat status{};
  for (const std::string& file : files) {
    if (stat(result_of(file, folder).c_str(), &status) == 0 && S_ISREG(status.st_mode))
      results[{status.st_dev, status.st_ino}] = &file;
  }
  if (results.empty()) return;
  for (const std::string& file : files) {
    if (stat(file.c_str(), &status) != 0) continue;
    if (const auto found = results.find({status.st_dev, status.st_ino}); found != results.end()) {
      fail(ErrorCode::invalid_argument,
           "the result of {} would replace {}. Choose another --output-dir", quote(*found->second),
           found->second == &file ? "it" : quote(file));
    }
  }
}

InputFile read_input(const std::string& file) {
  return {file == "-" ? "./-" : file, limits::kPayload};
}

class FileTasks final : public Tasks {
 public:
  /// `code` is the digest of all that decides a result, besides its input.
  FileTasks(std::vector<std::string> files, const BatchOptions& options, std::string code,
            std::string code_copy)
      : folder_(options.output_folder, !options.resumes),
        code_(std::move(code)),
        files_(std::move(files)),
        code_copy_(std::move(code_copy)),
        resumes_(options.resumes) {}

  Indices take_over() override {
    if (!resumes_) return {};
    Indices done;
    std::map<std::string, std::string> kept;
    for (std::size_t index = 0; index < files_.size(); ++index) {
      const std::string origin = origin_if_done(files_[index]);
      if (origin.empty()) continue;
      kept[std::string(file_name_in(files_[index]))] = origin;
      done.push_back(index);
    }
    for (const auto& [name, origin] : folder_.records()) {
      if (!kept.contains(name) && name.find('/') == std::string::npos) folder_.set_aside(name);
    }
    folder_.replace_records(std::move(kept));
    folder_.tell_of_set_aside();
    return done;
  }

  [[nodiscard]] bool has_its_result(std::size_t task) const override {
    const std::string name(file_name_in(files_[task]));
    const auto record = folder_.records().find(name);
    return std::filesystem::exists(folder_.path_of(name)) && record != folder_.records().end() &&
           record->second.starts_with(code_);
  }

  void adjust(detail::Binding& binding) override { binding.code_copy = code_copy_; }

  [[nodiscard]] std::size_t count() const override { return files_.size(); }
  [[nodiscard]] std::string name(std::size_t task) const override {
    return printable(files_[task]);
  }

  void start(std::size_t task, const Function& /*function*/, const Launch& launch) override {
    or_set_aside(task, [&] {
      const InputFile input = read_input(files_[task]);
      digests_[task] = sha256(input.text());
      detail::CallInput call_input{.bytes = input.bytes()};
      launch(call_input);
    });
  }

  void finish(std::size_t task, const Function& /*function*/, detail::AsyncCall* async_call,
              Outcome& outcome) override {
    const std::string name(file_name_in(files_[task]));
    const std::string digest = digests_.extract(task).mapped();
    const Buffer reply = or_set_aside(task, [&] { return Future<Buffer>(async_call).get(); });
    folder_.record(name, "");
    OutputFile(folder_.path_of(name)).commit(reply.text());
    folder_.record(name, origin_of(digest, reply.text()));
    outcome.files = {folder_.path_of(name), folder_.path_of_records()};
  }

  void tell_of_set_aside() { folder_.tell_of_set_aside(); }

 private:
  /// An earlier batch's result must not stand for an input that has failed.
  template <class Step>
  auto or_set_aside(std::size_t task, const Step& step) -> decltype(step()) {
    try {
      return step();
    } catch (const Error&) {
      const std::string name(file_name_in(files_[task]));
      if (folder_.records().contains(name) || !folder_.has_records()) folder_.set_aside(name);
      throw;
    }
  }

  [[nodiscard]] std::string origin_of(const std::string& input, std::string_view result) const {
    return fmt::format("{} {} {}", code_, input, sha256(result));
  }

  [[nodiscard]] std::string origin_if_done(const std::string& file) const {
    namespace fs = std::filesystem;
    const std::string name(file_name_in(file));
    const std::string result = folder_.path_of(name);
    const auto record = folder_.records().find(name);
    try {
      if (!fs::is_regular_file(file) || !fs::is_regular_file(result)) return "";
      // Fallow 0.4 kept no records, and went by the files' times.
      const bool may_be_done =
          folder_.has_records()
              ? record != folder_.records().end() && record->second.starts_with(code_)
              : fs::last_write_time(result) >= fs::last_write_time(file);
      if (!may_be_done) return "";
      const std::string origin =
          origin_of(sha256(read_input(file).text()), read_input(result).text());
      return !folder_.has_records() || origin == record->second ? origin : "";
    } catch (const std::runtime_error&) {
      return "";  // It fails by name when its turn comes.
    }
  }

  ResultsFolder folder_;
  std::string code_;
  std::vector<std::string> files_;
  std::string code_copy_;
  bool resumes_;
  std::map<std::size_t, std::string> digests_;  ///< Of the inputs that are out.
};

/// Checks all that it can. Returns the files, and the digest for FileTasks.
KeptInputs read_map_inputs(MapArguments& arguments) {
  const BatchOptions& options = arguments.batch;
  options.check();
  if (options.output_folder.empty())
    fail(ErrorCode::invalid_argument, "give --output-dir, the folder for the results");
  if (arguments.files.empty() && arguments.list.empty())
    fail(ErrorCode::invalid_argument, "give the input files, or a list of them with --files-from");
  const LeaseOptions& lease = options.lease;
  const auto code = client::CodeFile::read(lease.code, lease.abi);
  client::find_function(code.functions, arguments.function, lease.code);
  if (!arguments.list.empty()) {
    for (const Line& line : read_lines(arguments.list))
      arguments.files.push_back(as_meant(line.text));
  }
  refuse_clashes(arguments.files);
  refuse_overwriting(arguments.files, options.output_folder);
  std::vector<std::string> setting{code.identity(), arguments.function, lease.variant,
                                   lease.container};
  // As they were given, so that a folder can be moved with its data.
  append(setting, lease.mounts);
  for (const auto& [name, file] : dependencies_of(code))
    setting.push_back(std::to_string(with_contents(file, state_of(file)).contents));
  return {{"files", wire::encode(std::exchange(arguments.files, {}))},
          {"setting", sha256(join(setting, "\n"))}};
}

int run_map(MapArguments& arguments, BatchJournal* journal) {
  const BatchOptions& options = arguments.batch;
  const std::string& code = options.lease.code;
  KeptInputs inputs = journal != nullptr ? read_kept_inputs(*journal) : read_map_inputs(arguments);
  auto files = wire::decode<std::vector<std::string>>(inputs.at("files"));
  if (options.detaches && journal == nullptr) {
    agent::Draft draft;
    keep_code(options.lease, draft.path());
    return detach(options, draft, inputs,
                  {.label = fmt::format("{} {}", code, arguments.function),
                   .count = files.size(),
                   .kind = agent::BatchKind::files});
  }
  if (journal != nullptr) use_kept_libraries(arguments.batch.lease, journal->folder());
  FileTasks tasks(std::move(files), options, std::exchange(inputs, {}).at("setting"),
                  journal != nullptr ? client::copy_of_code(code, journal->folder()) : "");
  const int status = run_batch(options, arguments.function, tasks, journal);
  tasks.tell_of_set_aside();
  return status;
}

}  // namespace

void add_map(const CommandLine& fallow, std::vector<std::string> words) {
  const auto arguments = std::make_shared<MapArguments>();
  BatchOptions& batch = arguments->batch;
  batch.arguments = std::move(words);
  const CommandLine line = fallow.subcommand("map", "Call a function on each of many files");
  add_code_and_function(line, batch.lease, arguments->function);
  line.rest("FILE", arguments->files, "The inputs");
  line.option("--files-from", "LIST", arguments->list,
              "A file that names more inputs, one to a line; - is standard input");
  line.option("--output-dir", "DIR", batch.output_folder,
              "Each result goes here, under its input's file name");
  add_batch_options(line, batch);
  line.action([arguments] {
    return as_batch_command([&](BatchJournal* journal) { return run_map(*arguments, journal); });
  });
}

}  // namespace fallow::cli
