#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "common/base/digest.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/units.hpp"
#include "common/base/users.hpp"

namespace fallow::executor {

/// Users' code, in sealed memfds, so that each library crosses the network once. Not thread-safe.
///
/// The user is part of the key: knowing a digest gives no right to another's code.
class CodeCache : NonMovable {
 public:
  struct Key {
    UserId user = 0;
    std::string digest;
    Bytes size = 0;

    auto operator<=>(const Key&) const = default;
  };
  class Claim;

  /// One user's running code may take `user_capacity`.
  CodeCache(Bytes capacity, Bytes user_capacity)
      : capacity_(capacity), user_capacity_(user_capacity) {}

  /// Throws if there is no room for the code.
  std::unique_ptr<Claim> claim(const Key& key, std::function<void()> on_change);

  /// Drops code that no lease runs, until it takes at most `size`.
  void shrink_idle_to(Bytes size);

 private:
  struct Entry {
    Fd file;
    Digest digest;
    Bytes received = 0;
    bool is_whole = false;
    std::list<Claim*> claims;  ///< Until the code is whole, the first one supplies it.
    std::uint64_t last_used = 0;
  };
  using Entries = std::map<Key, Entry>;

  void check_share(const Key& key) const;
  void make_room(Bytes size);
  void erase(Entries::iterator entry);

  Bytes capacity_;
  Bytes user_capacity_;
  Bytes used_ = 0;
  std::uint64_t uses_ = 0;
  Entries entries_;
};

/// Keeps some code in the cache. Its `on_change` runs when another claim's doing has made it
/// ready, or has made it the supplier, and must not destroy a claim.
class CodeCache::Claim : NonMovable {
 public:
  Claim(CodeCache& cache, Entries::iterator entry, std::function<void()> on_change);
  ~Claim();

  [[nodiscard]] bool is_ready() const { return entry_->second.is_whole; }
  [[nodiscard]] bool must_upload() const {
    return !is_ready() && entry_->second.claims.front() == this;
  }
  /// Adds the next piece. Throws if it is not ours to add, or the whole has the wrong digest.
  void upload(std::string_view piece);
  [[nodiscard]] int fd() const { return entry_->second.file.get(); }

 private:
  CodeCache& cache_;
  Entries::iterator entry_;
  std::function<void()> on_change_;
};

}  // namespace fallow::executor
