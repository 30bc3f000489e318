#include <atomic>
#include <future>

#include "client/tools/image/bitcode.hpp"
#include "client/tools/image/kinds.hpp"
#include "client/tools/image/prebuilt.hpp"
#include "client/tools/image/script.hpp"
#include "client/tools/image/variants.hpp"
#include "common/base/affinity.hpp"
#include "common/base/digest.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/image/elf.hpp"
#include "common/node/features.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

constexpr std::string_view kWideVectors = " -mprefer-vector-width=512";
/// That flag only sets an attribute of functions, which IR has fixed. This tells the back end.
constexpr const char* kWideVectorsForIr = " -Xclang -target-feature -Xclang -prefer-256-bit";

image::Points with_wide_vectors_as(image::Points points, const char* replacement) {
  for (image::Point& point : points) {
    for (image::Option& option : point.options) {
      for (std::string& word : option.arguments) {
        if (word.ends_with(kWideVectors))
          word.replace(word.size() - kWideVectors.size(), std::string::npos, replacement);
      }
    }
  }
  return points;
}

/// Those of a unit's flags that the back end reads. Its SIMD level gives way to the node's own.
std::string back_end_flags(const Unit& unit) {
  std::string kept;
  Words words = split(unit.flags, ' ');
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (word == "-mllvm" && i + 1 < words.size()) {
      kept += " -mllvm " + words[++i];
      continue;
    }
    const bool is_level = word.starts_with("-march=x86-64") ||
                          word.starts_with("-march=armv8.2-a+sve") || word.ends_with("=native");
    const bool is_for_back_end = word.starts_with("-m") || word.starts_with("-ffp-contract") ||
                                 word.starts_with("-fveclib") || word == "-ffast-math";
    if (is_for_back_end && !is_level) kept += " " + shell_word(word);
  }
  return kept;
}

class IrPacker {
 public:
  IrPacker(const Project& project, Stage& stage, const std::string& clang)
      : project_(project),
        stage_(stage),
        emitter_(clang),
        compilers_(choice_of_compilers(clang, clang, "--driver-mode=g++")) {}

  void add(const image::Variant& variant, const Words& arguments, image::Points& points) {
    // Variants may differ only in how they are lowered. Their level is then that of the last build.
    auto [script, is_new] = scripts_.try_emplace(arguments);
    if (is_new) script->second = build(variant, arguments);
    add_needs_of_flags(points, variant, last_.work);
    has_warned_ = has_warned_ ||
                  warn_if_it_may_need_more(last_.output / "function.so", image::to_text(variant),
                                           needs_for(points, variant));
    write_file(stage_.folder() / "variants" / image::folder_of(variant) / "build", script->second);
  }

 private:
  /// The project is really built, which makes any sources that it generates, and proves that it
  /// links.
  std::string build(const image::Variant& variant, const Words& arguments) {
    const Stage::Built& built = last_ =
        stage_.build(image::to_text(variant), arguments, compilers_);
    stage_.record(built.output / "function.so");
    const Units units = Units::of(project_, built.work, arguments);
    const Words digests = emit_all(units.units, built.work);
    Words commands;
    std::string objects;
    std::string archived;
    for (const Unit& unit : units.units) {
      const std::size_t number = commands.size();
      commands.push_back(fmt::format(
          R"(printf '%s\n' {}; "$CLANG" -O3 -fPIC -w $FLAGS{} -c "$IMAGE/units/{}.bc" -o {}.o)",
          shell_word(fmt::format("[{}/{}] {}", number + 1, units.units.size(),
                                 unit.source.filename().string())),
          back_end_flags(unit), digests[number], number));
      (unit.is_archived ? archived : objects) += fmt::format(" {}.o", number);
    }
    std::string script = in_parallel(commands);
    if (!archived.empty()) script += "ar rcs own.a" + archived + "\n";
    return script + fmt::format("\"$CLANG\" -shared -pthread -o \"$OUT/function.so\"{}{}{} -lm\n",
                                objects, archived.empty() ? "" : " own.a",
                                carry_libraries(built, units, variant));
  }

  Words emit_all(const std::vector<Unit>& units, const fs::path& work) {
    Words digests(units.size());
    std::atomic<std::size_t> next = 0;
    std::vector<std::future<void>> threads(allowed_cpus().size());
    for (auto& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        for (std::size_t i = 0; (i = next++) < units.size();)
          digests[i] = store(emitter_.emit(units[i], work));
      });
    }
    for (auto& thread : threads) thread.get();
    return digests;
  }

  std::string store(const std::string& bitcode) {
    std::string digest = sha256(bitcode).substr(0, 32);
    const fs::path file = stage_.folder() / "units" / (digest + ".bc");
    const std::lock_guard lock(mutex_);
    ++stage_.description.units;
    if (fs::exists(file)) return digest;
    ++stage_.description.distinct_units;
    write_file(file, bitcode);
    return digest;
  }

  /// Returns them as arguments of the linker.
  std::string carry_libraries(const Stage::Built& built, const Units& units,
                              const image::Variant& variant) {
    const fs::path own_folder = stage_.folder() / "variants" / image::folder_of(variant);
    std::string arguments;
    const auto add = [&](const fs::path& path) {
      arguments += " \"$IMAGE\"/" + shell_word(path.lexically_relative(stage_.folder()));
    };
    for (const fs::path& archive : units.foreign_archives) {
      copy_contents(archive, stage_.folder() / "archives" / archive.filename());
      add(stage_.folder() / "archives" / archive.filename());
    }
    for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(built.output), {})) {
      const std::string name = file.filename();
      const auto is_it = [&](const std::string& own) {
        return !own.empty() && name.starts_with(own);
      };
      if (name == "function.so" || std::ranges::any_of(units.own_libraries, is_it)) continue;
      // The node links outside the base, so even what that has is carried.
      add(stage_.carry(name, file, own_folder, true).value());
    }
    return arguments;
  }

  const Project& project_;
  Stage& stage_;
  Emitter emitter_;
  Environment compilers_;
  std::map<Words, std::string> scripts_;
  std::mutex mutex_;
  bool has_warned_ = false;
  Stage::Built last_;
};

}  // namespace

void pack_ir(const Project& project, Stage& stage) {
  const node::NodeCapabilities capabilities =
      node::NodeCapabilities::discover(current_environment(), false);
  if (!capabilities.features.contains("clang"))
    fail(ErrorCode::system,
         "an IR image is built with clang, which is not in PATH. Install it, or use --kind source");
  stage.add_sources(project);
  image::Points points = points_to_build_here(project);
  const image::Points portable = with_wide_vectors_as(with_flags(points, Tuning::portable), "");
  IrPacker packer(project, stage, value_of(capabilities.build_environment, "CLANG"));
  for (const image::Variant& variant : all_variants(points))
    packer.add(variant, arguments_for(portable, variant), points);
  stage.remove_sources();
  write_file(stage.folder() / "build", ir_script());
  stage.carry_glibc();

  // The node gets only the levels' flags: all the others are in the IR, or in its variant's script.
  image::Points lowered = points;
  for (image::Point& point : lowered) {
    for (image::Option& option : point.options)
      std::erase_if(option.arguments,
                    [](const std::string& word) { return !word.starts_with("level:"); });
  }
  stage.description.points =
      with_wide_vectors_as(with_flags(lowered, Tuning::native), kWideVectorsForIr);
  image::Needs& needs = stage.description.points.front().options.front().needs;
  needs.insert(needs.end(),
               {"bwrap", fmt::format("clang>={}",
                                     image::version_in(capabilities.features.at("clang")).at(0))});
}

}  // namespace fallow::pack
