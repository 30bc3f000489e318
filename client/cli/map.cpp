#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <unordered_map>

#include "client/cli/batch.hpp"
#include "client/cli/commands.hpp"
#include "client/cli/files.hpp"
#include "client/cli/lease_options.hpp"
#include "client/cli/lines.hpp"
#include "client/lib/code_file.hpp"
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
    if (name.empty() || name == "." || name == "..")
      fail(ErrorCode::invalid_argument, "{} does not name a file. Give the files in it",
           quote(file));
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

class FileTasks final : public Tasks {
 public:
  FileTasks(std::vector<std::string> files, const BatchOptions& options)
      : folder_(options.output_folder) {
    refuse_clashes(files);
    refuse_overwriting(files, folder_);
    for (std::string& file : files) {
      if (options.resumes && has_fresh_result(file)) {
        ++done_before;
      } else {
        files_.push_back(std::move(file));
      }
    }
  }

  [[nodiscard]] std::size_t count() const override { return files_.size(); }
  [[nodiscard]] std::string name(std::size_t task) const override {
    return printable(files_[task]);
  }

  detail::Job* start(std::size_t task, const Function& function) override {
    const InputFile input(files_[task] == "-" ? "./-" : files_[task], limits::kPayload);
    detail::Parcel parcel{.bytes = input.bytes()};
    return detail::Core::start(function, parcel);
  }

  void finish(std::size_t task, detail::Job* job) override {
    const Buffer reply = Future<Buffer>(job).get();
    OutputFile(result_of(files_[task], folder_)).commit(reply.text());
  }

 private:
  [[nodiscard]] bool has_fresh_result(const std::string& file) const {
    struct stat result{};
    struct stat input{};
    if (stat(result_of(file, folder_).c_str(), &result) != 0 || stat(file.c_str(), &input) != 0)
      return false;
    return S_ISREG(result.st_mode) && std::tie(result.st_mtim.tv_sec, result.st_mtim.tv_nsec) >=
                                          std::tie(input.st_mtim.tv_sec, input.st_mtim.tv_nsec);
  }

  std::string folder_;
  std::vector<std::string> files_;
};

int run_map(MapArguments& arguments) {
  const BatchOptions& options = arguments.batch;
  if (options.output_folder.empty())
    fail(ErrorCode::invalid_argument, "give --output-dir, the folder for the results");
  if (arguments.files.empty() && arguments.list.empty())
    fail(ErrorCode::invalid_argument, "give the input files, or a list of them with --files-from");
  const std::string& code = options.lease.code;
  client::find_function(client::CodeFile::read(code, options.lease.abi).functions,
                        arguments.function, code);
  if (!arguments.list.empty()) {
    for (const Line& line : read_lines(arguments.list))
      arguments.files.push_back(as_meant(line.text));
  }
  FileTasks tasks(std::move(arguments.files), options);
  prepare_folder(options.output_folder);
  return run_batch(options, arguments.function, tasks);
}

}  // namespace

void add_map(const CommandLine& fallow) {
  const auto arguments = std::make_shared<MapArguments>();
  BatchOptions& batch = arguments->batch;
  const CommandLine line = fallow.subcommand("map", "Call a function on each of many files");
  add_code_and_function(line, batch.lease, arguments->function);
  line.rest("FILE", arguments->files, "The inputs");
  line.option("--files-from", "LIST", arguments->list,
              "A file that names more inputs, one to a line; - is standard input");
  line.option("--output-dir", "DIR", batch.output_folder,
              "Each result goes here, under its input's file name");
  add_batch_options(line, batch);
  line.action([arguments] { return run_map(*arguments); });
}

}  // namespace fallow::cli
