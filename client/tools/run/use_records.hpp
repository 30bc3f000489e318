#pragma once

#include <fallow/client.hpp>
#include <ranges>
#include <set>
#include <unordered_map>

#include "client/tools/cli/results_folder.hpp"
#include "client/tools/run/worker.hpp"
#include "common/wire/sandbox.hpp"

namespace fallow::cli {

/// The files that the lines of an output folder have used, by their paths on this machine. Lines
/// share most of them, so each use has a number, and a line's record lists numbers.
/// docs/protocol.md has the format.
class UseRecords {
 public:
  struct Entry {
    Use use = Use::looked;
    FileState state{};
    std::string path{};
    /// Of a listing: the names in which it differed from the folder's first.
    std::vector<std::string> differences{};
  };

  UseRecords(ResultsFolder& folder, const std::vector<std::string>& mounts);

  // Each of these takes paths as a worker knows them, and a digest of the line's command.

  /// Stores what a line that has succeeded has used, and returns the numbers as ranges.
  std::string add(const std::string& command, const std::vector<ReportedUse>& uses);
  /// Stores what a try has read, in case a later one goes on from its files.
  void add_reads_of_try(const std::string& command, const std::vector<ReportedUse>& uses);
  /// For a path that a line is about to make or remove.
  void add_name(const std::string& command, const std::string& path, bool is_removed);

  /// Whether the last that a line did with this name was to remove it, if any did anything.
  [[nodiscard]] std::optional<bool> is_removed_by_a_line(const std::string& path) const;

  /// Nothing if `ranges` is damaged, or has a number that is not stored.
  [[nodiscard]] std::optional<std::vector<const Entry*>> entries_in(
      const std::string& ranges) const;
  /// The names that have come or gone since the listing, other than by the batch's doing.
  [[nodiscard]] std::vector<std::string> changes_since(const Entry& listing) const;
  /// Those of which `add_reads_of_try` has stored anything.
  [[nodiscard]] std::set<std::string> tried_commands() const {
    const auto commands = std::views::keys(tries_);
    return {commands.begin(), commands.end()};
  }
  /// Forgets all that neither these ranges nor the tries of `unfinished` commands need, and returns
  /// the records that remain.
  std::map<std::string, std::string> keep_only(std::vector<std::string> ranges,
                                               const std::set<std::string>& unfinished);

 private:
  struct Name {
    std::string maker{};  ///< The command that last made it.
    bool is_removed = false;

    [[nodiscard]] std::string text() const { return (is_removed ? "-" : "+") + maker; }
  };

  [[nodiscard]] std::string outside(const std::string& path) const;
  Entry entry_for(const ReportedUse& reported);
  std::size_t number_of(Entry entry);
  [[nodiscard]] bool is_fallows(const std::string& path) const;
  [[nodiscard]] std::vector<std::string> differences(const std::string& folder,
                                                     const std::vector<std::string>& one,
                                                     const std::vector<std::string>& other) const;

  ResultsFolder& folder_;
  std::string folder_path_;
  std::vector<wire::Mount> mounts_;
  std::map<std::size_t, Entry> entries_;
  std::unordered_map<std::string, std::size_t> numbers_;  ///< By an entry's text.
  std::map<std::string, std::vector<std::string>> first_listings_;
  /// Folders that a worker and this machine both have, with their identities.
  std::set<std::pair<std::string, std::uint64_t>> shared_folders_;
  std::set<std::string> logs_;  ///< Where this command's own output goes.
  std::map<std::string, Name> batchs_names_;
  std::multimap<std::string, std::string> tries_;  ///< The ranges of what they read, by command.
};

}  // namespace fallow::cli
