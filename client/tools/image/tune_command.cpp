#include "client/code/code_file.hpp"
#include "client/tools/cli/files.hpp"
#include "client/tools/cli/lease_options.hpp"
#include "client/tools/cli/listing.hpp"
#include "client/tools/image/commands.hpp"
#include "client/tools/image/nodes.hpp"
#include "client/tools/image/writer.hpp"
#include "common/base/digest.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::pack {
namespace {

constexpr std::size_t kFewestSamples = 5;
/// A variant must win by this much, or noise would do the choosing.
constexpr double kMargin = 0.98;

struct TuneArguments {
  LeaseOptions lease;
  std::string function;
  std::string input = "-";
  Duration length = 1s;
  Duration timeout = 10min;
  bool allows_other_replies = false;
  bool as_json = false;
};

/// Times variants on one kind of node.
class Tuner {
 public:
  struct Trial {
    std::optional<Duration> median{};
    std::string reply_digest{};
    std::string problem{};
  };

  Tuner(const TuneArguments& arguments, const Client& client, ByteView input,
        image::Features features)
      : arguments_(arguments), client_(client), input_(input), features_(std::move(features)) {}

  /// One point at a time, with the best of the others: all combinations would be too many.
  image::Variant find_fastest(const image::Points& points, image::Variant best) {
    time(best);
    for (const image::Point& point : points) {
      for (const image::Option& option : point.options) {
        if (point.name.empty() || !image::why_unmet(option.needs, features_).empty()) continue;
        image::Variant variant = best;
        variant[point.name] = option.name;
        const Trial& trial = time(variant);
        const Trial& so_far = trials_.at(best);
        const bool is_right = !so_far.median || trial.reply_digest == so_far.reply_digest ||
                              arguments_.allows_other_replies;
        if (is_right && trial.median && *trial.median < kMargin * so_far.median.value_or(kForever))
          best = variant;
      }
    }
    if (!trials_.at(best).median)
      throw Error(ErrorCode::function_failed, "no variant ran: " + trials_.at(best).problem);
    return best;
  }

  [[nodiscard]] const std::map<image::Variant, Trial>& trials() const { return trials_; }

 private:
  const Trial& time(const image::Variant& variant) {
    const auto [entry, is_new] = trials_.try_emplace(variant);
    try {
      if (is_new) entry->second = measure(variant);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::no_capacity || error.code() == ErrorCode::unreachable) throw;
      entry->second.problem = error.what();
    }
    return entry->second;
  }

  [[nodiscard]] Trial measure(const image::Variant& variant) const {
    LeaseOptions options = arguments_.lease;
    options.variant = image::to_text(variant);
    options.needs.push_back("kind=" + features_.at("kind"));
    notice(printable(fmt::format("timing {} on {}", variant.empty() ? "it" : options.variant,
                                 features_.at("kind"))));
    const Lease lease = client_.lease(options);
    const Function function =
        lease.function(arguments_.function, {.timeout = arguments_.timeout, .repeatable = true});
    const Buffer input = lease.buffer(input_.size());
    std::ranges::copy(input_, input.data());
    const std::string digest = sha256(function(input).text());
    std::vector<Duration> samples;
    for (const Time end = Clock::now() + arguments_.length;
         samples.size() < kFewestSamples || Clock::now() < end;) {
      const Time began = Clock::now();
      function(input);
      samples.push_back(Clock::now() - began);
    }
    std::ranges::sort(samples);
    return {samples[samples.size() / 2], digest};
  }

  const TuneArguments& arguments_;
  const Client& client_;
  ByteView input_;
  image::Features features_;
  std::map<image::Variant, Trial> trials_;
};

/// One node of each kind that can run the image.
std::map<std::string, image::Features> kinds_for(const image::Points& points) {
  std::map<std::string, image::Features> kinds;
  std::string refusal = "the cluster has no node";
  for (const auto& [name, features] : features_of_nodes()) {
    const std::string why = image::why_unfit(points, features);
    if (why.empty() && features.contains("kind")) kinds.emplace(features.at("kind"), features);
    refusal = fmt::format("no node can run the image. For {}, {}", name, why);
  }
  if (kinds.empty()) throw Error(ErrorCode::never_fits, refusal);
  return kinds;
}

int run_tune(const TuneArguments& arguments) {
  const std::string& reference = arguments.lease.code;
  if (!reference.starts_with("oci:"))
    fail(ErrorCode::invalid_argument,
         "the result is written into the image, so give oci:PATH. Pull it first, if need be");
  const client::CodeFile code = client::CodeFile::read(reference, Abi::fallow);
  client::find_function(code.functions, arguments.function, reference);
  const image::Points points = image::pinned(
      code.image->points(), image::parse_variant(arguments.lease.variant, code.image->points()));
  check_output(code.image->image().place);
  const cli::InputFile input(arguments.input, limits::kPayload);

  image::Description description = code.image->description();
  cli::Json entries = cli::Json::array();
  Table table({"KIND OF NODE", "VARIANT", ">MEDIAN", "NOTE"});
  const Client client;  // First, so that a private cluster is started only once.
  const auto kinds = kinds_for(points);
  for (const auto& [kind, features] : kinds) {
    Tuner tuner(arguments, client, input.bytes(), features);
    const image::Variant best =
        tuner.find_fastest(points, description.variant_for(points, features));
    description.tuned[kind] = best;
    for (const auto& [variant, trial] : tuner.trials()) {
      const bool differs =
          trial.median && trial.reply_digest != tuner.trials().at(best).reply_digest;
      std::string note = differs ? "its reply differs from the recorded one's"
                                 : trial.problem.substr(0, trial.problem.find('\n'));
      if (variant == best) note = "fastest: recorded";
      entries.push_back(
          {{"kind", kind},
           {"variant", image::to_text(variant)},
           {"median_ns", trial.median ? cli::Json(trial.median->count()) : cli::Json()},
           {"recorded", variant == best},
           {"reply_differs", differs},
           {"problem", cli::text_or_null(trial.problem)}});
      table.add({printable(kind), printable(image::to_text(variant)),
                 trial.median ? format_duration(*trial.median) : "", printable(note)});
    }
  }
  if (image::Image::read(code.image->image().place).digest != code.image->image().digest)
    fail(ErrorCode::bad_code,
         "the image has been replaced meanwhile, so nothing is recorded. Tune it again");
  write_description(code.image->image(), description);
  return cli::print(entries, table, arguments.as_json);
}

}  // namespace

void add_tune(const CommandLine& image) {
  const auto arguments = std::make_shared<TuneArguments>();
  const CommandLine line = image.subcommand(
      "tune", "Time an image's variants on each kind of node, and record the fastest");
  line.option("IMAGE", "", arguments->lease.code, "oci:PATH");
  line.option("FUNCTION", "", arguments->function,
              "A function in it, which is safe to run many times");
  line.option("--input", "FILE", arguments->input, "A sample (default: standard input)");
  line.option("--time", "T", into(arguments->length, parse_duration),
              "How long to time each variant, for five calls at least (default: 1s)");
  line.option("--timeout", "T", into(arguments->timeout, parse_duration),
              "How long a call may take (default: 10m)");
  line.flag("--allow-other-reply", arguments->allows_other_replies,
            "Record the fastest even if its reply differs from that of the image's choice so far");
  line.flag("--json", arguments->as_json, "Print one JSON array");
  cli::add_lease_options(line, arguments->lease);
  line.action([arguments] { return run_tune(*arguments); });
}

}  // namespace fallow::pack
