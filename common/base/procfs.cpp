#include "common/base/procfs.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <utility>

#include "common/base/text.hpp"

namespace fallow {
namespace {

std::vector<pid_t> numbers_in_folder(const std::string& folder) {
  std::vector<pid_t> numbers;
  std::error_code error;
  // The process may go while its folder is read.
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto number = to_number<pid_t>(entry->path().filename().string()))
      numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

std::optional<ProcessStatus> process_status(pid_t pid) {
  // The name in brackets is the process's own choice, and may hold anything.
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line, '\0');
  const auto fields = split(line.substr(line.rfind(')') + 1), ' ');
  if (fields.size() <= 20) return {};
  return ProcessStatus{to_number<pid_t>(fields[2]).value_or(0),
                       fields[1] == "X" || (fields[1] == "Z" && fields[18] == "1"),
                       to_number<std::uint64_t>(fields[20]).value_or(0)};
}

std::vector<pid_t> threads_of(pid_t pid) {
  return numbers_in_folder(fmt::format("/proc/{}/task", pid));
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code error;
  // Not every kernel has these lists, but reading every process takes long on a large node.
  if (std::filesystem::exists(fmt::format("/proc/{0}/task/{0}/children", parent), error)) {
    for (const pid_t thread : threads_of(parent)) {
      std::ifstream list(fmt::format("/proc/{}/task/{}/children", parent, thread));
      for (pid_t child = 0; list >> child;) children.push_back(child);
    }
    return children;
  }
  for (const pid_t pid : numbers_in_folder("/proc")) {
    const auto status = process_status(pid);
    if (status && status->parent == parent) children.push_back(pid);
  }
  return children;
}

std::vector<pid_t> descendants_of(pid_t ancestor) {
  std::map<pid_t, std::vector<pid_t>> children;
  for (const pid_t pid : numbers_in_folder("/proc")) {
    const auto status = process_status(pid);
    if (status && !status->is_zombie) children[status->parent].push_back(pid);
  }
  std::vector<pid_t> found = std::exchange(children[ancestor], {});
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (const pid_t child : std::exchange(children[found[i]], {})) found.push_back(child);
  }
  return found;
}

}  // namespace fallow
