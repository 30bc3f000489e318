#include "benchmarks/report/plot.hpp"

#include <cmath>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::bench {
namespace {

using Results = std::vector<const Result*>;

constexpr double kWidth = 560;
/// Okabe and Ito's, which the colour-blind can tell apart.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7"};

/// A logarithmic scale.
class Axis {
 public:
  Axis(Unit unit, double start, double end) : unit_(unit), start_(start), end_(end) {}

  void cover(double value) {
    if (value <= 0) return;
    least_ = std::min(least_, value / 1.3);
    most_ = std::max(most_, value * 1.3);
  }
  [[nodiscard]] double place(double value) const {
    return start_ + (end_ - start_) * std::log(std::clamp(value, least_, most_) / least_) /
                        std::log(most_ / least_);
  }

  /// Visits the place and the label of a few round values.
  void each_tick(const auto& visit) const {
    const double span = most_ / least_;
    const bool is_binary = unit_ == Unit::bytes;
    const double binary_base = span > 5000 ? 32 : 4;
    const double base = is_binary ? binary_base : 10;
    std::vector<double> steps{1};
    if (!is_binary && span < 300)
      steps = span < 4 ? std::vector{1.0, 1.5, 2.0, 3.0, 5.0, 7.0} : std::vector{1.0, 2.0, 5.0};
    for (int power = 0; std::pow(base, power) <= most_; ++power) {
      for (const double step : steps) {
        const double value = step * std::pow(base, power);
        if (value >= least_ && value <= most_ && value == std::round(value))
          visit(place(value), format_value(value, unit_));
      }
    }
  }

 private:
  Unit unit_;
  double start_;
  double end_;
  double least_ = HUGE_VAL;
  double most_ = 0;
};

std::string line(double x1, double y1, double x2, double y2, std::string_view style) {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}" {}/>)", x1, y1, x2,
                     y2, style);
}

std::string label(double x, double y, const char* anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escaped(text));
}

std::string stroke(const char* colour, bool is_dashed = false) {
  return fmt::format(R"(stroke="{}" stroke-width="1.6"{})", colour,
                     is_dashed ? R"( stroke-dasharray="5 4")" : "");
}

std::string dot(double x, double y, const char* colour, bool is_hollow, std::string_view tip) {
  return fmt::format(
      R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}" {}><title>{}</title></circle>)", x, y,
      is_hollow ? 4.5 : 2.8, is_hollow ? "none" : colour, stroke(colour), escaped(tip));
}

std::string figure(const std::string& caption, double width, double height,
                   const std::string& body) {
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg role="img" aria-label="{0}" width="{1}" viewBox="0 0 {1} {2}">{3}</svg></figure>)",
      escaped(caption), width, height, body);
}

