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
    "TERM", "TERM_*", "TERMCAP", "COLORTERM", "COLUMNS", "LINES", "LS_COLORS", "LC_TERMINAL*", "DISPLAY",
    "WAYLAND_DISPLAY", "XAUTHORITY", "WINDOW", "WINDOWID", "STY", "TMUX*", "SSH_*", "GPG_*", "KRB5*", "DBUS_*",
    "XDG_SESSION_*", "XDG_RUNTIME_DIR", "VSCODE_*", "INVOCATION_ID", "JOURNAL_STREAM", "SLURM*", "FALLOW_*",
    "*PASSW*", "*SECRET*", "*_TOKEN", "*_KEY"};
constexpr std::array kAlwaysRead{
    "LANG", "LC_*", "TZ", "LD_*", "OMP_*", "PYTHON*", "PERL*", "R_LIBS*", "CLASSPATH", "*JAVA*_OPTIONS"};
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

}  // namespace fallow::cli
