#include "client/tools/run/kept_programs.hpp"

#include <unistd.h>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

/// Stored.
struct ProgramRecord {
  std::uint32_t word = 0;
  std::string path{};
  std::int64_t changed = 0;

  void fields(auto& visit) { visit(word, path, changed); }
};

bool is_interpreter(std::string_view path) {
  std::string_view name = path.substr(path.rfind('/') + 1);
  name = name.substr(0, name.find_first_of("0123456789"));
  return std::ranges::count(
             std::array<std::string_view, 12>{"Rscript", "bash", "dash", "julia", "lua", "node",
                                              "octave", "perl", "python", "ruby", "sh", "zsh"},
             name) > 0;
}

/// 0 if there is no such file.
std::int64_t time_of_change(const std::string& path) {
  std::error_code absent;
  const FileState state = state_of(std::filesystem::canonical(path, absent));
  return state.type == FileState::Type::file && state.size <= limits::kCode ? state.changed : 0;
}

std::string copy_in(const std::string& folder, std::uint32_t word) {
  return fmt::format("{}/program.{}", folder, word);
}

}  // namespace

std::string keep_programs(const std::vector<std::string>& command,
                          const std::vector<std::string>& words, const std::string& folder) {
  std::vector<ProgramRecord> records;
  const auto keep = [&](std::size_t word, const std::string& name) {
    std::error_code absent;
    const std::string path = std::filesystem::absolute(name, absent);
    // A word that has a placeholder differs from item to item.
    if (command[word] != words[word] || time_of_change(path) == 0 || is_systems(path) ||
        access(path.c_str(), R_OK) != 0)
      return;
    records.push_back({static_cast<std::uint32_t>(word), path, time_of_change(path)});
    copy_contents(path, copy_in(folder, records.back().word));
  };
  if (command.empty() || words.empty()) return wire::encode(records);
  if (!is_interpreter(words[0])) {
    keep(0, words[0].find('/') != std::string::npos ? words[0] : find_program(words[0]));
    return wire::encode(records);
  }
  for (std::size_t word = 1; word < command.size(); ++word) {
    if (words[word] == "-c" || words[word] == "-m" || words[word] == "-n" || words[word] == "-s")
      break;
    if (words[word].starts_with('-')) continue;
    keep(word, words[word]);
    break;
  }
  return wire::encode(records);
}

std::vector<KeptProgram> kept_programs_in(const std::string& record, const std::string& folder) {
  std::vector<KeptProgram> kept;
  for (const auto& [word, path, changed] : wire::decode<std::vector<ProgramRecord>>(record))
    kept.emplace_back(word, path, changed, copy_in(folder, word));
  return kept;
}

ProgramCopies::ProgramCopies(const std::vector<KeptProgram>& kept,
                             std::vector<std::string>& words) {
  namespace fs = std::filesystem;
  for (const auto& [word, path, changed, copy] : kept) {
    const std::int64_t now = time_of_change(path);
    if (now == changed) continue;
    if (access(copy.c_str(), R_OK) != 0) {
      if (now == 0) continue;  // In a container, say, which has other paths.
      fail(ErrorCode::bad_code,
           "{} has changed since the batch was detached, and this node cannot read its copy {}. "
           "Detach it again",
           quote(path), quote(copy));
    }
    if (now != 0 && fs::file_size(path) == fs::file_size(copy) &&
        read_file(path) == read_file(copy))
      continue;
    std::error_code failure;
    const fs::path place = now != 0 ? fs::canonical(path) : fs::path(path);
    const fs::path beside = place.parent_path() /
                            fmt::format(".fallow-{}-{}", random_hex(4), place.filename().string());
    words.at(word) = fs::copy_file(copy, beside, failure) ? made_.emplace_back(beside) : copy;
  }
}

ProgramCopies::~ProgramCopies() {
  for (const std::string& path : made_) unlink(path.c_str());
}

}  // namespace fallow::cli
