#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "client/tools/doctor/checks.hpp"
#include "common/base/capture.hpp"
#include "common/base/text.hpp"
#include "common/node/slurm_commands.hpp"
#include "common/node/slurm_plugin.hpp"

namespace fallow::doctor {
namespace {

using SlurmConfig = std::map<std::string, std::string>;

/// The hooks' own limit.
constexpr unsigned kHookSeconds = 10;
constexpr int kMostNestedScripts = 2;

/// From 24.05 there may be several: Prolog[0], Prolog[1].
std::vector<std::string> patterns_of(const SlurmConfig& config, const std::string& key) {
  std::vector<std::string> patterns;
  for (const auto& [name, value] : config) {
    if ((name == key || name.starts_with(key + "[")) && value != "(null)" && !value.empty())
      patterns.push_back(value);
  }
  return patterns;
}

/// The words of a script's commands, with what is in quotes as one.
std::vector<std::string> words_of_script(const std::string& path) {
  std::vector<std::string> words;
  std::ifstream file(path);
  if (file.get() != '#') return words;
  file.unget();
  for (std::string line; std::getline(file, line);) {
    std::ranges::replace(line, '\t', ' ');
    std::ranges::replace(line, '\'', '"');
    bool is_quoted = false;
    for (const std::string& part : split(line.substr(0, line.find('#')), '"')) {
      const bool is_whole = std::exchange(is_quoted, !is_quoted);
      std::ranges::copy(is_whole ? std::vector{part} : split(part, ' '), std::back_inserter(words));
    }
  }
  std::erase(words, "");
  return words;
}

/// The words of the `fallow-hook WHICH` that a script runs, itself or through another; or none.
std::vector<std::string> hook_in(const std::string& script, const std::string& which, int depth) {
  const std::vector<std::string> words = words_of_script(script);
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (word->ends_with("fallow-hook") && word + 1 != words.end() && word[1] == which)
      return {word, words.end()};
    std::error_code ignored;
    if (depth == 0 || !word->starts_with('/') || !std::filesystem::is_regular_file(*word, ignored))
      continue;
    if (auto found = hook_in(*word, which, depth - 1); !found.empty()) return found;
  }
  return {};
}

Finding judge_hook(const std::string& script, const std::vector<std::string>& command,
                   const NodeConfig& node) {
  if (access(command.front().c_str(), X_OK) != 0) {
    return {"Slurm", Level::fault,
            fmt::format("{} runs {}, which is not there", quote(script), quote(command.front())),
            "Correct the path in it. Under Slurm it has no PATH to go by"};
  }
  const auto option = std::ranges::find(command, "--folder");
  const std::filesystem::path folder =
      command.end() - option > 1 ? option[1] : NodeConfig().hook_folder;
  if ((folder / "").lexically_normal() !=
      (std::filesystem::absolute(node.hook_folder) / "").lexically_normal()) {
    return {"Slurm", Level::fault, quote(script) + " looks for the executor in another folder",
            "Give its fallow-hook the option --folder " + shell_word(node.hook_folder)};
  }
  return {"Slurm", Level::ok, printable(script) + " runs Fallow's hook"};
}

Finding examine_hooks(const std::vector<std::string>& patterns, const std::string& key,
                      const NodeConfig& node) {
  const std::string install = fmt::format(
      "Install share/fallow/deploy/slurm/{} there, or call it from your own", lower(key));
  std::optional<Finding> verdict;
  for (const std::string& pattern : patterns) {
    const std::vector<std::string> scripts = node::files_matching(pattern);
    if (scripts.empty()) {
      return {
          "Slurm", Level::fault,
          fmt::format("{}={} matches no file here, so Slurm will drain this node", key, pattern),
          install};
    }
    for (const std::string& script : scripts) {
      if (access(script.c_str(), X_OK) != 0) {
        return {"Slurm", Level::fault,
                quote(script) + " cannot be run, so Slurm will drain this node",
                "chmod +x " + shell_word(script)};
      }
      const auto command = hook_in(script, lower(key), kMostNestedScripts);
      if (!command.empty()) verdict = judge_hook(script, command, node);
    }
  }
  return verdict.value_or(
      Finding{"Slurm", Level::fault,
              fmt::format("nothing in {}={} is seen to run fallow-hook", key, join(patterns, ",")),
              install});
}

void check_flags(Findings& findings, SlurmConfig& config, bool is_node) {
  const std::vector<std::string> flags = split(lower(config["PrologFlags"]), ',');
  const auto has = [&](const char* flag) { return std::ranges::count(flags, flag) > 0; };
  const bool needs_no_hold = node::steps_await_prologs(config["SLURM_VERSION"]);
  if (has("alloc") && needs_no_hold && !has("nohold") && !has("contain")) {
    findings.add({"Slurm", Level::warning,
                  "PrologFlags has Alloc without NoHold, so each srun waits for Slurm to notice "
                  "that the prolog is done",
                  "Set PrologFlags=Alloc,NoHold in slurm.conf, or use the plugin"});
  } else if (has("alloc")) {
    findings.ok("Slurm", "PrologFlags has Alloc");
  } else if (is_node) {
    findings.add({"Slurm", Level::warning,
                  "PrologFlags lacks Alloc, so a node that lacks the prolog goes unnoticed",
                  fmt::format("Add Alloc and {} to PrologFlags in slurm.conf, or use the plugin",
                              needs_no_hold ? "NoHold" : "DeferBatch")});
  }
  if (node::may_skip_prologs(config))
    findings.add({"Slurm", Level::warning, node::kWhyPrologsAreSkipped, node::kHowToKeepPrologs});
}

void check_timeouts(Findings& findings, SlurmConfig& config) {
  for (const char* key : {"PrologEpilogTimeout", "PrologTimeout", "EpilogTimeout"}) {
    const auto seconds = to_number<unsigned>(split(config[key], ' ').front());
    if (!seconds || *seconds == 0 || *seconds > kHookSeconds) continue;
    findings.add(
        {"Slurm", Level::warning,
         fmt::format("{} is {} s, and a hook that takes longer drains its node", key, *seconds),
         fmt::format("Raise it above {}", kHookSeconds)});
  }
}

void check_hooks(Findings& findings, SlurmConfig& config, const std::string& plugstack,
                 const NodeConfig* node) {
  for (const std::string key : {"Prolog", "Epilog"}) {
    const std::vector<std::string> patterns = patterns_of(config, key);
    if (patterns.empty() && node != nullptr) {
      findings.add({"Slurm", Level::fault,
                    fmt::format("slurm.conf has no {}, and {} does not list spank_fallow.so", key,
                                quote(plugstack)),
                    "Install the plugin or the hooks, as slurm.md says. A site that only observes "
                    "needs neither"});
    } else if (patterns.empty()) {
      return findings.ok("Slurm",
                         "slurm.conf has no " + key + "; run this on a node to check the plugin");
    } else if (node != nullptr) {
      findings.add(examine_hooks(patterns, key, *node));
    } else {
      findings.ok("Slurm", fmt::format("{}={}; run this on a node to check the files", key,
                                       join(patterns, ",")));
    }
  }
  if (!patterns_of(config, "Prolog").empty()) check_flags(findings, config, node != nullptr);
}

}  // namespace

void check_slurm(Findings& findings, const std::optional<NodeConfig>& node) {
  SlurmConfig config;
  try {
    config = node::parse_slurm_config(
        output_of(node::slurm_command({"scontrol", "show", "config"}), 20s));
  } catch (const Error& error) {
    return findings.add({"Slurm", Level::warning,
                         std::string("its config was not checked: ") + error.what(),
                         "Run this where `scontrol show config` works"});
  }
  const NodeConfig* lender = node && node->is_beside_slurm ? &*node : nullptr;
  const std::vector<std::string> named = patterns_of(config, "PlugStackConfig");
  const std::string plugstack = named.empty() ? node::default_plugstack() : named.front();
  if (const auto plugin = node::find_plugin(plugstack)) {
    check_slurm_plugin(findings, *plugin, config["PluginDir"], lender);
  } else {
    check_hooks(findings, config, plugstack, lender);
  }
  check_timeouts(findings, config);
}

}  // namespace fallow::doctor
