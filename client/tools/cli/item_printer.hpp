#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace fallow::cli {

/// Prints one stream of one item, with any tag before each line.
class ItemPrinter {
 public:
  ItemPrinter(int fd, std::optional<std::string> tag) : fd_(fd), tag_(std::move(tag)) {}

  void print(std::string_view text);
  /// From `offset` to the end. Returns where that is. A file that is not there has nothing.
  std::uint64_t print_file(const std::string& path, std::uint64_t offset = 0);
  /// The next item's tag must start a line.
  void end() const;

 private:
  void write(std::string_view text) const;

  int fd_;
  std::optional<std::string> tag_;
  bool is_at_start_ = true;
};

}  // namespace fallow::cli
