#pragma once

#include <functional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace fallow {

struct Synopsis;

/// A reader of an option, which stores what `parse` makes of it.
template <class Value, class Parse>
auto into(Value& value, Parse parse) {
  return [&value, parse](const std::string& text) { value = parse(text); };
}

/// A program's options and subcommands. CLI11 stays behind this: each file that includes it takes
/// ten seconds to compile.
class CommandLine {
 public:
  using Action = std::function<int()>;
  /// Takes an option's value. What it throws is reported with the option's name.
  using Reader = std::function<void(const std::string&)>;

  /// Has `declare` describe the program, parses the arguments, and runs the chosen action.
  /// Whatever is thrown becomes one message and the exit status. For the build and the shell, a
  /// first argument of --man-page or --complete prints what `Synopsis` makes.
  static int main(int argc, char** argv, const std::string& name, const std::string& purpose,
                  const std::function<void(CommandLine)>& declare);

  [[nodiscard]] CommandLine subcommand(const std::string& name, const std::string& purpose) const;
  void action(Action action) const;

  /// One with no help is hidden.
  void flag(const std::string& name, bool& value, const std::string& help) const;
  /// A name without dashes is a positional, required unless it is in square brackets. An option
  /// with no help is hidden.
  void option(const std::string& name, const std::string& type, Reader reader,
              const std::string& help) const;
  void option(const std::string& name, const std::string& type, std::string& value,
              const std::string& help) const;
  /// One that may be given many times.
  void repeated(const std::string& name, const std::string& type, Reader reader,
                const std::string& help) const;
  /// Any number of positionals, after the others.
  void rest(const std::string& name, std::vector<std::string>& values,
            const std::string& help) const;
  void number(const std::string& name, int& value, int least, int most,
              const std::string& help) const;
  /// Text for the end of the help.
  void footer(const std::string& text) const;

 private:
  CommandLine(CLI::App* app, Synopsis* synopsis, Action* chosen)
      : app_(app), synopsis_(synopsis), chosen_(chosen) {}

  CLI::App* app_;
  Synopsis* synopsis_;
  Action* chosen_;
};

}  // namespace fallow
