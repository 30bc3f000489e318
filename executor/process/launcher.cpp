#include "executor/process/launcher.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/affinity.hpp"
#include "common/wire/codec.hpp"

namespace fallow::executor {

Launcher::Launcher(EventLoop& loop, const LauncherConfig& config) : loop_(loop), config_(config) {
  auto [ours, theirs] = PacketSocket::pair();
  pid_ = check_system(fork(), "start the launcher");
  if (pid_ == 0) {
    // Workers must inherit nothing, not even what the executor itself was started with.
    constexpr int kKept = 3;
    dup2(theirs.fd(), kKept);
    fcntl(kKept, F_SETFD, FD_CLOEXEC);
    close_from(kKept + 1);
    launcher_main(PacketSocket(Fd(kKept)), config);
  }
  socket_ = std::move(ours);
  watch_ = loop_.watch(socket_.fd(), [this] { hear(); });
}

Launcher::~Launcher() {
  watch_ = {};
  socket_ = {};
  waitpid(pid_, nullptr, 0);
}

std::uint64_t Launcher::start(Fd control, Fd output, Listener listener) {
  const std::uint64_t id = ++last_id_;
  config_.cgroups.add(id);
  listeners_[id] = std::move(listener);
  std::vector<Fd> fds;
  fds.push_back(std::move(control));
  fds.push_back(std::move(output));
  send(launch::Start{id, cpus_}, std::move(fds));
  return id;
}

void Launcher::confine(const std::vector<int>& cpus) {
  cpus_ = cpus;
  move_process(pid_, cpus_);
}

void Launcher::kill(std::uint64_t id) { send(launch::Kill{id}, {}); }

void Launcher::trim_cache_soon() {
  trim_ = loop_.at(next_trim_, [this] {
    next_trim_ = Clock::now() + 1s;
    send(launch::TrimCache{}, {});
  });
}

std::shared_ptr<const std::string> Launcher::hold_private_folder(UserId user,
                                                                 const std::string& lease) {
  const std::pair key(user, lease);
  if (auto held = private_folders_[key].lock()) return held;
  const std::shared_ptr<const std::string> folder(
      new std::string(config_.scratch.path_for(++last_id_)), [this, key](const std::string* path) {
        const std::unique_ptr<const std::string> owned(path);
        private_folders_.erase(key);
        ++wipes_;
        send(launch::Wipe{*path}, {});
      });
  private_folders_[key] = folder;
  return folder;
}

void Launcher::send(const launch::Order& order, std::vector<Fd> fds) {
  unsent_.push_back({wire::encode(order), std::move(fds)});
  if (unsent_.size() == 1) flush();
}

void Launcher::flush() {
  for (; !unsent_.empty(); unsent_.pop_front()) {
    std::vector<int> numbers;
    for (const Fd& fd : unsent_.front().fds) numbers.push_back(fd.get());
    if (socket_.try_send(unsent_.front().data, numbers) == PacketSocket::Sent::full) {
      retry_ = loop_.after(1ms, [this] { flush(); });
      return;
    }
  }
}

void Launcher::hear() {
  while (const auto packet = socket_.try_receive()) {
    const auto event = wire::decode<launch::Event>(packet->data);
    if (std::holds_alternative<launch::Ended>(event) && config_.scratch.exist()) ++wipes_;
    if (std::holds_alternative<launch::Wiped>(event)) {
      if (--wipes_ == 0 && on_wiped) on_wiped();
      continue;
    }
    const auto found = listeners_.find(std::visit([](const auto& any) { return any.id; }, event));
    if (found == listeners_.end()) continue;
    const Listener listener = found->second;
    if (std::holds_alternative<launch::Ended>(event)) listeners_.erase(found);
    listener(event);
  }
  if (socket_.closed()) {
    config_.cgroups.remove_all();  // With whatever the workers had started.
    fail(ErrorCode::system,
         "the launcher has died, and the workers with it. Start the executor again");
  }
}

}  // namespace fallow::executor
