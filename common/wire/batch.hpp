#pragma once

#include "common/base/mapping.hpp"
#include "common/wire/frame.hpp"

/// A batch's input and its results are lists of records. Each record starts at a multiple of 16
/// bytes, as functions are promised, and has its size in the two bytes before that.
namespace fallow::wire {

/// Of either list, so that it fits a slot.
inline constexpr std::size_t kBatchBytes = 4096;
/// A larger reply ends the batch, and travels as a single call's does.
inline constexpr std::size_t kLargestBatchResult = 192;

constexpr std::size_t record_after(std::size_t end) {
  return (end + sizeof(std::uint16_t) + 15) / 16 * 16;
}

/// Reading the clock takes longer than an item, so both ends do it less often as a batch goes on.
constexpr bool looks_at_clock_after(std::size_t items) {
  return items % 32 == 0 || (items & (items - 1)) == 0;
}

class RecordReader {
 public:
  RecordReader() = default;
  explicit RecordReader(ByteView bytes) : bytes_(bytes) {}

  [[nodiscard]] bool is_at_end() const { return end_ == bytes_.size(); }

  ByteView next() {
    const std::size_t start = record_after(end_);
    require(start <= bytes_.size(), "a batch that is cut short");
    std::uint16_t size = 0;
    std::memcpy(&size, bytes_.data() + start - sizeof size, sizeof size);
    end_ = start + size;
    require(end_ <= bytes_.size(), "a batch that is cut short");
    return bytes_.subspan(start, size);
  }

 private:
  ByteView bytes_;
  std::size_t end_ = 0;
};

class RecordWriter {
 public:
  explicit RecordWriter(ByteSpan room) : room_(room) {}

  [[nodiscard]] ByteView bytes() const { return room_.first(end_); }
  [[nodiscard]] bool has_room_for(std::size_t size) const {
    return record_after(end_) + size <= room_.size();
  }
  /// For a writer that has room for an empty record.
  [[nodiscard]] std::size_t room_left() const { return room_.size() - record_after(end_); }

  void add(ByteView record) {
    std::byte* start = room_.data() + record_after(end_);
    const auto size = static_cast<std::uint16_t>(record.size());
    std::memcpy(start - sizeof size, &size, sizeof size);
    if (!copy_tiny(start, record.data(), size)) std::memcpy(start, record.data(), size);
    end_ = record_after(end_) + size;
  }

 private:
  ByteSpan room_;
  std::size_t end_ = 0;
};

}  // namespace fallow::wire
