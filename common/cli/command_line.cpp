#include "common/cli/command_line.hpp"

#include <CLI/CLI.hpp>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"
#include "common/cli/synopsis.hpp"

namespace fallow {
namespace {

std::string explain(const CLI::App* app, const CLI::Error& error) {
  std::string command = app->get_name();
  std::vector<std::string> choices;
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    command += " " + app->get_name();
  }
  for (const CLI::App* choice : app->get_subcommands({})) choices.push_back(choice->get_name());
  std::string problem = printable(error.what());
  // CLI11 lists them backwards.
  if (!app->remaining().empty()) problem = "it does not take " + quote(app->remaining().front());
  if (!app->remaining().empty() && app->remaining().front().ends_with(".toml") &&
      app->get_option_no_throw("--config") != nullptr)
    problem += "; put --config before it";
  if (!app->remaining().empty() && !app->remaining().front().starts_with('-') &&
      app->get_footer().find(" -- ") != std::string::npos)
    problem += "; put -- before a command";
  if (!choices.empty()) {
    problem = fmt::format("{}give one of the commands {}",
                          app->remaining().empty() ? "" : problem + "; ", join(choices, ", "));
  }
  return fmt::format("{0}: {1}. See `{0} --help`\n", command, problem);
}

/// Returns whether that was all that the words ask for.
bool describe(const Synopsis& synopsis, const std::vector<std::string>& words) {
  if (words.size() == 1 && (words[0] == "--man-page" || words[0] == "--markdown")) {
    fmt::print("{}", words[0] == "--man-page" ? synopsis.man_page() : synopsis.markdown());
    return true;
  }
  if (words.empty() || words.front() != "--complete") return false;
  for (const std::string& word : synopsis.completions(std::span(words).subspan(1)))
    fmt::print("{}\n", word);
  return true;
}

}  // namespace

int CommandLine::main(int argc, char** argv, const std::string& name, const std::string& purpose,
                      const std::function<void(CommandLine)>& declare) {
  fill_standard_streams();
  try {
    Action chosen;
    {
      CLI::App app(purpose, name);
      app.set_version_flag("--version", name + " " FALLOW_VERSION);
      app.failure_message(explain);
      Synopsis synopsis{name, purpose};
      declare({&app, &synopsis, &chosen});
      if (describe(synopsis, {argv + std::min(argc, 1), argv + argc})) return 0;
      try {
        app.parse(argc, argv);
      } catch (const CLI::ParseError& error) {
        return app.exit(error) == 0 ? 0 : 2;
      }
    }
    const int status = chosen();
    if (std::fflush(stdout) != 0) fail_errno("write standard output");
    return status;
  } catch (const std::exception& error) {
    (void)std::fputs(fmt::format("{}: {}\n", name, error.what()).c_str(), stderr);
    return exit_status(as_error(error));
  }
}

CommandLine CommandLine::subcommand(const std::string& name, const std::string& purpose) const {
  CLI::App* inner = app_->add_subcommand(name, purpose)->require_subcommand(0, 1);
  app_->require_subcommand(1);
  return {inner, &synopsis_->commands.emplace_back(Synopsis{name, purpose}), chosen_};
}

void CommandLine::action(Action action) const {
  app_->final_callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
}

void CommandLine::flag(const std::string& name, bool& value, const std::string& help) const {
  CLI::Option* flag = app_->add_flag(name, value, help);
  if (help.empty()) return void(flag->group(""));
  synopsis_->options.push_back({name, "", help});
}

void CommandLine::option(const std::string& name, const std::string& type, Reader reader,
                         const std::string& help) const {
  const auto read = [name, reader = std::move(reader)](const std::string& text) {
    try {
      reader(text);
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", name, error.what());
    }
  };
  CLI::Option* option = app_->add_option_function<std::string>(
      name.starts_with('[') ? name.substr(1, name.size() - 2) : name, read, help);
  option->type_name(type)->required(!name.starts_with('-') && !name.starts_with('['));
  if (help.empty()) {
    option->group("");
  } else {
    synopsis_->options.push_back({name, type, help});
  }
}

void CommandLine::option(const std::string& name, const std::string& type, std::string& value,
                         const std::string& help) const {
  option(name, type, [&value](const std::string& text) { value = text; }, help);
}

void CommandLine::repeated(const std::string& name, const std::string& type, Reader reader,
                           const std::string& help) const {
  option(name, type, std::move(reader), help);
  app_->get_options().back()->trigger_on_parse();
}

void CommandLine::rest(const std::string& name, std::vector<std::string>& values,
                       const std::string& help) const {
  // With extra arguments allowed, CLI11 would take "[a,b]" for a list. So it always expects more.
  app_->add_option(name, values, help)
      ->expected(CLI::detail::expected_max_vector_size, CLI::detail::expected_max_vector_size)
      ->allow_extra_args(false)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->option_text("...");
  synopsis_->options.push_back({name + "...", "", help});
}

void CommandLine::number(const std::string& name, int& value, int least, int most,
                         const std::string& help) const {
  option(
      name, "N", [=, &value](const std::string& text) { value = parse_number(text, least, most); },
      help);
}

void CommandLine::footer(const std::string& text) const { app_->footer(synopsis_->footer = text); }

}  // namespace fallow
