#include "common/cli/synopsis.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "common/base/text.hpp"

namespace fallow {
namespace {

/// Text as roff takes it, at the start of a line or within one.
std::string roff(const std::string& text) {
  std::string result = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\': result += "\\e"; break;
      case '-': result += "\\-"; break;
      case '\'': result += "\\(aq"; break;
      case '`': result += "\\(ga"; break;
      case '\n': result += "\n.br\n\\&"; break;
      default: result += letter;
    }
  }
  return result;
}

std::string usage_of(const Synopsis& command, const std::string& path) {
  std::string usage = "\\fB" + roff(path) + "\\fR";
  const auto is_named = [](const Synopsis::Option& option) {
    return option.names.starts_with('-');
  };
  if (std::ranges::any_of(command.options, is_named)) usage += " [\\fIOPTION\\fR]...";
  for (const Synopsis::Option& option : command.options) {
    if (!is_named(option)) usage += " \\fI" + roff(option.names) + "\\fR";
  }
  return usage + (command.commands.empty() ? "" : " \\fICOMMAND\\fR ...");
}

std::string details_of(const Synopsis& command) {
  std::string text = roff(command.purpose) + "\n";
  for (const Synopsis::Option& option : command.options) {
    text +=
        fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(join(split(option.names, ','), ", ")),
                    roff(option.type), roff(option.help));
  }
  return text + (command.footer.empty() ? "" : ".PP\n" + roff(command.footer) + "\n");
}

}  // namespace

std::string Synopsis::markdown(const std::string& parent) const {
  const auto plain = [](const std::string& text) {
    return replace_all(replace_all(replace_all(text, "\n", " "), "|", "\\|"), "<", "\\<");
  };
  std::string text = fmt::format("\n## {}{}\n\n{}\n", parent, name, plain(purpose));
  if (!options.empty()) text += "\n| Argument | Meaning |\n|---|---|\n";
  for (const Option& option : options) {
    text += fmt::format("| `{}` | {} |\n",
                        trim(join(split(option.names, ','), ", ") + " " + option.type),
                        plain(option.help));
  }
  if (!footer.empty()) text += fmt::format("\n```text\n{}\n```\n", trim(footer));
  for (const Synopsis& command : commands) text += command.markdown(parent + name + " ");
  return text;
}

std::string Synopsis::man_page() const {
  std::string title = name;
  std::ranges::replace(title, ' ', '-');
  std::string page = fmt::format(
      ".TH {0} 1 \"\" \"Fallow {1}\" \"Fallow\"\n.ad l\n.nh\n.SH NAME\n{0} \\- {2}\n.SH "
      "SYNOPSIS\n{3}\n.SH DESCRIPTION\n{4}",
      title, FALLOW_VERSION, roff(purpose), usage_of(*this, name), details_of(*this));
  if (!commands.empty()) page += ".SH COMMANDS\n";
  for (const Synopsis& command : commands) {
    page += fmt::format(".SS {}\n{}\n.PP\n{}", roff(command.name),
                        usage_of(command, name + " " + command.name), details_of(command));
  }
  return page +
         ".SH EXIT STATUS\n0 when done, 1 when a call or the platform failed, and 2 for wrong "
         "usage "
         "or config.\n.SH SEE ALSO\n\\fBfallow\\fR(1), \\fBfallow\\-image\\fR(1), "
         "\\fBfallow\\-client.toml\\fR(5), \\fBfallow\\-manager.toml\\fR(5), "
         "\\fBfallow\\-executor.toml\\fR(5), and the manual in \\fIshare/doc/fallow\\fR below the "
         "prefix.\n";
}

std::vector<std::string> Synopsis::completions(std::span<const std::string> words) const {
  if (words.empty() || std::ranges::count(words.first(words.size() - 1), "--") > 0) return {};
  for (const Synopsis& command : commands) {
    if (words.size() > 1 && words.front() == command.name)
      return command.completions(words.subspan(1));
  }
  std::vector<std::string> found;
  if (words.back().starts_with('-')) {
    found.emplace_back("--help");
    for (const Option& option : options)
      std::ranges::copy(split(option.names, ','), std::back_inserter(found));
  } else if (words.size() == 1) {
    for (const Synopsis& command : commands) found.push_back(command.name);
  }
  std::erase_if(found, [&](const std::string& word) { return !word.starts_with(words.back()); });
  return found;
}

}  // namespace fallow
