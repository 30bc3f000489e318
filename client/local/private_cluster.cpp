#include "client/local/private_cluster.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "common/base/affinity.hpp"
#include "common/base/config.hpp"
#include "common/base/secret.hpp"
#include "common/net/address.hpp"
#include "common/rpc/key.hpp"

namespace fallow::client {
namespace {

// What a daemon inherits.
constexpr int kKeyFd = 3;
constexpr int kConfigFd = 4;
constexpr int kLifelineFd = 5;

constexpr Duration kStartWithin = 60s;

}  // namespace

PrivateCluster::PrivateCluster(const Options& options)
    : key_text_(rpc::new_key_text()),
      key_(make_memfd("fallow-key", key_text_)),
      given_key_file_(options.key_file) {
  const std::vector<int> own_cpus = allowed_cpus();
  try {
    start("fallow-manager",
          fmt::format(
              "listen = {}\naudit_log = '/dev/null'\nusage.database = "
              "':memory:'\nleases.max_time_limit = '365d'\n{}",
              toml_string(options.listen.empty() ? "unix-abstract:fallow-manager-" + random_hex(12)
                                                 : options.listen),
              options.manager_config));
    manager_ = await(daemons_.front());
    const std::string host = short_host_name();
    for (std::size_t i = 0; i < options.nodes.size(); ++i) {
      const std::string name = options.nodes.size() == 1 ? host : fmt::format("{}-{}", host, i + 1);
      if (!options.nodes[i].empty()) pin_to(options.nodes[i]);
      start(
          "fallow-executor",
          fmt::format("log_level = 'warning'\nname = {}\nmanager = {}\ncores = {}\nmemory = '{}B'\n"
                      "[network]\naddress = {}\ntransports = {}\n",
                      toml_string(name), toml_string(manager_), options.cores, options.memory,
                      toml_string(options.address), toml_string(options.transport)));
    }
    pin_to(own_cpus);
    std::for_each(std::next(daemons_.begin()), daemons_.end(), await);
  } catch (...) {
    stop();
    throw;
  }
}

PrivateCluster::~PrivateCluster() { stop(); }

std::string PrivateCluster::key_file() const {
  if (!given_key_file_.empty()) return given_key_file_;
  return fmt::format("/proc/{}/fd/{}", getpid(), key_.get());
}

void PrivateCluster::start(const std::string& program, const std::string& config) {
  const Fd file = make_memfd(
      "fallow-config",
      fmt::format("key_file = {}\n{}",
                  toml_string(given_key_file_.empty() ? path_of(kKeyFd) : given_key_file_),
                  config));
  const Fd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  auto [ours, theirs] = PacketSocket::pair();
  Child process({.arguments = {sibling_program(program), "--config", path_of(kConfigFd),
                               "--lifeline", std::to_string(kLifelineFd)},
                 .fds = {nothing.get(), nothing.get(), -1, key_.get(), file.get(), theirs.fd()},
                 .own_group = true});
  daemons_.push_back({program, std::move(ours), std::move(process)});
}

std::string PrivateCluster::await(Daemon& daemon) {
  std::array<char, 1024> address{};
  if (wait_readable(daemon.lifeline.fd(), Clock::now() + kStartWithin) &&
      read(daemon.lifeline.fd(), address.data(), address.size() - 1) > 0) {
    return address.data();
  }
  const auto status = daemon.process.wait(Clock::now() + 1s);
  fail(status && shell_status(*status) == 2 ? ErrorCode::bad_config : ErrorCode::system,
       "the private cluster's {} {}", daemon.program,
       status ? describe_exit(*status) : "did not start in " + format_duration(kStartWithin));
}

void PrivateCluster::stop() noexcept {
  for (const Daemon& daemon : daemons_) daemon.process.signal(SIGTERM);
  const Time deadline = Clock::now() + 60s;  // A manager may have pilots to cancel.
  for (Daemon& daemon : daemons_) daemon.process.wait(deadline);
}

}  // namespace fallow::client
