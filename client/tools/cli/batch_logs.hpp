#pragma once

#include <unistd.h>

#include "client/tools/cli/item_printer.hpp"
#include "common/cli/command_line.hpp"

namespace fallow::cli {

/// Prints a file as it grows.
class FileTail {
 public:
  FileTail(std::string path, int fd, std::uint64_t offset = 0)
      : path_(std::move(path)), printer_(fd, {}), offset_(offset) {}

  void print_more() { offset_ = printer_.print_file(path_, offset_); }

 private:
  std::string path_;
  ItemPrinter printer_;
  std::uint64_t offset_;
};

void add_logs(const CommandLine& line);

}  // namespace fallow::cli
