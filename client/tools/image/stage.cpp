#include "client/tools/image/stage.hpp"

#include <unistd.h>

#include <algorithm>

#include "client/code/code_file.hpp"
#include "client/code/image_registry.hpp"
#include "client/tools/image/script.hpp"
#include "common/base/affinity.hpp"
#include "common/base/capture.hpp"
#include "common/base/text.hpp"
#include "common/image/elf.hpp"
#include "common/image/libraries.hpp"
#include "common/image/tar.hpp"

namespace fallow::pack {
namespace {

namespace fs = std::filesystem;

/// Reading them also checks the layers.
std::set<std::string> file_names_in(const image::Image& image) {
  std::set<std::string> names;
  std::string piece(kMiB, '\0');
  for (const image::Layer& layer : image.layers) {
    const Fd file = image.open_layer(layer);
    const auto next_piece = [&] {
      return std::string_view(piece.data(),
                              static_cast<std::size_t>(check_system(
                                  read(file.get(), piece.data(), piece.size()), "read a layer")));
    };
    image::read_layer({layer.digest, layer.size}, next_piece,
                      [&](const image::TarEntry& entry, const image::Pieces& /*contents*/) {
                        const std::string name = fs::path(entry.path).filename();
                        // A folder of documents or a completion may be called cmake too.
                        const bool is_in_bin =
                            fs::path(entry.path).parent_path().filename() == "bin";
                        if (is_in_bin || name.find(".so") != std::string::npos) names.insert(name);
                      });
  }
  const auto is_musl = [](const std::string& name) { return name.starts_with("ld-musl-"); };
  if (!names.contains("libc.so.6") && std::ranges::any_of(names, is_musl))
    fail(ErrorCode::bad_code,
         "its C library is musl, as Alpine's is, and a worker needs glibc. Use a base such as "
         "Debian or Rocky");
  return names;
}

/// Those of a family that this machine has, with its loader if that is one of them.
void copy_family(image::Family family, const fs::path& folder) {
  for (const auto& [name, path] :
       image::libraries_of(sibling_program("fallow-worker"), image::members_of(family))) {
    if (image::family_of(name) == family && !path.empty() && !fs::exists(folder / name))
      copy_contents(path, folder / name);
  }
}

}  // namespace

Stage::Stage(const std::string& base) {
  fs::create_directories(folder());
  if (base.empty()) return;
  if (base.ends_with(".sif"))
    fail(ErrorCode::invalid_argument,
         "a .sif cannot be a base. Run a library in it, with `fallow invoke --container`");
  try {
    base_ = image::Image::read(image::fetch(base));
    if (base_->description)
      fail(ErrorCode::bad_code,
           "it has Fallow's functions already. Use the base that it stands on");
    names_in_base_ = file_names_in(*base_);
    architecture = base_->architecture;
  } catch (const Error& error) {
    fail(error.code(), "cannot use the base {}: {}", quote(base), error.what());
  }
}

void Stage::add_sources(const Project& project) const {
  if (!project.has_sources())
    fail(ErrorCode::invalid_argument, "{} has no C or C++ files, and no CMakeLists.txt",
         quote(project.folder.string()));
  for (const fs::path& file : project.files)
    copy_contents(project.folder / file, folder() / "src" / file);
  write_sdk(folder() / "sdk");
  write_file(folder() / "build", source_script(project));
}

void Stage::remove_sources() const {
  for (const char* name : {"src", "sdk", "build"}) remove_tree(folder() / name);
}

Stage::Built Stage::build(const std::string& what, const std::vector<std::string>& arguments,
                          const Environment& more) const {
  notice("building " + what);
  Built built{temporary_.path() / "work", temporary_.path() / "output"};
  for (const fs::path& path : {built.work, built.output}) {
    remove_tree(path);
    fs::create_directory(path);
  }
  Command script{{"/bin/sh", folder() / "build"}};
  std::ranges::copy(arguments, std::back_inserter(script.arguments));
  set_variable(script.environment, "FOR_OTHER_CPUS=1");
  for (const std::string& entry : more) set_variable(script.environment, entry);
  for (const std::string& entry :
       {"IMAGE=" + folder().string(), "WORK=" + built.work.string(), "OUT=" + built.output.string(),
        fmt::format("JOBS={}", allowed_cpus().size())})
    set_variable(script.environment, entry);
  const CapturedOutput transcript = run_aloud(script, {}, false);
  if (transcript.status != 0)
    fail(ErrorCode::bad_code, "the build of {} failed:\n{}", what, transcript.ending);
  return built;
}

void Stage::record(const fs::path& library) {
  const client::CodeFile code = client::CodeFile::read(library, Abi::fallow);
  std::set<std::string> functions(description.functions.begin(), description.functions.end());
  functions.insert(code.functions.begin(), code.functions.end());
  description.functions = {functions.begin(), functions.end()};
  const std::string its = image::architecture_of(*code.bytes);
  if (architecture.empty()) architecture = its;
  if (architecture != its)
    fail(ErrorCode::bad_code,
         "{} is for the architecture {}, and the rest of the image for {}. Make an image for each",
         quote(library.filename().string()), its, architecture);
}

std::optional<fs::path> Stage::carry(const std::string& soname, const fs::path& file,
                                     const fs::path& own_folder, bool despite_base) const {
  const image::Family family = image::family_of(soname);
  if (family == image::Family::glibc || family == image::Family::gpu_driver ||
      (family == image::Family::other && base_has(soname) && !despite_base))
    return {};
  if (file.empty())
    fail(ErrorCode::bad_code,
         "the code needs {}, which is neither on this machine nor in a base. Put its folder in "
         "LD_LIBRARY_PATH",
         quote(soname));
  fs::path place = folder() / (family == image::Family::cxx ? "cxx" : "lib") / soname;
  if (fs::exists(place) && family == image::Family::other &&
      read_file(place, ~Bytes{0}) != read_file(file, ~Bytes{0}))
    place = own_folder / soname;
  if (!fs::exists(place) || family == image::Family::cxx) copy_contents(file, place);
  if (family == image::Family::cxx) copy_family(family, place.parent_path());
  return place;
}

void Stage::carry_glibc() const {
  if (architecture == image::own_architecture())
    copy_family(image::Family::glibc, folder() / "glibc");
}

}  // namespace fallow::pack
