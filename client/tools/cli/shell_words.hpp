#pragma once

#include <span>
#include <string>
#include <vector>

/// Reads shell scripts only far enough to find the files that they name.
namespace fallow::cli {

/// The words of a script, less its quotes and the logs that it appends to.
std::vector<std::string> words_within(const std::string& script);

/// The same, with variables replaced: the `parameters` from $0 on, those that the script assigns,
/// and the environment. Those after a `cd` also come once more, with that folder before them.
std::vector<std::string> expanded_words(const std::string& script,
                                        std::span<const std::string> parameters);

/// An expanded word, for one line of the batch.
std::string fill_in_line(const std::string& word, const std::string& line);

/// The file's text without its comments, or nothing if it is not a shell script.
std::string read_shell_script(const std::string& path);

}  // namespace fallow::cli
