#pragma once

#include "common/base/process.hpp"
#include "common/wasm/imports.hpp"
#include "common/wasm/wasi_files.hpp"
#include "common/wasm/wasi_paths.hpp"

namespace fallow::wasm {

/// WASI preview 1, without sockets. An import is the method of its name, here or in WasiFiles or
/// WasiPaths, and an Errno that it throws is its result.
class Wasi : NonMovable {
 public:
  struct Setting {
    std::vector<std::string> arguments;
    Environment environment;
    /// All that it sees of the file system.
    std::vector<wire::Mount> folders;
    /// Has the C library write each line at once, as to a terminal.
    bool wants_lines = false;
  };

  /// Throws if a folder cannot be opened.
  Wasi(Instance& instance, Setting setting);

  /// With no `wasi`, they serve only to check a module.
  static std::vector<Offer> offers(Wasi* wasi);

  /// For a fresh instance: closes what the last one had opened.
  void reset() { table_.reset(); }
  /// The end of what the module has written to standard error, since this was last cleared.
  [[nodiscard]] const std::string& last_words() const { return files_.last_words; }
  void clear_last_words() { files_.last_words.clear(); }

 private:
  void args_get(Address pointers, Address texts);
  void args_sizes_get(Address count, Address bytes);
  void environ_get(Address pointers, Address texts);
  void environ_sizes_get(Address count, Address bytes);
  void clock_res_get(Number clock, Address result);
  void clock_time_get(Number clock, Wide precision, Address result);
  void random_get(Address buffer, Size size);
  void sched_yield();
  void poll_oneoff(Address subscriptions, Address events, Size count, Address result);
  void proc_exit(std::uint32_t status);

  void put_texts(const std::vector<std::string>& texts, Address pointers, Wide place);
  void put_sizes(const std::vector<std::string>& texts, Address count, Address bytes);

  Instance& instance_;
  Setting setting_;
  FileTable table_;
  WasiFiles files_;
  WasiPaths paths_;
};

}  // namespace fallow::wasm
