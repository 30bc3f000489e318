#include "client/code/code_file.hpp"
#include "client/tools/cli/listing.hpp"
#include "client/tools/image/commands.hpp"
#include "client/tools/image/nodes.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/node/features.hpp"

namespace fallow::pack {
namespace {

using cli::Json;

struct InspectArguments {
  std::string reference;
  std::string node;
  bool as_json = false;
};

image::Features features_of(const std::string& node) {
  if (node.empty()) return node::NodeCapabilities::discover(current_environment(), true).features;
  const auto nodes = features_of_nodes();
  if (!nodes.contains(node))
    fail(ErrorCode::invalid_argument, "there is no node {} with an executor. See `fallow nodes`",
         quote(node));
  return nodes.at(node);
}

/// Why the node would take the option, or would not.
std::string verdict_on(const image::Point& point, const image::Option& option,
                       const image::Features& features, const image::Variant& chosen,
                       bool is_tuned) {
  if (std::string why = image::why_unmet(option.needs, features); !why.empty()) return why;
  if (chosen.empty()) return "it could run this";
  if (chosen.at(point.name) != option.name)
    return "it could run this, and prefers " + chosen.at(point.name);
  return is_tuned ? "chosen: it was timed as the fastest on this kind of node"
                  : "chosen: it is the best that it can run";
}

int run_inspect(const InspectArguments& arguments) {
  if (!image::is_reference(arguments.reference))
    fail(ErrorCode::invalid_argument, "{} is no image. Write oci:PATH or docker://NAME",
         quote(arguments.reference));
  const client::CodeFile code = client::CodeFile::read(arguments.reference, Abi::fallow);
  const image::Image& image = code.image->image();
  const image::Description& description = code.image->description();
  const image::Points points = code.image->points();
  image::Features features = features_of(arguments.node);
  const std::string refusal = image::why_unfit(points, features);
  const image::Variant chosen =
      refusal.empty() ? description.variant_for(points, features) : image::Variant();

  Bytes size = 0;
  for (const image::Layer& layer : image.layers) size += layer.size;
  Json result{{"digest", "sha256:" + image.digest},
              {"kind", description.kind},
              {"architecture", image.architecture},
              {"size", size},
              {"layers", image.layers.size()},
              {"functions", description.functions},
              {"units", description.units},
              {"distinct_units", description.distinct_units},
              {"tuned", description.tuned},
              {"needs", Json::array()},
              {"points", Json::array()},
              {"node", cli::text_or_null(arguments.node)},
              {"variant", cli::text_or_null(image::to_text(chosen))},
              {"refusal", cli::text_or_null(refusal)}};
  Table table({"POINT", "OPTION", "NEEDS",
               arguments.node.empty() ? "ON THIS MACHINE" : "ON " + printable(arguments.node)});
  for (const image::Point& point : points) {
    Json options = Json::array();
    for (const image::Option& option : point.options) {
      if (point.name.empty()) {
        std::ranges::copy(option.needs, std::back_inserter(result["needs"]));
        continue;
      }
      const std::string verdict =
          verdict_on(point, option, features, chosen, description.tuned.contains(features["kind"]));
      options.push_back({{"name", option.name}, {"needs", option.needs}, {"verdict", verdict}});
      table.add({printable(options.size() == 1 ? point.name : ""), printable(option.name),
                 printable(join(option.needs, " ")), printable(verdict)});
    }
    if (!point.name.empty())
      result["points"].push_back({{"name", point.name}, {"options", options}});
  }
  if (arguments.as_json) return cli::print(result, table, true);

  std::string text = fmt::format(
      "Image:      sha256:{}\nKind:       {}, {} in {}\nFunctions:  {}\nNeeds:      {}\n",
      image.digest, description.kind, format_bytes(size), counted(image.layers.size(), "layer"),
      join(description.functions, ", "), join(result["needs"], ", "));
  if (description.units > 0)
    text += fmt::format("Units:      {} stored, of {}\n", description.distinct_units,
                        description.units);
  for (const auto& [kind, variant] : description.tuned)
    text += fmt::format("Tuned:      {} on {}\n", image::to_text(variant), kind);
  std::string verdict = "It would run " + image::to_text(chosen);
  if (description.is_wasm()) verdict = "It can compile and run the module";
  if (!refusal.empty()) verdict = "It cannot run the image: " + refusal;
  fmt::print("{}\n{}{}.\n", printable(text, "\n"), description.is_wasm() ? "" : table.text() + "\n",
             printable(verdict));
  return 0;
}

}  // namespace

void add_inspect(const CommandLine& image) {
  const auto arguments = std::make_shared<InspectArguments>();
  const CommandLine line =
      image.subcommand("inspect", "Show what an image holds, and what a node would choose");
  line.option("IMAGE", "", arguments->reference, "oci:PATH or docker://NAME");
  line.option("--node", "NAME", arguments->node, "A node of the cluster (default: this machine)");
  line.flag("--json", arguments->as_json, "Print one JSON object");
  line.action([arguments] { return run_inspect(*arguments); });
}

}  // namespace fallow::pack
