#pragma once

#include <algorithm>
#include <vector>

#include "common/base/units.hpp"

namespace fallow::memory {

/// The ranges that a call has read. Past a few, it keeps one that spans them all.
class ReadSet {
 public:
  void add(Bytes offset, Bytes size) {
    if (ranges_.size() == kMost) {
      ranges_ = {{std::ranges::min(ranges_, {}, &Range::begin).begin,
                  std::ranges::max(ranges_, {}, &Range::end).end}};
    }
    ranges_.push_back({offset, offset + size});
  }
  [[nodiscard]] bool overlaps(Bytes offset, Bytes size) const {
    return std::ranges::any_of(ranges_, [&](const Range& range) {
      return offset < range.end && range.begin < offset + size;
    });
  }
  void clear() { ranges_.clear(); }

 private:
  static constexpr std::size_t kMost = 64;
  struct Range {
    Bytes begin;
    Bytes end;
  };

  std::vector<Range> ranges_;
};

}  // namespace fallow::memory
