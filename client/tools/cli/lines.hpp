#pragma once

#include <functional>
#include <string>
#include <vector>

/// Lists, and the text of tables. `path` is only for messages, unless a function reads it.
namespace fallow::cli {

struct Line {
  std::size_t number = 0;  ///< From 1.
  std::string text;
};

/// For messages.
std::string input_name(const std::string& path);

/// A file's text with no byte-order marks, and with LF for any system's line ends. UTF-16 that has
/// its mark becomes UTF-8. Other bytes stay as they are, since they may be a file's name.
std::string decode_text(std::string_view bytes, const std::string& path);
bool is_utf8(std::string_view text);

/// Leaves out the lines that are blank. Nothing is taken off the others.
void for_each_line(std::string_view bytes, const std::string& path,
                   const std::function<void(std::size_t number, std::string_view text)>& take);
/// The same for a file, or with "-" for standard input.
std::vector<Line> read_lines(const std::string& path);

}  // namespace fallow::cli
