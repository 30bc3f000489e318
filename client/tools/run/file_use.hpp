#pragma once

#include <cstdint>
#include <string>
#include <vector>

/// How a line of `fallow run` has used a file. The worker finds it out, and the client keeps it.
namespace fallow::cli {

/// Enough to tell later whether a file has changed.
struct FileState {
  enum class Type : char {
    absent = '-',
    file = 'f',
    folder = 'd',
    link = 'l',
    other = 'o',
    unsteady = '?'  ///< It changed while a line was reading it, so no file is in this state.
  };
  /// A larger file is known by its two ends, its inode and its time.
  static constexpr std::uint64_t kMostHashed = 1 << 20;
  /// Smaller files are always compared by their bytes, since Lustre keeps times in whole seconds.
  static constexpr std::uint64_t kMostCompared = 1 << 16;

  Type type = Type::absent;
  std::uint64_t size = 0;
  std::int64_t modified = 0;  ///< In nanoseconds.
  std::int64_t changed = 0;
  std::uint64_t contents = 0;  ///< A hash, or 0 if only the size and the time matter.
  bool is_executable = false;

  bool operator==(const FileState&) const = default;
};

/// It does not follow a link, and reads no file.
FileState state_of(const std::string& path);
FileState with_contents(const std::string& path, FileState state);
/// `now` is what `state_of` gives.
bool is_same(const FileState& was, const std::string& path, const FileState& now);
/// The system's libraries and settings, which differ between nodes and change with every update.
bool is_systems(std::string_view path);
bool is_within(std::string_view path, std::string_view folder);
/// Sorted.
std::vector<std::string> names_in(const std::string& folder);
/// Of the nearest folder above `path` that exists. Machines that share the folder get the same.
std::uint64_t identity_of_folder(const std::string& path);

enum class Use : char {
  looked = 'l',  ///< For its existence, size or time.
  read = 'r',
  listed = 'd',
  searched = 's',  ///< Listed by Python, to find modules.
  written = 'w',   ///< Or removed.
  built = 'b',     ///< Looked for, and then made.
  revised = 'v',   ///< Read, and then written.
  updated = 'u',   ///< It was open for reading and writing, and has changed.
  appended = 'a',  ///< Its size is given as 0 if it did not grow.
  unseen = '?'     ///< The path is the reason why other files may be missing.
};

inline bool is_listing(Use use) { return use == Use::listed || use == Use::searched; }
inline bool is_write(Use use) {
  return use == Use::written || use == Use::built || use == Use::revised || use == Use::updated ||
         use == Use::appended;
}

struct FileUse {
  Use use = Use::looked;
  FileState state{};         ///< Before the line read it, or after the line wrote it.
  std::uint64_t folder = 0;  ///< From `identity_of_folder`.
  bool was_found = false;    ///< It was there when the line looked for it.
};

/// The words of a command, and those within them, any of which may name a file.
std::vector<std::string> possible_names(const std::vector<std::string>& command);

}  // namespace fallow::cli