/// Groups results by `key`, in the order in which the keys first come.
std::vector<Results> grouped(const Results& results, const auto& key) {
  std::vector<Results> groups;
  for (const Result* result : results) {
    const auto group = std::ranges::find_if(
        groups, [&](const Results& known) { return key(*known.front()) == key(*result); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(result);
  }
  return groups;
}

/// Medians against x: Fallow's, with their intervals, and the baselines', dashed.
class Curves {
 public:
  Curves(const Chapter& chapter, const Results& results)
      : is_rate_(!results.front()->figures.empty() &&
                 results.front()->figures.front().unit == Unit::bytes_per_second),
        across_(chapter.x_unit, kLeft, kWidth - 20),
        up_(unit(), kBottom, 10) {
    for (const Result* result : results) {
      across_.cover(*result->x);
      for (const Summary* side : {&result->times, &result->baseline_times}) {
        if (side->samples > 0) up_.cover(height(*result, side->median.value));
      }
    }
    across_.each_tick([&](double x, const std::string& text) {
      body_ += line(x, 10, x, kBottom, R"(class="grid")") + label(x, kBottom + 16, "middle", text);
    });
    up_.each_tick([&](double y, const std::string& text) {
      body_ +=
          line(kLeft, y, kWidth - 20, y, R"(class="grid")") + label(kLeft - 6, y + 4, "end", text);
    });
    body_ += label(kWidth - 20, kBottom + 32, "end", chapter.x_name);
    std::size_t number = 0;
    for (const Results& curve :
         grouped(results, [](const Result& result) { return result.worker; })) {
      const char* colour = kColours[number++ % kColours.size()];
      const Result& first = *curve.front();
      draw(curve, &Result::times, colour,
           first.worker.empty() ? "Fallow" : "Fallow, " + first.worker);
      if (first.ratio.pairs > 0) draw(curve, &Result::baseline_times, colour, first.baseline);
    }
  }

  [[nodiscard]] std::string svg(const std::string& caption) const {
    return figure(caption, kWidth, legend_y(entries_ + 1), body_);
  }

 private:
  static constexpr double kLeft = 76;
  static constexpr double kBottom = 270;

  static double legend_y(int entry) { return kBottom + 50 + 18 * std::floor(entry / 2.0); }
  [[nodiscard]] Unit unit() const { return is_rate_ ? Unit::bytes_per_second : Unit::nanoseconds; }
  [[nodiscard]] double height(const Result& result, double time) const {
    return is_rate_ ? result.figures.front().value * result.times.median.value / time : time;
  }

  void draw(const Results& curve, Summary Result::* side, const char* colour,
            const std::string& name) {
    const std::string style = stroke(colour, side == &Result::baseline_times);
    std::string points;
    for (const Result* result : curve) {
      const Estimate& median = (result->*side).median;
      const double x = across_.place(*result->x);
      const auto y = [&](double time) { return up_.place(height(*result, time)); };
      points += fmt::format("{:.1f},{:.1f} ", x, y(median.value));
      if (side != &Result::times && curve.size() > 1) continue;
      body_ += line(x, y(median.low), x, y(median.high), stroke(colour)) +
               dot(x, y(median.value), colour, side != &Result::times,
                   format_value(height(*result, median.value), unit()));
    }
    body_ += fmt::format(R"(<polyline points="{}" fill="none" {}/>)", points, style);
    const double x = kLeft + 200 * (entries_ % 2);
    const double y = legend_y(entries_++);
    body_ += line(x, y - 4, x + 24, y - 4, style) + label(x + 30, y, "start", name);
  }

  bool is_rate_;
  Axis across_;
  Axis up_;
  std::string body_;
  int entries_ = 0;
};

/// A row for each case: its median and tail, and its baseline's median.
std::string rows(const Results& results) {
  constexpr double kLeft = 440;
  constexpr double kRight = 2 * kWidth - 40;
  const double bottom = 22 * static_cast<double>(results.size()) + 4;
  const auto tail_of = [](const Result& result) {
    return result.times.p99.value_or(result.times.median).value;
  };
  Axis across(Unit::nanoseconds, kLeft, kRight);
  for (const Result* result : results) {
    for (const double value :
         {result->times.median.value, tail_of(*result), result->baseline_times.median.value})
      across.cover(value);
  }
  std::string body;
  across.each_tick([&](double x, const std::string& text) {
    body += line(x, 0, x, bottom, R"(class="grid")") + label(x, bottom + 14, "middle", text);
  });
  double y = -10;
  for (const Result* result : results) {
    y += 22;
    std::vector<std::string> words{result->name, result->place.transport, result->worker};
    std::erase(words, "");
    const double median = result->times.median.value;
    const double baseline = result->baseline_times.median.value;
    body +=
        label(kLeft - 10, y + 4, "end", join(words, ", ")) +
        line(kLeft, y, kRight, y, R"(class="grid")") +
        line(across.place(median), y, across.place(tail_of(*result)), y, stroke(kColours[0])) +
        dot(across.place(median), y, kColours[0], false, format_value(median, Unit::nanoseconds));
    if (baseline > 0)
      body += dot(across.place(baseline), y, kColours[1], true,
                  result->baseline + ": " + format_value(baseline, Unit::nanoseconds));
  }
  return figure("Medians (dots), with a line to p99, and the baselines' medians (rings)",
                2 * kWidth, bottom + 22, body);
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text, "\n")) {
    const bool is_markup = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += is_markup ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::vector<std::string> plots_of(const Chapter& chapter) {
  Results on_curves;
  Results others;
  for (const Result& result : chapter.results) {
    if (result.times.samples > 0) (result.x ? on_curves : others).push_back(&result);
  }
  std::vector<std::string> plots;
  const auto caption = [](const Result& result) {
    return result.name + (result.place.transport.empty() ? "" : ", over " + result.place.transport);
  };
  for (const Results& family : grouped(on_curves, caption))
    plots.push_back(Curves(chapter, family).svg(caption(*family.front())));
  if (!others.empty()) plots.push_back(rows(others));
  return plots;
}

}  // namespace fallow::bench
