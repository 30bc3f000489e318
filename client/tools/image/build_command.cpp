#include "client/code/image_registry.hpp"
#include "client/tools/image/commands.hpp"
#include "client/tools/image/kinds.hpp"
#include "client/tools/image/writer.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::pack {
namespace {

struct BuildArguments {
  std::string folder;
  std::string kind;
  std::string output;
  std::string base;
};

std::string check_kind(const std::string& text) {
  if (std::ranges::count(image::kKinds, lower(text)) > 0) return lower(text);
  fail(ErrorCode::invalid_argument, "there is no kind {}. Choose from: binary, source, ir, wasm",
       quote(text));
}

std::string check_reference(const std::string& text) {
  if (image::is_reference(text)) return text;
  fail(ErrorCode::invalid_argument, "{} is no image. Write oci:PATH or docker://NAME", quote(text));
}

void add_data(const Project& project, const Stage& stage) {
  for (const std::filesystem::path& file : project.data)
    copy_contents(project.folder / file, stage.folder() / "data" / file);
}

int run_build(const BuildArguments& arguments) {
  if (arguments.output.empty())
    fail(ErrorCode::invalid_argument, "say where the image goes, as in --output oci:my-image");
  const TemporaryFolder spare;
  const bool is_pushed = arguments.output.starts_with("docker://");
  const image::OciReference place =
      is_pushed ? image::OciReference{spare.path()} : image::OciReference::parse(arguments.output);
  check_output(place);

  const Project project = Project::read(arguments.folder);
  Stage stage(arguments.base.empty() ? project.base : arguments.base);
  image::Description& description = stage.description;
  const bool is_prebuilt = !project.prebuilt.empty() || !project.has_sources();
  description.kind = is_prebuilt ? "binary" : "source";
  if (find_module(project)) description.kind = "wasm";
  if (!arguments.kind.empty()) description.kind = arguments.kind;
  if (description.kind == "binary") pack_binary(project, stage);
  if (description.kind == "source") pack_source(project, stage);
  if (description.kind == "ir") pack_ir(project, stage);
  if (description.is_wasm()) pack_wasm(project, stage);
  add_data(project, stage);
  write_image(stage, place);

  const image::Image written = image::Image::read(place);
  Bytes size = 0;
  for (const image::Layer& layer : written.layers) size += layer.size;
  if (is_pushed) image::copy_image(place.reference(), arguments.output);
  fmt::print("Made {}: {}, {}, with {}\n", printable(arguments.output), description.kind,
             format_bytes(size), counted(description.functions.size(), "function"));
  if (description.units > 0) {
    fmt::print("Its variants have {}, of which {} differ and are stored: {}% saved\n",
               counted(description.units, "translation unit"), description.distinct_units,
               100 * (description.units - description.distinct_units) / description.units);
  }
  return 0;
}

void add_copy(const CommandLine& line, const char* from_name, const char* to_name, bool is_push) {
  const auto names = std::make_shared<std::pair<std::string, std::string>>();
  const char* in_folder = "oci:PATH, or oci:PATH:TAG";
  const char* in_registry = "docker://REGISTRY/NAME:TAG";
  line.option(from_name, "", into(names->first, check_reference),
              is_push ? in_folder : in_registry);
  line.option(to_name, "", into(names->second, check_reference), is_push ? in_registry : in_folder);
  line.action([=] {
    const std::string& local = is_push ? names->first : names->second;
    image::OciReference place = image::OciReference::parse(local);
    if (is_push) place = image::Image::read(place).place;
    if (!is_push) check_output(place);
    if (!is_push) start_layout(place);
    if (!is_push && place.tag.empty()) place.tag = "latest";
    is_push ? image::copy_image(place.reference(), names->second)
            : image::copy_image(names->first, place.reference());
    return 0;
  });
}

}  // namespace

void add_build(const CommandLine& image) {
  const auto arguments = std::make_shared<BuildArguments>();
  const CommandLine line = image.subcommand("build", "Make an image of a folder");
  line.option("DIR", "", arguments->folder,
              "C or C++ files, a CMake project, or libraries that are built");
  line.option("--kind", "KIND", into(arguments->kind, check_kind),
              "binary, source, ir or wasm (default: source; for libraries, binary)");
  line.option("-o,--output", "IMAGE", into(arguments->output, check_reference),
              "oci:PATH, oci:PATH:TAG or docker://NAME");
  line.option("--base", "IMAGE", arguments->base, "An image for it to stand on");
  line.action([arguments] { return run_build(*arguments); });
}

void add_push_and_pull(const CommandLine& image) {
  add_copy(image.subcommand("push", "Copy an image to a registry"), "IMAGE", "DESTINATION", true);
  add_copy(image.subcommand("pull", "Copy an image from a registry"), "SOURCE", "IMAGE", false);
}

}  // namespace fallow::pack
