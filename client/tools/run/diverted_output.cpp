#include "client/tools/run/diverted_output.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "client/tools/run/checkpoint_folder.hpp"
#include "common/base/fail.hpp"
#include "common/base/process.hpp"
#include "common/base/procfs.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;

/// Whether it is a file with a name, to which the descriptor only writes, and does not append.
/// What is also open for reading is a database, shared memory, or a file that the tool goes on in.
bool is_written_afresh(const OpenFile& file) {
  std::ifstream facts(fmt::format("/proc/{}/fdinfo/{}", file.pid, file.number));
  for (std::string word; facts >> word && word != "flags:";) {
  }
  int flags = 0;
  facts >> std::oct >> flags;
  struct stat status{};
  return (flags & (O_ACCMODE | O_APPEND)) == O_WRONLY && stat(file.target.c_str(), &status) == 0 &&
         S_ISREG(status.st_mode);
}

std::map<std::string, std::string> find_places(const std::string& folder, const UsedFiles* files) {
  const std::vector<OpenFile> open_files = open_files_of_line();
  const auto is_read = [&](const std::string& pipe) {
    return std::ranges::any_of(open_files, [&](const OpenFile& other) {
      return !other.is_for_writing && other.target == pipe;
    });
  };
  std::map<std::string, std::string> places;
  for (const OpenFile& file : open_files) {
    if (!file.is_for_writing || is_within(file.target, folder)) continue;
    if (is_written_afresh(file)) {
      places[file.target] = quote(file.target);
    } else if ((file.number == "1" || file.number == "2") && is_read(file.target) &&
               file.target != "/dev/null") {
      places[file.target] = "a pipe";
    }
  }
  if (files == nullptr) return places;
  for (const std::string& path : files->emptied_and_appended()) places[path] = quote(path);
  return places;
}

}  // namespace

std::vector<OpenFile> open_files_of_line() {
  std::vector<OpenFile> files;
  for (const pid_t pid : descendants_of(getpid())) {
    std::error_code gone;
    for (fs::directory_iterator link(fmt::format("/proc/{}/fd", pid), gone), end; link != end;
         link.increment(gone)) {
      // The link's own mode says how the file was opened.
      const fs::perms mode = link->symlink_status(gone).permissions();
      const std::string target = fs::read_symlink(*link, gone);
      if (!gone)
        files.push_back({pid, link->path().filename(), target,
                         (mode & fs::perms::owner_write) != fs::perms::none});
    }
  }
  return files;
}

void DivertedOutput::look(const std::string& folder, const UsedFiles* files, bool has_saved,
                          bool is_ending) {
  if (is_lost_) return;
  const auto before = std::exchange(places_, find_places(folder, files));
  const auto lasting = std::ranges::find_if(
      before, [&](const auto& place) { return was_ending_ || places_.contains(place.first); });
  is_lost_ = has_saved && lasting != before.end();
  if (static bool has_told = false; is_lost_ && !std::exchange(has_told, true))
    notice(fmt::format(
        "${} is not saved, since the line's next try would lose what it has written to {}. If it "
        "is interrupted, it starts again. Have the tool print its output, or append it to a file",
        CheckpointFolder::kVariable, lasting->second));
  was_ending_ = was_ending_ || is_ending;
  // The tool may yet save what it has put there.
  if (was_ending_) places_.insert(before.begin(), before.end());
}

}  // namespace fallow::cli
