#include "client/tools/image/project.hpp"

#include <algorithm>
#include <array>
#include <regex>

#include "client/tools/image/discovery.hpp"
#include "client/tools/image/levels.hpp"
#include "client/tools/image/script.hpp"
#include "client/tools/image/sources.hpp"
#include "common/base/capture.hpp"
#include "common/base/config.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;
using image::Option;
using image::Point;
using Words = std::vector<std::string>;

constexpr Duration kConfigureWithin = 5min;

/// It becomes the name of a folder, and part of a pin.
std::string check_word(const std::string& word) {
  const auto is_fit = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-' || letter == '.';
  };
  if (!word.empty() && word.size() <= 40 && !word.starts_with('.') &&
      std::ranges::all_of(word, is_fit))
    return lower(word);
  fail(ErrorCode::bad_config, "{} cannot be a name. Use up to 40 letters, digits, _ - and .",
       quote(word));
}

std::optional<image::Needs> read_needs(Config& config, const std::string& key) {
  const Words unset{"\n"};
  Words needs = unset;
  config.read(key, needs);
  if (needs == unset) return {};
  std::erase(needs, "");
  config.check(key, [&] { std::ranges::transform(needs, needs.begin(), image::check_need); });
  return needs;
}

/// The keys `needs`, `cmake`, `flags` and `libraries` below `table`. Each replaces what was found.
void read_option(Config& config, const std::string& table, Option& option) {
  option.needs = read_needs(config, table + "needs").value_or(option.needs);
  for (const auto& [key, mark] :
       {std::pair("cmake", "cmake:"), {"flags", "flag:"}, {"libraries", "link:-l"}}) {
    Words words;
    config.read(table + key, words);
    std::erase(words, "");
    if (!words.empty())
      std::erase_if(option.arguments,
                    [start = mark](const std::string& word) { return word.starts_with(start); });
    for (const std::string& word : words) {
      const bool has_own_dash = std::string_view(key) == "libraries" && word.starts_with('-');
      option.arguments.push_back((has_own_dash ? "link:" : mark) + word);
    }
  }
}

template <class Named>
Named& find_or_add(std::vector<Named>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Named::name);
  return found != all.end() ? *found : all.emplace_back(Named{name});
}

void choose_options(Config& config, const std::string& key, Point& point) {
  Words wanted;
  config.read(key, wanted);
  if (wanted.empty()) return;
  const std::vector<Option> all = std::exchange(point.options, {});
  Words names;
  std::ranges::transform(all, std::back_inserter(names), &Option::name);
  config.check(key, [&] {
    for (const std::string& name : wanted) {
      const auto found = std::ranges::find(all, lower(name), &Option::name);
      if (found == all.end())
        fail(ErrorCode::bad_config, "there is no option {}. Give it a table, or choose from: {}",
             quote(name),
             names.empty() ? "nothing, as no such point was found" : join(names, ", "));
      find_or_add(point.options, found->name) = *found;
    }
  });
}

/// What any node can run would hide those after it.
void put_needless_last(Point& point) {
  const std::vector<Option> all = std::exchange(point.options, {});
  for (const bool is_needless : {false, true}) {
    std::ranges::copy_if(all, std::back_inserter(point.options),
                         [&](const Option& option) { return option.needs.empty() == is_needless; });
  }
}

void correct_points(Config& config, Project& project) {
  const std::set<std::string> tables = config.tables_in("points");
  for (const std::string& table : tables) {
    const std::size_t dot = table.find('.');
    config.check("points." + table, [&] {
      project.listed.insert(check_word(table.substr(0, dot)));
      if (dot != std::string::npos) check_word(table.substr(dot + 1));
    });
    Point& point = find_or_add(project.points, lower(table.substr(0, dot)));
    if (dot == std::string::npos) continue;
    const std::string name = lower(table.substr(dot + 1));
    read_option(config, "points." + table + ".", find_or_add(point.options, name));
  }
  for (const std::string& table : tables) {
    const std::string name = table.substr(0, table.find('.'));
    Point& point = find_or_add(project.points, lower(name));
    if (name != table) put_needless_last(point);
  }
  for (const std::string& table : tables) {
    if (table.find('.') == std::string::npos)
      choose_options(config, "points." + table + ".options",
                     find_or_add(project.points, lower(table)));
  }
  Words ignored;
  config.read("ignore", ignored);
  config.check("ignore", [&] {
    for (const std::string& name : ignored) {
      if (name.empty() || std::erase_if(project.points, [&](const Point& point) {
                            return point.name == lower(name);
                          }) == 0)
        fail(ErrorCode::bad_config, "there is no point {}. See `fallow image discover`",
             quote(name));
    }
  });
}

void read_prebuilt(Config& config, Project& project) {
  for (const std::string& table : config.tables_in("variants")) {
    const std::string key = "variants." + table;
    std::string file;
    config.read_path(key + ".file", file);
    config.check(key, [&] {
      if (file.empty()) fail(ErrorCode::bad_config, "it needs `file`, the path of its library");
      project.prebuilt.push_back({check_word(table), file});
    });
    project.prebuilt.back().needs = read_needs(config, key + ".needs");
  }
}

