// A switch counts only if its whole name, less a project's prefix and words such as USE, is that of
// a thing that we know; or if its values are. Otherwise every CUDA_STREAMS would be a back end.
#include "client/tools/image/discovery.hpp"

#include <algorithm>
#include <array>

#include "client/tools/image/levels.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

using image::Option;
using image::Point;
using Words = std::vector<std::string>;

struct KnownOption {
  const char* point;
  const char* name;
  const char* needs;
  const char* spellings;
};

/// Best first, within each point. MKL comes late, since it loads libraries that an image lacks.
constexpr auto kKnownOptions = std::to_array<KnownOption>(
    {{"gpu", "cuda", "cuda nvcc", "cuda"},
     {"gpu", "hip", "amdgpu hipcc", "hip rocm"},
     {"gpu", "sycl", "gpu icpx", "sycl dpcpp"},
     {"gpu", "opencl", "gpu opencl", "opencl ocl"},
     {"gpu", "openacc", "gpu nvc", "openacc"},
     {"blas", "openblas", "openblas", "openblas"},
     {"blas", "blis", "blis", "blis flame"},
     {"blas", "system", "blas lapack", "blas cblas lapack externalblas generic netlib"},
     {"blas", "mkl", "mkl", "mkl intel intel1064lp"},
     {"fft", "fftw3", "fftw3", "fftw fftw3"},
     {"fft", "mkl", "mkl", "mkl inteldfti"},
     {"fft", "builtin", "", "kiss kissfft fftpack internal builtin pocketfft"},
     {"openmp", "on", "", "openmp omp"},
     {"mpi", "on", "mpi", "mpi"}});

bool is_one_of(std::string_view word, const char* list) {
  return std::ranges::count(split(list, ' '), word) > 0;
}

Option option_of(const KnownOption& thing, Words arguments) {
  Option option{thing.name, split(thing.needs, ' '), std::move(arguments)};
  std::erase(option.needs, "");
  return option;
}

std::string setting(const std::string& name, const std::string& value) {
  return "cmake:-D" + name + "=" + value;
}

/// A switch that is on or off.
struct Toggle {
  std::string name;
  bool is_negative = false;
  std::tuple<bool, int, unsigned> doubt{};

  [[nodiscard]] std::string set(bool is_wanted) const {
    return setting(name, is_wanted != is_negative ? "ON" : "OFF");
  }
};

class Classifier {
 public:
  explicit Classifier(const Switches& switches) : switches_(switches) {
    std::map<std::string, int> counts;
    for (const auto& [name, entry] : switches.by_name) {
      const std::string first = split(lower(name), '_').front();
      if (!is_filler(first) && first != "cmake" && ++counts[first] > counts[prefix_])
        prefix_ = first;
    }
    for (const auto& [name, entry] : switches.by_name) {
      if (entry.is_boolean) add_toggle(name, entry);
    }
  }

  [[nodiscard]] Point simd() const {
    Point point{"simd"};
    const auto is_level = [](const std::string& value) {
      return level_named(value) != nullptr && *level_named(value)->needs != '\0';
    };
    if (const std::string name = find_list(
            "", [&](const Words& values) { return std::ranges::count_if(values, is_level) >= 2; });
        !name.empty()) {
      for (const std::string& value : switches_.by_name.at(name).values) {
        if (const Level* level = level_named(value))
          point.options.push_back(option_for(*level, lower(value), {setting(name, value)}));
      }
    } else {
      Words subjects;
      for (const auto& [subject, toggle] : toggles_) {
        if (is_level(subject)) subjects.push_back(subject);
      }
      for (const std::string& subject : subjects)
        point.options.push_back(
            option_for(*level_named(subject), subject, only(subject, subjects)));
      if (!subjects.empty())
        point.options.push_back(option_for(levels().back(), "none", only("", subjects)));
    }
    // Within a level, AVX2_256 comes before AVX2_128, and SSE2 before SSE.
    std::ranges::sort(point.options, [](const Option& one, const Option& other) {
      return std::pair(level_of(one), other.name) < std::pair(level_of(other), one.name);
    });
    return point;
  }

  [[nodiscard]] Point gpu() const {
    Point point = from_list("gpu", "gpu accel accelerator device backend offload");
    if (!point.options.empty() && toggles_.contains("gpu")) {
      std::erase_if(point.options, [](const Option& option) { return option.name == "off"; });
      for (Option& option : point.options) option.arguments.push_back(toggles_.at("gpu").set(true));
      point.options.push_back({"off", {}, {toggles_.at("gpu").set(false)}});
    }
    if (point.options.empty()) point = from_toggles("gpu");
    if (point.options.empty() && toggles_.contains("gpu") &&
        (switches_.packages.contains("cuda") || switches_.packages.contains("cudatoolkit")))
      point.options = {option_of(kKnownOptions.front(), {toggles_.at("gpu").set(true)}),
                       {"off", {}, {toggles_.at("gpu").set(false)}}};
    return point;
  }

  [[nodiscard]] Point openmp() const {
    Point point = from_toggles("openmp");
    if (point.options.empty() && switches_.packages.contains("openmp")) point.options = {{"on"}};
    return point;
  }

  /// A worker is no rank, so off comes first.
  [[nodiscard]] Point mpi() const {
    Point point = from_toggles("mpi");
    std::ranges::reverse(point.options);
    return point;
  }

  [[nodiscard]] Point blas() const {
    Point point = from_list("blas", "blas bla lapack linalg");
    if (point.options.empty()) point = from_toggles("blas");
    if (!point.options.empty() ||
        !(switches_.packages.contains("blas") || switches_.packages.contains("lapack")))
      return point;
    // What CMake's own FindBLAS takes.
    for (const auto& [name, vendor] :
         {std::pair("openblas", "OpenBLAS"), {"blis", "FLAME"}, {"mkl", "Intel10_64lp"}})
      point.options.push_back({name, {name}, {setting("BLA_VENDOR", vendor)}});
    return point;
  }

