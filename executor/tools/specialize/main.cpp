// The slow part of starting an image. It is apart from the worker, which so loads none of its
// libraries.
//   fallow-specialize                      Fills the cache for the order on standard input.
//   fallow-specialize trim FOLDER BYTES    Trims that cache; or with `trim-all`, every user's in
//   it.
#include <fcntl.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "common/base/text.hpp"
#include "common/net/packet_socket.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/control.hpp"
#include "common/wire/limits.hpp"
#include "executor/sandbox/scratch.hpp"
#include "executor/tools/specialize/build.hpp"
#include "executor/tools/specialize/kit.hpp"
#include "executor/tools/specialize/unpacker.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

void say(const std::string& text) { write_all(STDERR_FILENO, text + "\n", "standard error"); }

class Specializer {
 public:
  explicit Specializer(wire::Enter order) : order_(std::move(order)), cache_(order_.cache) {}

  void run() {
    provide(order_.kit, ~Bytes{0},
            [&](const fs::path& folder) { make_kit(folder, order_.has_gpus); });
    provide(order_.base.key, order_.most_unpacked, [&](const fs::path& folder) {
      unpack(order_.base, folder).add_mount_point(kVerbsConfig);
    });
    provide(order_.own.key, order_.most_unpacked,
            [&](const fs::path& folder) { unpack(order_.own, folder); });
    if (order_.has_image() && !is_directory(fs::symlink_status(image_folder(cache_, order_))))
      fail(ErrorCode::bad_code, "it has no folder {}. Build it again", kImageFolder);
    provide(order_.build.key, order_.most_unpacked, [&](const fs::path& folder) {
      const Time began = Clock::now();
      say("building for this node, once");
      run_build(cache_, order_, folder, [this] { show_life(); });
      say("built in " + format_duration(Clock::now() - began));
    });
  }

 private:
  void provide(const std::string& key, Bytes limit,
               const std::function<void(const fs::path&)>& fill) {
    if (key.empty()) return;
    const Time began = Clock::now();
    held_.push_back(cache_.provide(key, limit, fill, [&] {
      if (Clock::now() > began + 3s && !std::exchange(has_told_of_wait_, true))
        say("waiting for another worker, which is preparing the image");
      show_life();
    }));
  }

  void show_life() {
    if (Clock::now() < next_sign_) return;
    next_sign_ = Clock::now() + 200ms;
    (void)executor_.try_send(wire::encode(wire::LayerRequest(wire::StillBusy{})));
  }

  Unpacker unpack(const wire::Layers& layers, const fs::path& folder) {
    Unpacker unpacker(folder, order_.most_unpacked);
    for (const wire::Layer& layer : layers.layers) {
      if (layer.size > 8 * wire::kLayerPiece)
        say(fmt::format("fetching and unpacking the layer {:.12}, {}", layer.digest,
                        format_bytes(layer.size)));
      Bytes offset = 0;
      unpacker.add_layer(layer, [&]() -> std::string_view {
        if (offset >= layer.size) return {};
        fetch({layer.digest, offset});
        offset += piece_.size();
        return piece_;
      });
    }
    return unpacker;
  }

  void fetch(const wire::WantPiece& want) {
    executor_.send(wire::encode(wire::LayerRequest(want)));
    const auto answer = executor_.receive(Clock::now() + kForever);
    if (!answer) fail(ErrorCode::node_lost, "the executor has gone");
    piece_.resize(wire::decode<Bytes>(answer->data));
    if (piece_.empty() ||
        pread(answer->fds.at(0).get(), piece_.data(), piece_.size(), 0) != std::ssize(piece_))
      fail(ErrorCode::bad_code, "its layer {:.12} is truncated. Build or copy the image again",
           want.digest);
  }

  wire::Enter order_;
  ImageCache cache_;
  PacketSocket executor_{Fd(wire::kControlFd + 1)};
  std::vector<Fd> held_;
  std::string piece_;
  Time next_sign_;
  bool has_told_of_wait_ = false;
};

/// It tells the executor of a failure itself.
int specialize() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  umask(022);
  const PacketSocket control{Fd(wire::kControlFd)};
  try {
    Specializer(wire::decode<wire::Enter>(read_all(STDIN_FILENO, limits::kMessage, "the order")))
        .run();
    return 0;
  } catch (const std::exception& failure) {
    const Error error = as_error(failure);
    control.send(wire::encode(wire::Report(wire::LoadFailed{
        error.code(), std::string(error.what()).substr(0, wire::kLongestProblem)})));
    return 1;
  }
}

/// Root enters no user's folder: a child does, as that user. Returns what the cache has left.
Bytes trim_as_owner(const fs::path& folder, const struct stat& owner, Bytes budget) {
  Pipe answer = make_pipe();
  const pid_t child = check_system(fork(), "start a process");
  if (child == 0) {
    if (setgroups(0, nullptr) != 0 || setgid(owner.st_gid) != 0 || setuid(owner.st_uid) != 0)
      _exit(1);
    write_all(answer.write.get(), std::to_string(ImageCache(folder).trim(budget)), "the answer");
    _exit(0);
  }
  answer.write.reset();
  // Its user can stop it, and must not so hold up the others.
  const std::string said = wait_readable(answer.read.get(), Clock::now() + 1min)
                               ? read_all(answer.read.get(), kKiB, "the answer")
                               : "";
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return to_number<Bytes>(said).value_or(0);
}

/// Whoever has used theirs last has the first claim.
void trim_all(const fs::path& base, Bytes budget) {
  std::multimap<fs::file_time_type, fs::path, std::greater<>> caches;
  for (const auto& entry : fs::directory_iterator(base)) {
    if (entry.path().filename().string().starts_with(ScratchFolders::kCachePrefix))
      caches.emplace(entry.last_write_time(), entry.path());
  }
  for (const auto& [used, folder] : caches) {
    if (struct stat owner{}; lstat(folder.c_str(), &owner) == 0)
      budget -= std::min(budget, trim_as_owner(folder, owner, budget));
  }
}

}  // namespace
}  // namespace fallow::executor

int main(int argc, char** argv) {
  using namespace fallow;
  const std::vector<std::string> words(argv + 1, argv + argc);
  try {
    if (words.empty() && fcntl(wire::kControlFd, F_SETFD, FD_CLOEXEC) == 0 &&
        fcntl(wire::kControlFd + 1, F_SETFD, FD_CLOEXEC) == 0)
      return executor::specialize();
    const auto budget = words.size() == 3 ? to_number<Bytes>(words[2]) : std::nullopt;
    if (!budget) fail(ErrorCode::invalid_argument, "only fallow-executor starts fallow-specialize");
    if (words[0] == "trim-all") executor::trim_all(words[1], *budget);
    if (words[0] == "trim") (void)executor::ImageCache(words[1]).trim(*budget);
    return 0;
  } catch (const std::exception& failure) {
    notice(failure.what());
    return 2;
  }
}
