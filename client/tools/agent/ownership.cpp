#include "client/tools/agent/ownership.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "client/agent/stream.hpp"
#include "common/base/digest.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

namespace fs = std::filesystem;

constexpr Duration kBeatEvery = 1s;
constexpr Duration kDeadAfter = 10s;

std::mutex heartbeat_mutex;

/// Opening it anew makes NFS ask its server, and closing it sends the change.
Fd open_or_exit(const std::string& path) {
  Fd file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  struct stat facts{};
  if (file ? fstat(file.get(), &facts) == 0 && facts.st_uid != geteuid()
           : errno == ENOENT || errno == ESTALE) {
    notice("the state folder has another owner, or has been removed");
    _exit(1);
  }
  return file;
}

void write_heartbeat(const std::string& path, std::uint64_t beat) {
  std::ignore = pwrite(open_or_exit(path).get(), &beat, sizeof beat, 0);
}

bool answers(const Owner& owner) try {
  const Time deadline = Clock::now() + 500ms;
  const auto stream = Stream::connect(owner, [deadline] {
    if (Clock::now() > deadline) fail(ErrorCode::timed_out, "no answer");
  });
  if (stream) stream->send(wire::encode(Request(GetStatus())));
  return stream && !stream->receive().empty();
} catch (const Error&) {
  return false;
}

enum class Verdict { lives, is_dead, is_replaced };

/// By our own clock alone, since those of two machines may differ.
Verdict watch(const StateFolder& folder, Owner& owner) {
  if (owner.has_exited()) return Verdict::is_dead;
  if (answers(owner)) return Verdict::lives;
  const Owner here = Owner::this_process();
  if (owner.host == here.host && owner.boot != here.boot) return Verdict::is_dead;
  for (const Time deadline = Clock::now() + kDeadAfter; Clock::now() < deadline;) {
    std::this_thread::sleep_for(20ms);
    const std::uint64_t beat = owner.heartbeat;
    const std::uint64_t generation = owner.generation;
    owner = folder.owner();
    if (owner.generation != generation) return Verdict::is_replaced;
    if (owner.has_exited()) break;
    if (owner.heartbeat != beat) return Verdict::lives;
  }
  return Verdict::is_dead;
}

bool try_to_claim(const StateFolder& folder, const Owner& self) {
  const std::string draft = fmt::format("{}/.claim-{}", folder.path(), random_hex(8));
  const std::string path = folder.entry("owner", self.generation);
  try {
    write_file(draft, wire::encode(self));
    sync_path(draft);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
  // Over NFS it may report a failure though it has made the link.
  const int failure = link(draft.c_str(), path.c_str()) == 0 ? 0 : errno;
  std::error_code ignored;
  const bool is_ours = failure == 0 || fs::hard_link_count(draft, ignored) == 2;
  unlink(draft.c_str());
  if (!is_ours && failure != EEXIST) fail_errno("write " + quote(path), failure);
  if (!is_ours) return false;
  // If we were slow, the number is free only because a later owner has removed its file.
  const std::vector<std::uint64_t> all = folder.generations("owner");
  const bool is_latest = !all.empty() && all.back() == self.generation;
  for (const std::uint64_t generation : all) {
    const std::string older = folder.entry("owner", generation);
    if (generation < all.back() && unlink(older.c_str()) != 0 && errno != ENOENT)
      fail_errno("remove " + quote(older));
  }
  sync_path(folder.path());
  return is_latest;
}

std::string digest_of_files(const fs::path& folder) {
  Digest digest;
  std::string piece(kMiB, '\0');
  for (const char* name : {"journal.db", "journal.db-wal"}) {
    const Fd file(open((folder / name).c_str(), O_RDONLY | O_CLOEXEC));
    while (const ssize_t count = file ? read(file.get(), piece.data(), piece.size()) : 0)
      digest.add({piece.data(), static_cast<std::size_t>(check_system(count, "read the journal"))});
  }
  return digest.finish();
}

/// An owner that was only slow may write one more transaction as we read.
void copy_until_steady(const fs::path& from, const fs::path& to) {
  for (int tries = 0; tries < 10; ++tries) {
    remove_tree(to);
    fs::copy(from, to);
    if (digest_of_files(from) != digest_of_files(to)) continue;
    for (const auto& each : fs::directory_iterator(to)) sync_path(each.path());
    return sync_path(to);
  }
  fail(ErrorCode::system, "{} keeps changing. End the process that writes it",
       quote(from.string()));
}

}  // namespace

std::unique_ptr<Ownership> Ownership::claim(const StateFolder& folder, Owner self) {
  folder.make();
  for (int tries = 0; tries < 100; ++tries) {
    Owner owner = folder.owner();
    const Verdict verdict = watch(folder, owner);
    if (verdict == Verdict::lives) return nullptr;
    // A backup may have the journal without an owner's file.
    const std::vector<std::uint64_t> journals = folder.generations("journal");
    self.generation = std::max(owner.generation, journals.empty() ? 0 : journals.back()) + 1;
    if (verdict == Verdict::is_dead && folder.owner().generation == owner.generation &&
        try_to_claim(folder, self))
      return std::make_unique<Ownership>(folder, std::move(self), owner);
  }
  fail(ErrorCode::system, "the owner of {} keeps changing", quote(folder.path()));
}

Ownership::Ownership(StateFolder folder, Owner self, const Owner& before)
    : folder_(std::move(folder)),
      self_(std::move(self)),
      path_(folder_.entry("owner", self_.generation)) {
  if (before.generation > 0 && before.has_exited()) exited_generation_ = before.generation;
  start_thread("fallow-beat", [path = path_] {
    for (std::uint64_t beat = 1;; ++beat) {
      std::this_thread::sleep_for(kBeatEvery);
      const std::lock_guard lock(heartbeat_mutex);
      write_heartbeat(path, beat);
    }
  }).detach();
}

std::string Ownership::take_journal() const {
  std::string ours = folder_.entry("journal", self_.generation);
  const std::vector<std::uint64_t> older = folder_.generations("journal");
  check();
  if (older.empty()) {
    fs::create_directory(ours);
  } else if (const std::string last = folder_.entry("journal", older.back());
             older.back() == exited_generation_) {
    fs::rename(last, ours);
  } else {
    const TemporaryFolder draft(folder_.path());
    copy_until_steady(last, draft.path() / "copy");
    fs::rename(draft.path() / "copy", ours);
  }
  sync_path(folder_.path());
  check();
  for (const std::uint64_t generation : older) remove_tree(folder_.entry("journal", generation));
  return ours;
}

void Ownership::check() const {
  while (!open_or_exit(path_)) std::this_thread::sleep_for(100ms);
}

void Ownership::release_and_exit(int status) const {
  heartbeat_mutex.lock();
  write_heartbeat(path_, Owner::kReleased);
  _exit(status);
}

}  // namespace fallow::agent
