#pragma once

#include <optional>

#include "common/wire/signaling.hpp"

namespace fallow::client {

/// Tells, from the ranks' reports that they are stuck, when none of them can ever get on.
///
/// Once every rank has reported, each must report again with nothing changed. They were then all
/// waiting at one moment; and if they had taken every frame that they had sent, for ever.
class DeadlockDetector {
 public:
  /// How long a frame, or a link, may be on its way while all wait for it.
  static constexpr Duration kLostAfter = 60s;

  explicit DeadlockDetector(std::size_t ranks) : reports_(ranks) {}

  std::optional<Error> on(std::size_t rank, const wire::Stuck& report, Time now);
  /// A rank that has returned reports no more, and the others lack only frames that are under way.
  void on_return(Time now) { first_return_ = first_return_.value_or(now); }

 private:
  struct Latest {
    std::optional<wire::Stuck> report;
    std::uint64_t round = 0;  ///< In which it was repeated.
  };

  [[nodiscard]] std::string describe() const;

  std::vector<Latest> reports_;
  /// A round lasts until a report is unlike the one before.
  std::uint64_t round_ = 0;
  Time round_began_;
  std::size_t repeating_ = 0;
  std::optional<Time> first_return_;
};

}  // namespace fallow::client
