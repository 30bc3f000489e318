#include "client/tools/cli/listing.hpp"
#include "client/tools/image/commands.hpp"
#include "client/tools/image/variants.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

/// Those of the arguments that have the mark, without it.
std::vector<std::string> marked(const image::Option& option, std::string_view mark) {
  std::vector<std::string> words;
  for (const std::string& argument : option.arguments) {
    if (argument.starts_with(mark)) words.push_back(argument.substr(mark.size()));
  }
  return words;
}

int run_discover(const std::string& folder, bool as_json) {
  const Project project = Project::read(folder);
  if (!project.has_sources())
    fail(ErrorCode::invalid_argument, "{} has no CMakeLists.txt, and no C or C++ files",
         quote(folder));
  cli::Json points = cli::Json::array();
  Table table({"POINT", "OPTION", "NEEDS", "FLAGS"});
  for (const image::Point& point : with_flags(project.points, Tuning::native)) {
    if (point.name.empty()) continue;
    cli::Json options = cli::Json::array();
    for (const image::Option& option : point.options) {
      const auto cmake = marked(option, "cmake:");
      const auto flags = marked(option, "flag:");
      options.push_back(
          {{"name", option.name}, {"cmake", cmake}, {"flags", flags}, {"needs", option.needs}});
      table.add({options.size() == 1 ? point.name : "", option.name, join(option.needs, " "),
                 printable(join(cmake.empty() ? flags : cmake, " "))});
    }
    points.push_back({{"name", point.name}, {"options", options}});
  }
  return cli::print({{"points", points}, {"functions", project.functions}}, table, as_json);
}

}  // namespace

void add_discover(const CommandLine& image) {
  const auto arguments = std::make_shared<std::pair<std::string, bool>>();
  const CommandLine line =
      image.subcommand("discover", "List what a project can be specialised in");
  line.option("DIR", "", arguments->first, "A CMake project, or C or C++ files");
  line.flag("--json", arguments->second, "Print one JSON object");
  line.footer(
      "It runs CMake on a copy of the project. A fallow.toml there corrects what it finds.");
  line.action([arguments] { return run_discover(arguments->first, arguments->second); });
}

}  // namespace fallow::pack