image::Points discover_with_cmake(const Project& project) {
  Switches switches;
  const fs::path root = project.folder / project.cmake_folder.value();
  switches.add_declared(root);
  const TemporaryFolder work;
  write_sdk(work.path() / "sdk");
  // A project may write to its own folder, which is not ours to change.
  for (const fs::path& file : project.files)
    copy_contents(project.folder / file, work.path() / "src" / file);
  Command cmake{{"cmake", "-S", work.path() / "src" / project.cmake_folder.value(), "-B",
                 work.path() / "build", "-DFETCHCONTENT_FULLY_DISCONNECTED=ON",
                 "-Dfallow_DIR=" + (work.path() / "sdk/lib/cmake/fallow").string()}};
  for (const std::string& word : project.points.front().options.front().arguments) {
    if (word.starts_with("cmake:")) cmake.arguments.push_back(word.substr(word.find(':') + 1));
  }
  try {
    output_of(cmake, kConfigureWithin);
  } catch (const Error&) {
    notice(
        "CMake cannot configure the project on this machine, so points that only its macros "
        "declare may be missed");
  }
  if (const fs::path cache = work.path() / "build/CMakeCache.txt"; fs::exists(cache))
    switches.add_cached(read_file(cache));
  return points_among(switches);
}

/// Without CMake we compile the sources ourselves, and a macro that was left out would silently
/// make another program.
void check_no_macro_is_lost(const Project& project, Config& config) {
  const Words unset{"\n"};
  Words flags = unset;
  config.read("flags", flags);
  if (flags != unset || project.sources.empty()) return;
  const std::regex macro(R"([\s='"](-D[A-Za-z_][^\s'"]*))");
  for (const fs::path& file : project.files) {
    const std::string name = lower(file.filename().string());
    if (name.find("makefile") == std::string::npos && !name.ends_with(".mk") &&
        name != "meson.build")
      continue;
    for (const std::string& line : split(read_file(project.folder / file), '\n')) {
      const std::string code = line.substr(0, line.find('#'));
      if (std::smatch found; std::regex_search(code, found, macro)) {
        fail(ErrorCode::bad_config,
             "{} has {}, and an image is built without that file. Give the flags that the code "
             "needs in fallow.toml, as in flags = [\"{}\"], or flags = [] if it needs none",
             quote(file.string()), printable(found.str(1)), printable(found.str(1)));
      }
    }
  }
}

/// Returns the point for OpenMP, if the sources use it.
image::Points scan_sources(Project& project) {
  bool uses_openmp = false;
  bool needs_openmp = false;
  for (const fs::path& file : project.files) {
    if (!project.cmake_folder && std::ranges::count(std::array{".cu", ".hip", ".f", ".f90"},
                                                    lower(file.extension().string())) > 0)
      notice(fmt::format("{} is not compiled: without CMake, only C and C++ are",
                         quote(file.string())));
    const bool is_source = is_c_source(file) || is_cxx_source(file);
    if (!is_source && std::ranges::count(std::array{".h", ".hh", ".hpp", ".cu", ".hip"},
                                         file.extension().string()) == 0)
      continue;
    SourceFacts facts = SourceFacts::of(read_file(project.folder / file));
    // Such as the program that calls the functions.
    if (facts.has_main && facts.functions.empty()) continue;
    if (is_source && !project.cmake_folder) project.sources.push_back(file);
    project.functions.merge(facts.functions);
    uses_openmp = uses_openmp || facts.uses_openmp;
    needs_openmp = needs_openmp || facts.needs_openmp;
  }
  if (!uses_openmp) return {};
  Point openmp{"openmp", {{"on", {}, {"flag:-fopenmp"}}, {"off"}}};
  if (needs_openmp) openmp.options.pop_back();
  return {openmp};
}

}  // namespace

bool Project::has_cxx() const {
  return std::ranges::any_of(cmake_folder ? files : sources, is_cxx_source);
}

Project Project::read(const fs::path& folder) {
  Project project{
      .folder = fs::absolute(folder), .files = files_in(folder), .points = {{"", {{""}}}}};
  for (const char* place : {"", "cmake", "src"}) {
    if (!project.cmake_folder && fs::exists(folder / place / "CMakeLists.txt"))
      project.cmake_folder = place;
  }
  Config config =
      fs::exists(folder / "fallow.toml") ? Config::load(folder / "fallow.toml") : Config();
  config.read("target", project.target);
  config.read("base", project.base);
  if (project.base.starts_with("oci:") && !project.base.starts_with("oci:/") &&
      !project.base.starts_with("oci:~"))
    project.base.insert(4, (project.folder / "").string());
  Words data;
  config.read("data", data);
  config.check("data", [&] {
    for (const std::string& given : data) {
      const fs::path path = (fs::path(given) / "").lexically_normal().parent_path();
      const bool is_inside =
          path.is_relative() && !path.empty() && path != "." && *path.begin() != "..";
      const auto files = is_inside ? all_files_at(project.folder, path) : std::vector<fs::path>();
      if (files.empty())
        fail(ErrorCode::bad_config, "the project's folder has no file at or below {}",
             quote((path / "").string()));
      project.data.insert(files.begin(), files.end());
    }
  });
  Words functions;
  config.read("functions", functions);
  project.functions = {functions.begin(), functions.end()};
  read_option(config, "", project.points.front().options.front());
  read_prebuilt(config, project);

  config.check("target", [&] {
    if (!project.cmake_folder && !project.target.empty())
      fail(ErrorCode::bad_config, "it is for a CMake project, and there is no CMakeLists.txt");
  });
  image::Points found = scan_sources(project);
  check_no_macro_is_lost(project, config);
  if (project.cmake_folder) found = discover_with_cmake(project);
  if (found.empty() || found.front().name != "simd")
    found.insert(found.begin(), usual_simd_point());
  std::ranges::move(found, std::back_inserter(project.points));
  correct_points(config, project);
  config.finish();
  return project;
}

}  // namespace fallow::pack
