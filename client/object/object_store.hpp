#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "client/object/names.hpp"
#include "common/base/clock.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/base/units.hpp"

namespace fallow::client {

/// The objects that one process holds. Each is a file of its own, so that its pages last for
/// exactly as long as somebody has it open or mapped. Thread-safe.
class ObjectStore : NonMovable {
 public:
  /// A value up to this size travels in calls, which costs less than a file and a mapping.
  static constexpr std::size_t kLargestInline = 128 * kKiB;

  /// An object that is being written.
  struct Draft {
    Fd file;
    Mapping memory;
    bool is_on_disk = false;
  };

  /// Past `budget`, the objects that were used longest ago move to a file in $TMPDIR.
  explicit ObjectStore(Bytes budget = UINT64_MAX) : budget_(budget) {}

  [[nodiscard]] Bytes budget() const { return budget_; }
  /// Whether it is large, and the limit on open files leaves room for another.
  bool should_keep(std::size_t size);

  /// Throws if it fits neither in memory nor on the disk.
  Draft draft(std::size_t size);
  /// Keeps its first `size` bytes.
  void add(ObjectId id, Draft draft, std::size_t size);
  void add(ObjectId id, ByteView bytes);
  void remove(ObjectId id);
  /// The same, but a later draft may get its memory, which saves clearing new pages.
  void recycle(ObjectId id);
  /// Frees what no draft has taken in time. Returns when that is next due.
  Time expire_spares();
  void spill_all();

  /// None if it is not here. Its bytes stay as they are while this is open or mapped anywhere.
  Fd open(ObjectId id);

 private:
  struct Entry {
    std::shared_ptr<const Fd> file;
    std::size_t size = 0;
    std::list<ObjectId>::iterator in_memory;  ///< The list's end, if it is on the disk.
  };

  struct Spare {
    std::shared_ptr<const Fd> file;
    std::size_t size = 0;
    Time expires;
  };

  Fd take_spare(std::size_t size);
  Fd make_file_on_disk(std::size_t size) const;
  void spill(Entry& entry);

  const Bytes budget_;
  std::mutex mutex_;
  std::unordered_map<ObjectId, Entry> entries_;
  std::list<ObjectId> in_memory_;  ///< The one that was used longest ago comes first.
  Bytes resident_ = 0;
  std::list<Spare> spares_;  ///< The oldest comes first.
  Bytes spare_bytes_ = 0;
};

/// Tells results apart. It is never 0.
std::uint64_t digest_of_object(ByteView bytes);

/// All of an object, which nobody else sees changes to.
Mapping map_object(const Fd& file);

}  // namespace fallow::client
