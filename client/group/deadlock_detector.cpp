#include "client/group/deadlock_detector.hpp"

#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::client {

std::optional<Error> DeadlockDetector::on(std::size_t rank, const wire::Stuck& report, Time now) {
  Latest& latest = reports_.at(rank);
  if (!latest.report || latest.report->moves != report.moves) {
    latest = {report};
    ++round_;
    round_began_ = now;
    repeating_ = 0;
    return {};
  }
  if (first_return_ && now - std::max(*first_return_, round_began_) >= kLostAfter)
    return make_error(ErrorCode::node_lost,
                      "for {} nothing has got through to rank {}, though others have returned",
                      format_duration(kLostAfter), rank);
  if (std::exchange(latest.round, round_) != round_) ++repeating_;
  if (repeating_ < reports_.size()) return {};

  std::int64_t in_flight = 0;
  bool is_busy = false;
  for (const Latest& each : reports_) {
    in_flight += each.report->balance;
    is_busy = is_busy || each.report->is_busy;
  }
  if (in_flight == 0 && !is_busy)
    return make_error(ErrorCode::group_mismatch, "the ranks wait for each other: {}", describe());
  if (now - round_began_ < kLostAfter) return {};
  return make_error(ErrorCode::node_lost, "for {} nothing has got through between the ranks: {}",
                    format_duration(kLostAfter), describe());
}

std::string DeadlockDetector::describe() const {
  constexpr std::size_t kMostTold = 8;
  std::vector<std::string> parts;
  for (std::size_t first = 0, next = 0; first < reports_.size(); first = next) {
    if (parts.size() == kMostTold) {
      parts.emplace_back("and so on");
      break;
    }
    const std::string& activity = reports_[first].report->activity;
    while (next < reports_.size() && reports_[next].report->activity == activity) ++next;
    parts.push_back(next == first + 1 ? fmt::format("rank {} {}", first, printable(activity))
                                      : fmt::format("each of ranks {} to {} {}", first, next - 1,
                                                    printable(activity)));
  }
  return join(parts, "; ");
}

}  // namespace fallow::client
