#include "common/http/metrics.hpp"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

namespace fallow::http {

void Histogram::add(Duration time) {
  const double value = std::chrono::duration<double>(time).count();
  ++counts.at(static_cast<std::size_t>(std::ranges::lower_bound(kBounds, value) - kBounds.begin()));
  seconds += value;
}

Metrics::Metrics(std::string prefix) : prefix_(std::move(prefix)) {
  add("build_info", "Always 1. The label is the release.", "version", {{FALLOW_VERSION, 1}});
}

Metrics::~Metrics() = default;

void Metrics::add(const std::string& name, const std::string& help, double value) {
  add(name, help, "", {{"", value}});
}

void Metrics::add(const std::string& name, const std::string& help, const std::string& label,
                  const std::map<std::string, double>& values) {
  using prometheus::MetricType;
  families_.push_back({prefix_ + name,
                       help,
                       name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge,
                       {}});
  for (const auto& [which, value] : values) {
    prometheus::ClientMetric& series = families_.back().metric.emplace_back();
    if (!label.empty()) series.label.push_back({label, which});
    series.counter.value = series.gauge.value = value;
  }
}

void Metrics::add(const std::string& name, const std::string& help, const Histogram& histogram) {
  families_.push_back({prefix_ + name, help, prometheus::MetricType::Histogram, {}});
  auto& series = families_.back().metric.emplace_back().histogram;
  series.sample_sum = histogram.seconds;
  for (std::size_t i = 0; i < histogram.counts.size(); ++i) {
    series.sample_count += histogram.counts.at(i);
    series.bucket.push_back({series.sample_count, i < Histogram::kBounds.size()
                                                      ? Histogram::kBounds.at(i)
                                                      : std::numeric_limits<double>::infinity()});
  }
}

std::string Metrics::text() const { return prometheus::TextSerializer().Serialize(families_); }

}  // namespace fallow::http
