#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

#include "common/base/handle.hpp"

namespace fallow::cli {

/// What a thread of a tool is about to do with a file. It may yet fail.
struct FileAccess {
  enum class Kind {
    look,
    open_folder,
    list,
    read,
    run,
    update,  ///< Opens it for reading and writing.
    append,
    read_and_append,
    modify,    ///< Writes to it in any other way.
    truncate,  ///< Empties it.
    make,      ///< Makes it, unless the name is taken.
    remove,
    set_mode,
    rename,
    unseen  ///< The path says what hides the tool's files from now on.
  };

  pid_t thread = 0;
  Kind kind = Kind::look;
  std::string path{};    ///< Absolute, with its links.
  bool creates = false;  ///< If it is absent.
  std::string old_path{};
};

/// Holds the processes that it has started at each system call that names a file, and says which.
/// All methods are for one thread.
class FileWatch : NonMovable {
 public:
  using Observer = std::function<void(const FileAccess&)>;

  /// This process's own, or null if this machine does not allow one.
  static FileWatch* get();

  /// Runs `start`, on another thread. The processes that it starts are watched, with all of theirs.
  virtual void spawn(const std::function<void()>& start, const Observer& observer) = 0;
  /// Readable when a thread is being held.
  [[nodiscard]] virtual int fd() const = 0;
  /// Reports one such thread's access, and lets it go on.
  virtual void serve(const Observer& observer) = 0;
  /// Takes all that waitpid gives for any thread, which includes the stops of traced ones.
  virtual void on_wait(pid_t thread, int status) = 0;

 protected:
  ~FileWatch() = default;
};

}  // namespace fallow::cli
