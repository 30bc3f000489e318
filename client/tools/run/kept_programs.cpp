#include "client/tools/run/kept_programs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/process.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/limits.hpp"

namespace fallow::cli {
namespace {

/// By then an interpreter other than a shell has read all of its script.
constexpr Duration kReadWithin = 2s;

/// Stored.
struct ProgramRecord {
  std::uint32_t word = 0;
  std::string path{};
  std::int64_t changed = 0;

  void fields(auto& visit) { visit(word, path, changed); }
};

bool is_file(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent);
}

/// Without its folder and its version.
std::string_view family_of(std::string_view program) {
  const std::string_view name = program.substr(program.rfind('/') + 1);
  return name.substr(0, name.find_first_of("0123456789"));
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool is_shell(std::string_view program) {
  return is_among(family_of(program), {"bash", "csh", "dash", "ksh", "sh", "tcsh", "zsh"});
}

/// The letters of its options that stand in place of a script. Nothing if it is no interpreter.
std::optional<std::string_view> letters_for_no_script(std::string_view program) {
  if (is_shell(program)) return "cs";
  if (is_among(family_of(program), {"pypy", "python"})) return "cm";
  if (is_among(family_of(program), {"Rscript", "julia", "lua", "node", "octave", "perl", "ruby"}))
    return "eE";
  return {};
}

/// One that runs the command that follows its own arguments.
bool is_wrapper(std::string_view program) {
  return is_among(family_of(program),
                  {"conda", "env", "ionice", "mamba", "micromamba", "mpiexec", "mpirun", "nice",
                   "nohup", "numactl", "pixi", "stdbuf", "taskset", "time", "timeout", "uv"});
}

/// The place of the word that names the tool or its script, and that file.
std::optional<std::pair<std::size_t, std::string>> find_code(
    const std::vector<std::string>& words) {
  std::size_t at = 0;
  std::string program;
  for (; at < words.size(); ++at) {
    if (letters_for_no_script(words[at]) || family_of(words[at]).ends_with("awk")) break;
    program = words[at].find('/') != std::string::npos ? words[at] : find_program(words[at]);
    const bool is_program = is_file(program) && access(program.c_str(), X_OK) == 0;
    if (!is_wrapper(words[at]) && (at == 0 || is_program)) return std::pair(at, program);
  }
  if (at == words.size()) return {};
  const auto letters = letters_for_no_script(words[at]);
  for (++at; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (letters && word.starts_with('-') && !word.starts_with("--") &&
        letters->find(word.back()) != std::string::npos)
      break;
    if (is_file(word) && (letters || words[at - 1] == "-f")) return std::pair(at, word);
  }
  return {};
}

/// 0 if there is no such file.
std::int64_t time_of_change(const std::string& path) {
  std::error_code absent;
  const FileState state = state_of(std::filesystem::canonical(path, absent));
  return state.type == FileState::Type::file && state.size <= limits::kCode ? state.changed : 0;
}

ino_t inode_of(const std::string& path) {
  struct stat facts{};
  return stat(path.c_str(), &facts) == 0 ? facts.st_ino : 0;
}

bool have_same_contents(const std::string& one, const std::string& other) {
  return is_file(one) && is_file(other) &&
         std::filesystem::file_size(one) == std::filesystem::file_size(other) &&
         read_file(one) == read_file(other);
}

bool is_for_a_shell(const std::string& path) {
  std::array<char, 128> line{};
  std::ifstream(path).getline(line.data(), line.size());
  return line[0] == '#' && std::ranges::any_of(split(line.data(), ' '), is_shell);
}

std::string copy_in(const std::string& folder, std::uint32_t word) {
  return fmt::format("{}/program.{}", folder, word);
}

std::string prefix_of_copies(const std::string& kept_copy) {
  return fmt::format(".fallow-{:08x}",
                     static_cast<std::uint32_t>(std::hash<std::string>()(kept_copy)));
}

}  // namespace

std::string keep_programs(const std::vector<std::string>& command,
                          const std::vector<std::string>& words, const std::string& folder) {
  std::vector<ProgramRecord> records;
  // A word that has a placeholder differs from item to item.
  if (const auto code = find_code(words);
      code && code->first < command.size() && command[code->first] == words[code->first]) {
    std::error_code absent;
    const std::string path = std::filesystem::absolute(code->second, absent);
    if (time_of_change(path) != 0 && !is_systems(path) && access(path.c_str(), R_OK) == 0) {
      records.push_back({static_cast<std::uint32_t>(code->first), path, time_of_change(path)});
      copy_contents(path, copy_in(folder, records.back().word));
    }
  }
  return wire::encode(records);
}

std::vector<KeptProgram> kept_programs_in(const std::string& record, const std::string& folder) {
  std::vector<KeptProgram> kept;
  for (const auto& [word, path, changed] : wire::decode<std::vector<ProgramRecord>>(record))
    kept.emplace_back(word, path, changed, copy_in(folder, word));
  return kept;
}

void remove_copies_beside(const std::vector<KeptProgram>& kept) {
  namespace fs = std::filesystem;
  for (const auto& [word, path, changed, copy] : kept) {
    if (time_of_change(path) == changed) continue;
    std::error_code failure;
    const std::string prefix = prefix_of_copies(copy);
    for (fs::directory_iterator at(fs::weakly_canonical(path, failure).parent_path(), failure), end;
         at != end; at.increment(failure)) {
      if (at->path().filename().string().starts_with(prefix)) unlink(at->path().c_str());
    }
  }
}

ProgramCopies::ProgramCopies(const std::vector<KeptProgram>& kept,
                             std::vector<std::string>& words) {
  namespace fs = std::filesystem;
  for (const auto& [word, path, changed, copy] : kept) {
    const std::int64_t now = time_of_change(path);
    const bool has_copy = now != changed && access(copy.c_str(), R_OK) == 0;
    if (now != changed && !has_copy) {
      if (now == 0) continue;  // In a container, say, which has other paths.
      fail(ErrorCode::bad_code,
           "{} has changed since the batch was detached, and this node cannot read its copy {}. "
           "Detach it again",
           quote(path), quote(copy));
    }
    if (now == changed || have_same_contents(path, copy)) {
      const bool is_read_slowly =
          (word > 0 && std::ranges::any_of(std::span(words).first(word), is_shell)) ||
          is_for_a_shell(path);
      originals_.push_back({path, copy, now, inode_of(path), is_read_slowly});
      continue;
    }
    std::error_code failure;
    const fs::path place = fs::weakly_canonical(path);
    const fs::path beside =
        place.parent_path() /
        fmt::format("{}{}-{}", prefix_of_copies(copy), random_hex(4), place.filename().string());
    words.at(word) = fs::copy_file(copy, beside, failure) ? made_.emplace_back(beside) : copy;
  }
}

std::string ProgramCopies::edited_meanwhile() const {
  for (const auto& [path, copy, changed, inode, is_read_slowly] : originals_) {
    const std::int64_t now = time_of_change(path);
    const bool is_at_start = now == 0 ? Clock::now() < began_ + kReadWithin
                                      : now / 1'000'000 < began_ms_ + kReadWithin / 1ms;
    if (now != changed && (is_at_start || (is_read_slowly && inode_of(path) == inode)) &&
        !have_same_contents(path, copy))
      return path;
  }
  return "";
}

ProgramCopies::~ProgramCopies() {
  for (const std::string& path : made_) unlink(path.c_str());
}

}  // namespace fallow::cli
