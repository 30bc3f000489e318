#include "client/tools/run/use_records.hpp"

#include <algorithm>
#include <filesystem>
#include <sstream>
#include <unordered_set>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/image/mounts.hpp"

namespace fallow::cli {
namespace {

namespace fs = std::filesystem;
using Entry = UseRecords::Entry;

constexpr std::string_view kUseKey = "use ";
constexpr std::string_view kListingKey = "listing ";
constexpr std::string_view kNameKey = "name ";
constexpr std::string_view kTryKey = "try ";
/// No path has it.
constexpr std::string_view kSeparator = "//";

/// What Python, editors and NFS leave for a while.
bool is_temporary(const std::string& name) {
  return name == "__pycache__" || name.starts_with(".#") || name.starts_with(".nfs") ||
         (name.starts_with('.') && name.ends_with(".swp"));
}

std::vector<std::string> names_from(const std::string& text) {
  return text.empty() ? std::vector<std::string>() : split(text, '/');
}

std::string text_of(const Entry& entry) {
  const FileState& state = entry.state;
  return fmt::format("{} {} {} {} {} {} {:d} {}{}{}", static_cast<char>(entry.use),
                     static_cast<char>(state.type), state.size, state.modified, state.changed,
                     state.contents, state.is_executable, entry.path, kSeparator,
                     join(entry.differences, "/"));
}

std::optional<Entry> entry_from(const std::string& text) {
  std::istringstream in(text);
  char use = 0;
  char type = 0;
  FileState state;
  in >> use >> type >> state.size >> state.modified >> state.changed >> state.contents >>
      state.is_executable;
  const std::size_t end = text.rfind(kSeparator);
  if (!in.ignore() || end == std::string::npos) return std::nullopt;
  state.type = static_cast<FileState::Type>(type);
  const auto start = static_cast<std::size_t>(in.tellg());
  return Entry{static_cast<Use>(use), state, text.substr(start, end - start),
               names_from(text.substr(end + kSeparator.size()))};
}

/// Such as "1-400,417".
std::string as_ranges(const std::set<std::size_t>& numbers) {
  std::vector<std::string> ranges;
  for (auto next = numbers.begin(); next != numbers.end();) {
    const std::size_t first = *next;
    std::size_t last = first;
    for (++next; next != numbers.end() && *next == last + 1; ++next) ++last;
    ranges.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return join(ranges, ",");
}

}  // namespace

UseRecords::UseRecords(ResultsFolder& folder, const std::vector<std::string>& mounts)
    : folder_(folder), folder_path_(fs::canonical(folder.path_of(""))) {
  for (const std::string& text : mounts) {
    mounts_.push_back(image::parse_mount(text));
    std::error_code ignored;
    mounts_.back().source = fs::weakly_canonical(mounts_.back().source, ignored);
  }
  for (const auto& [key, text] : folder.records()) {
    if (key.starts_with(kListingKey))
      first_listings_[key.substr(kListingKey.size())] = names_from(text);
    if (key.starts_with(kNameKey) && !text.empty())
      batchs_names_[key.substr(kNameKey.size())] = {text.substr(1), text[0] == '-'};
    if (const auto words = split(key, ' '); key.starts_with(kTryKey) && words.size() == 3)
      tries_.emplace(words[1], words[2]);
    if (!key.starts_with(kUseKey)) continue;
    const auto number = to_number<std::size_t>(key.substr(kUseKey.size()));
    if (auto entry = entry_from(text); entry && number) {
      numbers_[text] = *number;
      entries_[*number] = std::move(*entry);
    }
  }
  for (const char* stream : {"/proc/self/fd/1", "/proc/self/fd/2"}) {
    if (std::error_code ignored; fs::is_regular_file(stream, ignored))
      logs_.insert(fs::read_symlink(stream, ignored));
  }
  for (const std::string& log : logs_) batchs_names_[log] = {};
}

std::string UseRecords::outside(const std::string& path) const {
  const wire::Mount* nearest = nullptr;
  for (const wire::Mount& mount : mounts_) {
    if (is_within(path, mount.target) &&
        (nearest == nullptr || mount.target.size() > nearest->target.size()))
      nearest = &mount;
  }
  return nearest == nullptr ? path : nearest->source + path.substr(nearest->target.size());
}

bool UseRecords::is_fallows(const std::string& path) const {
  if (logs_.contains(path)) return true;
  if (!path.starts_with(folder_path_ + "/")) return false;
  const fs::path name = path.substr(folder_path_.size() + 1);
  const fs::path ending = name.extension();
  return name.native().starts_with(".fallow") ||
         (to_number<std::size_t>(fs::path(name).replace_extension().native()) &&
          (ending == ".out" || ending == ".err" || ending == ".status"));
}

std::vector<std::string> UseRecords::differences(const std::string& folder,
                                                 const std::vector<std::string>& one,
                                                 const std::vector<std::string>& other) const {
  std::vector<std::string> names;
  std::ranges::set_symmetric_difference(one, other, std::back_inserter(names));
  std::erase_if(names, [&](const std::string& name) {
    const std::string path = fs::path(folder) / name;
    return is_temporary(name) || batchs_names_.contains(path) || is_fallows(path);
  });
  return names;
}

Entry UseRecords::entry_for(const ReportedUse& reported) {
  const auto& [use, workers_path, names] = reported;
  if (use.use == Use::unseen) return {use.use, {}, workers_path};
  Entry entry{use.use, use.state, outside(workers_path)};
  const std::string inner = is_listing(use.use) ? entry.path + "/." : entry.path;
  const std::pair folder(inner.substr(0, inner.rfind('/')), use.folder);
  const bool is_shared =
      shared_folders_.contains(folder) || identity_of_folder(inner) == use.folder;
  if (is_shared) {
    shared_folders_.insert(folder);
  } else {
    // It is the node's or a container's own. What this machine has there stands for it.
    entry.state = state_of(entry.path);
    if (use.state.contents != 0) entry.state = with_contents(entry.path, entry.state);
  }
  if (!is_listing(use.use)) return entry;
  const std::vector<std::string>& listed = is_shared ? names : names_in(entry.path);
  const auto [first, is_new] = first_listings_.try_emplace(entry.path, listed);
  if (is_new) folder_.record(std::string(kListingKey) + entry.path, join(listed, "/"));
  entry.differences = differences(entry.path, first->second, listed);
  return entry;
}

std::size_t UseRecords::number_of(Entry entry) {
  const std::size_t next = entries_.empty() ? 1 : entries_.rbegin()->first + 1;
  const auto [known, is_new] = numbers_.try_emplace(text_of(entry), next);
  if (!is_new) return known->second;
  folder_.record(fmt::format("{}{}", kUseKey, next), known->first);
  entries_[next] = std::move(entry);
  return next;
}

std::string UseRecords::add(const std::string& command, const std::vector<ReportedUse>& uses) {
  std::set<std::size_t> numbers;
  std::set<std::string> paths;
  bool has_gone_on = false;
  const auto [first, last] = tries_.equal_range(command);
  for (const ReportedUse& reported : uses) {
    Entry entry = entry_for(reported);
    if (first != last) paths.insert(entry.path);
    if (std::get<FileUse>(reported).was_found && first != last) {
      const auto name = batchs_names_.find(entry.path);
      has_gone_on = has_gone_on || (name != batchs_names_.end() && name->second.maker == command);
    }
    if (!is_fallows(entry.path)) numbers.insert(number_of(std::move(entry)));
  }
  // Its checkpoint was made from what the earlier try had read.
  for (auto tried = first; has_gone_on && tried != last; ++tried) {
    for (const Entry* entry : entries_in(tried->second).value_or(std::vector<const Entry*>())) {
      if (!paths.contains(entry->path) && !is_fallows(entry->path))
        numbers.insert(number_of(*entry));
    }
  }
  tries_.erase(first, last);
  return as_ranges(numbers);
}

void UseRecords::add_reads_of_try(const std::string& command,
                                  const std::vector<ReportedUse>& uses) {
  std::set<std::size_t> numbers;
  for (const ReportedUse& reported : uses) numbers.insert(number_of(entry_for(reported)));
  const std::string& ranges = tries_.emplace(command, as_ranges(numbers))->second;
  folder_.record(fmt::format("{}{} {}", kTryKey, command, ranges), "");
}

void UseRecords::add_name(const std::string& command, const std::string& path, bool is_removed) {
  const std::string here = outside(path);
  Name& name = batchs_names_[here];
  name = {is_removed ? name.maker : command, is_removed};
  folder_.record(std::string(kNameKey) + here, name.text());
}

std::optional<bool> UseRecords::is_removed_by_a_line(const std::string& path) const {
  const auto name = batchs_names_.find(path);
  return name == batchs_names_.end() ? std::nullopt : std::optional(name->second.is_removed);
}

std::optional<std::vector<const Entry*>> UseRecords::entries_in(const std::string& ranges) const {
  std::vector<const Entry*> found;
  for (const std::string& range :
       ranges.empty() ? std::vector<std::string>() : split(ranges, ',')) {
    const auto first = to_number<std::size_t>(range.substr(0, range.find('-')));
    const auto last = to_number<std::size_t>(range.substr(range.find('-') + 1));
    if (!first || !last) return std::nullopt;
    auto entry = entries_.find(*first);
    for (std::size_t number = *first; number <= *last; ++number, ++entry) {
      if (entry == entries_.end() || entry->first != number) return std::nullopt;
      found.push_back(&entry->second);
    }
  }
  return found;
}

std::vector<std::string> UseRecords::changes_since(const Entry& listing) const {
  const auto first = first_listings_.find(listing.path);
  if (first == first_listings_.end()) return {"."};
  return differences(listing.path, listing.differences,
                     differences(listing.path, first->second, names_in(listing.path)));
}

std::map<std::string, std::string> UseRecords::keep_only(std::vector<std::string> ranges,
                                                         const std::set<std::string>& unfinished) {
  std::map<std::string, std::string> records;
  std::erase_if(tries_, [&](const auto& tried) { return !unfinished.contains(tried.first); });
  for (const auto& [command, text] : tries_) {
    records[fmt::format("{}{} {}", kTryKey, command, text)] = "";
    ranges.push_back(text);
  }
  std::unordered_set<const Entry*> needed;
  for (const std::string& text : ranges) {
    for (const Entry* entry : entries_in(text).value_or(std::vector<const Entry*>()))
      needed.insert(entry);
  }
  std::erase_if(entries_, [&](const auto& entry) { return !needed.contains(&entry.second); });
  std::erase_if(numbers_, [&](const auto& known) { return !entries_.contains(known.second); });

  std::set<std::string> listed;
  std::set<std::string> used = logs_;
  for (const auto& [text, number] : numbers_) {
    records[fmt::format("{}{}", kUseKey, number)] = text;
    const Entry& entry = entries_.at(number);
    (is_listing(entry.use) ? listed : used).insert(entry.path);
  }
  std::erase_if(first_listings_, [&](const auto& first) { return !listed.contains(first.first); });
  for (const auto& [path, names] : first_listings_)
    records[std::string(kListingKey) + path] = join(names, "/");
  std::erase_if(batchs_names_, [&](const auto& name) {
    return !listed.contains(fs::path(name.first).parent_path()) && !used.contains(name.first) &&
           !tries_.contains(name.second.maker);
  });
  for (const auto& [path, name] : batchs_names_)
    records[std::string(kNameKey) + path] = name.text();
  return records;
}

}  // namespace fallow::cli
