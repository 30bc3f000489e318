#pragma once

#include <map>
#include <set>
#include <vector>

#include "client/tools/run/file_watch.hpp"

namespace fallow::cli {

/// Tells Python's search for modules from a tool's own listing of a folder. Python lists the
/// script's folder in every run, and a new note or log there must not make every line run again.
///
/// It looks at a folder three times before it first lists it, and once before it lists it again.
/// Then it goes on to a module's file, or to the next folder of its path. Any listing that does not
/// fit this counts as the tool's own.
class ModuleSearches {
 public:
  /// Takes every access, in order.
  void add(const FileAccess& access);
  /// Once the line has ended: whether a folder, with these names in it, was listed for no other
  /// end.
  bool is_search(const std::string& folder, const std::vector<std::string>& names);

 private:
  struct Thread {
    std::string looked_at;
    int looks = 0;
    std::string opened;  ///< The folder that it is listing, if that may be a search.
    bool is_first_listing = false;
    /// What it has listed, as Python names it and with links resolved, until the next step tells.
    std::map<std::string, std::string> undecided;
  };

  void on_look(Thread& thread, const std::string& path);
  void count_as_own(Thread& thread);

  std::map<pid_t, Thread> threads_;
  std::set<std::string> searched_;  ///< As Python names them.
  std::set<std::string> own_;
};

}  // namespace fallow::cli
