#include "client/tools/run/variables.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <span>

#include "common/base/digest.hpp"
#include "common/base/fail.hpp"

namespace fallow::cli {
namespace {

// clang-format off
constexpr std::array kOfTheSession{
    "_", "PWD", "OLDPWD", "SHLVL", "TMPDIR", "HOSTNAME", "MAIL", "PS[0-4]", "PROMPT_COMMAND", "HIST[CFIST]*",
    "TERM", "TERM_*", "TERMCAP", "COLORTERM", "LS_COLORS", "LC_TERMINAL*", "DISPLAY",
    "WAYLAND_DISPLAY", "XAUTHORITY", "WINDOWID", "STY", "TMUX*", "SSH_*", "GPG_*", "KRB5*", "DBUS_*",
    "XDG_SESSION_*", "XDG_RUNTIME_DIR", "VSCODE_*", "INVOCATION_ID", "JOURNAL_STREAM", "SLURM*", "FALLOW_*",
    "*PASSWORD*", "*PASSWD*", "*PASSPHRASE*", "*SECRET*", "*API_KEY", "*ACCESS_KEY*", "*SESSION_TOKEN", "*ACCESS_TOKEN",
    "*AUTH_TOKEN"};
constexpr std::array kAlwaysRead{
    "LANG", "BASH_ENV", "LC_*", "TZ", "LD_*", "OMP_*", "PYTHON*", "PERL*", "R_LIBS*", "CLASSPATH", "*JAVA*_OPTIONS"};
// clang-format on

bool matches(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(
      patterns, [&](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

}  // namespace

Environment recordable_environment() {
  Environment kept;
  for (const std::string& entry : current_environment()) {
    const std::string name(variable_name(entry));
    if (matches(name, kOfTheSession) || name.find('\n') != std::string::npos) continue;
    const bool is_plain = name == "PATH" && entry.find('\n') == std::string::npos;
    kept.push_back(is_plain ? entry : fmt::format("{}={:.8}", name, sha256(entry)));
  }
  std::ranges::sort(kept);
  return kept;
}

std::vector<std::string> changed_variables(const Environment& one, const Environment& other) {
  std::vector<std::string> names;
  std::ranges::set_symmetric_difference(one, other, std::back_inserter(names));
  for (std::string& entry : names) entry.resize(variable_name(entry).size());
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

bool is_always_read(const std::string& name) { return matches(name, kAlwaysRead); }

std::vector<std::string> spellings_of(const std::string& name) {
  constexpr std::string_view kFunction = "BASH_FUNC_";
  if (name.starts_with(kFunction))
    return {name.substr(kFunction.size(), name.find_last_not_of("%()") + 1 - kFunction.size())};
  std::vector<std::string> spellings{name};
  for (std::size_t at = 0; (at = name.find('_', at + 1)) != std::string::npos;)
    spellings.push_back(name.substr(0, at + 1));
  return spellings;
}

std::string code_in_variables() {
  std::string code;
  for (const std::string& entry : current_environment()) {
    const std::string name(variable_name(entry));
    if (!matches(name, kOfTheSession) &&
        (name.starts_with("BASH_FUNC_") || entry.find('$') != std::string::npos))
      code += entry.substr(name.size()) + "\n";
  }
  return code;
}

}  // namespace fallow::cli
