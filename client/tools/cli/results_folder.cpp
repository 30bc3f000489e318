#include "client/tools/cli/results_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <filesystem>
#include <fstream>

#include "client/tools/cli/files.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRecords = ".fallow/records";
constexpr const char* kLock = ".fallow/lock";
constexpr const char* kSetAside = ".fallow/replaced";
constexpr std::string_view kHeading = "fallow-records 1";
constexpr std::string_view kSpecial = "\n\t\\";
constexpr std::string_view kEscaped = "nt\\";

/// One line, whatever bytes the two have.
std::string line_for(const std::string& result, const std::string& origin) {
  const auto escaped = [](std::string_view text) {
    std::string out;
    for (const char byte : text) {
      const std::size_t special = kSpecial.find(byte);
      out += special == std::string_view::npos ? std::string{byte}
                                               : std::string{'\\', kEscaped[special]};
    }
    return out;
  };
  return fmt::format("\n{}\t{}\t.", escaped(result), escaped(origin));
}

std::string unescaped(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool is_escape = text[at] == '\\' && at + 1 < text.size();
    const char byte = text[is_escape ? ++at : at];
    const std::size_t special = is_escape ? kEscaped.find(byte) : std::string_view::npos;
    out += special == std::string_view::npos ? byte : kSpecial[special];
  }
  return out;
}

}  // namespace

ResultsFolder::ResultsFolder(std::string path, bool is_shared) : path_(std::move(path)) {
  prepare_folder(path_);
  make_folder_for(path_of(kLock));
  lock_.reset(open(path_of(kLock).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  // Some file systems have no locks.
  if (flock(lock_.get(), (is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(ErrorCode::invalid_argument,
                fmt::format("another batch is writing to {}. Let it end, or choose another folder",
                            quote(path_)),
                Error::Retry::later);
  }
  std::ifstream file(path_of(kRecords));
  std::string line;
  had_file_ = static_cast<bool>(std::getline(file, line));
  if (had_file_ && line != kHeading) {
    fail(ErrorCode::invalid_argument,
         "{} is damaged, or of a later release. Upgrade Fallow, or choose another folder",
         quote(path_of(kRecords)));
  }
  while (std::getline(file, line)) {
    // A line that a crash has cut short lacks its last field.
    if (const auto fields = split(line, '\t'); fields.size() == 3 && fields[2] == ".")
      records_[unescaped(fields[0])] = unescaped(fields[1]);
  }
}

std::string ResultsFolder::path_of(std::string_view name) const {
  return fmt::format("{}/{}", path_, name);
}

std::string ResultsFolder::path_of_records() const { return path_of(kRecords); }

void ResultsFolder::record(const std::string& result, const std::string& origin) {
  if (!file_) open_file();
  write_all(file_.get(), line_for(result, origin), quote(path_of(kRecords)));
}

void ResultsFolder::open_file() {
  const std::string path = path_of(kRecords);
  if (!fs::exists(path)) replace_records(records_);
  file_.reset(
      check_system(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), "write " + quote(path)));
}

void ResultsFolder::replace_records(std::map<std::string, std::string> records) {
  records_ = std::move(records);
  std::string text(kHeading);
  for (const auto& [result, origin] : records_) text += line_for(result, origin);
  make_folder_for(path_of(kRecords));
  OutputFile(path_of(kRecords)).commit(text);
  file_.reset();
}

void ResultsFolder::set_aside(const std::string& name) {
  std::error_code ignored;
  if (!fs::is_regular_file(fs::symlink_status(path_of(name), ignored))) return;
  const std::string place = fmt::format("{}/{}", path_of(kSetAside), name);
  make_folder_for(place);
  if (rename(path_of(name).c_str(), place.c_str()) != 0) fail_to_write(place);
  ++set_aside_;
}

void ResultsFolder::tell_of_set_aside() {
  if (set_aside_ == 0) return;
  notice(fmt::format("moved {} of an earlier batch to {}",
                     counted(std::exchange(set_aside_, 0), "file"), quote(path_of(kSetAside))));
}

}  // namespace fallow::cli