  [[nodiscard]] Point fft() const {
    const Point point = from_list("fft", "fft fftw");
    return point.options.empty() ? from_toggles("fft") : point;
  }

 private:
  static bool is_filler(const std::string& word) {
    return is_one_of(word, "use enable with build want support tpl lib");
  }

  void add_toggle(const std::string& name, const Switch& entry) {
    const Words words = split(lower(name), '_');
    const auto is_denial = [](const std::string& word) {
      return is_one_of(word, "no disable without");
    };
    if (is_one_of(words.front(), "cmake thread download example examples test tests")) return;
    for (const std::ptrdiff_t skipped : {0, 1}) {
      if (skipped == 1 && (words.size() == 1 || is_filler(words.front()) ||
                           is_denial(words.front()) || level_named(words.front()) != nullptr))
        return;
      Words rest(words.begin() + skipped, words.end());
      const bool is_negative = std::erase_if(rest, is_denial) > 0;
      const bool has_verb = std::erase_if(rest, is_filler) > 0 || is_negative;
      // FFT_MKL and CUDA_MPI say how a thing is done, and not whether.
      if (skipped == 1 && words.front() != prefix_ && !has_verb &&
          is_one_of(words.front(), "fft fftw cuda hip gpu mpi blas mkl"))
        return;
      const int prefix_doubt = words.front() == prefix_ ? 1 : 2;
      const Toggle toggle{
          name, is_negative, {entry.doubt > 0, skipped == 0 ? 0 : prefix_doubt, entry.doubt}};
      Toggle& kept = toggles_.try_emplace(join(rest, ""), toggle).first->second;
      if (toggle.doubt < kept.doubt) kept = toggle;
    }
  }

  [[nodiscard]] Words only(const std::string& wanted, const Words& subjects) const {
    Words arguments;
    for (const std::string& subject : subjects)
      arguments.push_back(toggles_.at(subject).set(subject == wanted));
    return arguments;
  }

  /// The surest switch that has one of `words` in its name, if any are given, and fitting values.
  [[nodiscard]] std::string find_list(const char* words, const auto& fits) const {
    std::pair<unsigned, std::string> best{~0U, ""};
    for (const auto& [name, entry] : switches_.by_name) {
      const auto is_wanted = [&](const std::string& word) {
        return *words == '\0' || is_one_of(word, words);
      };
      if (std::ranges::any_of(split(lower(name), '_'), is_wanted) && fits(entry.values))
        best = std::min(best, {entry.doubt, name});
    }
    return best.second;
  }

  static std::string value_for(const char* spellings, const Words& values) {
    const auto found = std::ranges::find_if(values, [&](const std::string& value) {
      return is_one_of(join(split(lower(value), '_'), ""), spellings);
    });
    return found == values.end() ? "" : *found;
  }

  [[nodiscard]] Point from_list(const std::string& name, const char* words) const {
    const std::string list = find_list(words, [&](const Words& values) {
      return std::ranges::any_of(kKnownOptions, [&](const KnownOption& thing) {
        return thing.point == name && !value_for(thing.spellings, values).empty();
      });
    });
    Point point{name};
    if (list.empty()) return point;
    const Words& values = switches_.by_name.at(list).values;
    for (const KnownOption& thing : kKnownOptions) {
      const std::string value = value_for(thing.spellings, values);
      if (thing.point == name && !value.empty())
        point.options.push_back(option_of(thing, {setting(list, value)}));
    }
    if (const std::string off = value_for("off none no cpu", values); !off.empty())
      point.options.push_back({"off", {}, {setting(list, off)}});
    return point;
  }

  [[nodiscard]] Point from_toggles(const std::string& name) const {
    std::vector<const KnownOption*> things;
    Words subjects;
    for (const KnownOption& thing : kKnownOptions) {
      // MKL by itself is taken to be for BLAS.
      if (thing.point != name || (name == "fft" && !is_one_of(thing.name, "fftw3"))) continue;
      Words found = split(thing.spellings, ' ');
      std::erase_if(found, [&](const std::string& subject) {
        return !toggles_.contains(subject) || is_one_of(subject, "intel generic");
      });
      if (found.empty()) continue;
      things.push_back(&thing);
      subjects.push_back(std::ranges::min(
          found, {}, [&](const std::string& subject) { return toggles_.at(subject).doubt; }));
    }
    Point point{name};
    for (std::size_t i = 0; i < things.size(); ++i)
      point.options.push_back(option_of(*things[i], only(subjects[i], subjects)));
    if (!things.empty()) point.options.push_back({"off", {}, only("", subjects)});
    return point;
  }

  const Switches& switches_;
  std::string prefix_;                     ///< The commonest first word.
  std::map<std::string, Toggle> toggles_;  ///< By what they are about.
};

}  // namespace

image::Points points_among(const Switches& switches) {
  const Classifier classifier(switches);
  image::Points points{classifier.simd(), classifier.gpu(),  classifier.openmp(),
                       classifier.mpi(),  classifier.blas(), classifier.fft()};
  std::erase_if(points, [](const Point& point) { return point.options.empty(); });
  // A node that has none of them is left to the project's own judgement.
  for (Point& point : points) {
    if (std::ranges::none_of(point.options,
                             [](const Option& option) { return option.needs.empty(); }))
      point.options.push_back({"default"});
  }
  return points;
}

}  // namespace fallow::pack
