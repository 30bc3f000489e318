#include "executor/cache/code_cache.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/fail.hpp"
#include "common/wire/limits.hpp"

namespace fallow::executor {
namespace {

/// Each entry holds a descriptor.
constexpr std::size_t kMostEntries = 256;

}  // namespace

std::unique_ptr<CodeCache::Claim> CodeCache::claim(const Key& key,
                                                   std::function<void()> on_change) {
  if (key.size == 0 || key.size > std::min(limits::kCode, user_capacity_)) {
    fail(ErrorCode::limit_exceeded,
         "code of {} is past this node's limit of {}. Strip it, or link less of it statically",
         format_bytes(key.size), format_bytes(std::min(limits::kCode, user_capacity_)));
  }
  check_share(key);
  auto entry = entries_.find(key);
  if (entry == entries_.end()) {
    make_room(key.size);
    entry = entries_.try_emplace(key).first;
    used_ += key.size;
  }
  return std::make_unique<Claim>(*this, entry, std::move(on_change));
}

void CodeCache::check_share(const Key& key) const {
  Bytes running = key.size;
  for (const auto& [other, entry] : entries_) {
    if (other.user == key.user && other != key && !entry.claims.empty()) running += other.size;
  }
  if (running <= user_capacity_) return;
  fail(ErrorCode::limit_exceeded,
       "your running code on this node would take {}, and the limit is {}. Release a lease first",
       format_bytes(running), format_bytes(user_capacity_));
}

void CodeCache::make_room(Bytes size) {
  while (used_ + size > capacity_ || entries_.size() >= kMostEntries) {
    const auto oldest = std::ranges::min_element(entries_, {}, [](const auto& entry) {
      return std::pair(!entry.second.claims.empty(), entry.second.last_used);
    });
    if (oldest->second.claims.empty()) {
      erase(oldest);
    } else if (used_ + size > capacity_) {
      fail(ErrorCode::limit_exceeded,
           "the node's code cache ({}) is full of running code. Try later, or raise code_cache",
           format_bytes(capacity_));
    } else {
      return;
    }
  }
}

void CodeCache::shrink_idle_to(Bytes size) {
  std::map<std::uint64_t, Entries::iterator, std::greater<>> newest_first;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->second.claims.empty()) newest_first[entry->second.last_used] = entry;
  }
  for (const auto& [last_used, entry] : newest_first) {
    entry->first.size <= size ? void(size -= entry->first.size) : erase(entry);
  }
}

void CodeCache::erase(Entries::iterator entry) {
  used_ -= entry->first.size;
  entries_.erase(entry);
}

CodeCache::Claim::Claim(CodeCache& cache, Entries::iterator entry, std::function<void()> on_change)
    : cache_(cache), entry_(entry), on_change_(std::move(on_change)) {
  entry_->second.claims.push_back(this);
}

CodeCache::Claim::~Claim() {
  Entry& entry = entry_->second;
  const bool was_supplying = must_upload();
  entry.claims.remove(this);
  entry.last_used = ++cache_.uses_;
  if (!was_supplying) return;
  if (entry.claims.empty()) {
    cache_.erase(entry_);
    return;
  }
  entry.received = 0;
  entry.claims.front()->on_change_();
}

void CodeCache::Claim::upload(std::string_view piece) {
  Entry& entry = entry_->second;
  const Key& key = entry_->first;
  if (!must_upload() || piece.size() > key.size - entry.received) {
    fail(ErrorCode::protocol, "the client sent code that was not asked for");
  }
  if (entry.received == 0) {
    entry.file = make_memfd("fallow-code");
    entry.digest = {};
    resize_file(entry.file.get(), key.size);
  }
  write_all(entry.file.get(), piece, "the code");
  entry.digest.add(piece);
  entry.received += piece.size();
  if (entry.received < key.size) return;

  if (entry.digest.finish() != key.digest)
    fail(ErrorCode::bad_code, "the code does not match its digest");
  add_seals(entry.file.get(), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_SEAL);
  // Workers open it again, as their user. Only those that are handed it can.
  fchmod(entry.file.get(), 0444);
  entry.is_whole = true;
  for (const Claim* other : entry.claims) {
    if (other != this) other->on_change_();
  }
}

}  // namespace fallow::executor
