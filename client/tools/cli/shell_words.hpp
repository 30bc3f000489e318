#pragma once

#include <map>
#include <string>
#include <vector>

/// Splits and expands the words of shell scripts, only far enough to find the files that they name.
namespace fallow::cli::shell {

using Words = std::vector<std::string>;
/// All that a word may stand for, since no branch is known to be taken. The likeliest is first.
using Choices = std::vector<std::string>;
using Variables = std::map<std::string, Choices>;

/// Whether it has the {} that stands for a line of the batch.
inline bool has_line(const std::string& word) { return word.find("{}") != std::string::npos; }

/// The words of a script, less its quotes and the logs that it appends to.
Words words_within(const std::string& script);

/// The same for each of its commands, with {A,B} and the likes of $(dirname A) expanded.
std::vector<Words> commands_in(const std::string& script);

/// The word with its variables replaced, from `known` or else from the environment.
Choices expand(const std::string& word, const Variables& known);

/// As `pwd` gives it after `cd FOLDER; cd PATH`.
std::string absolute_path(const std::string& folder, const std::string& path);

/// Of values that are lists, counted from 0.
Choices column_of(Choices values, std::size_t index);

/// Appends those that are new, up to a limit.
void add_choices(Choices& choices, const Choices& more);

/// The variable in NAME=VALUE or NAME+=VALUE. Empty for any other word.
std::string assigned_by(const std::string& word);

/// An expanded word, for one line of the batch.
std::string fill_in_line(const std::string& word, const std::string& line);

}  // namespace fallow::cli::shell
