#include "client/agent/agent_client.hpp"

#include <mutex>

#include "client/agent/agent_start.hpp"
#include "client/agent/stream.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

constexpr Duration kLookEvery = 3s;
constexpr int kMostTries = 20;
constexpr std::size_t kMostSpares = 32;

[[noreturn]] void fail_to_reach(const Owner& owner) {
  fail(ErrorCode::unreachable,
       "your agent, process {} on {}, does not answer here. Run the command there, or let this "
       "machine reach its port {}",
       owner.pid, printable(owner.host), owner.port);
}

}  // namespace

AgentClient::AgentClient() : id_(random_hex(12)) {}
AgentClient::~AgentClient() = default;

std::shared_ptr<AgentClient> AgentClient::borrow() {
  struct Spares {
    ForkGuard fork_guard;
    std::mutex mutex;
    std::vector<std::unique_ptr<AgentClient>> clients;
  };
  // Never destroyed, since a call's thread may outlast `main`. A forked child's lock may be held.
  static std::atomic<Spares*> current{new Spares()};
  if (current.load()->fork_guard.is_inherited()) current = new Spares();
  Spares* const spares = current;
  std::unique_ptr<AgentClient> client;
  if (const std::lock_guard lock(spares->mutex); !spares->clients.empty()) {
    client = std::move(spares->clients.back());
    spares->clients.pop_back();
  }
  if (!client || client->folder_.path() != StateFolder().path())
    client = std::make_unique<AgentClient>();
  return {client.release(), [spares](AgentClient* used) {
            std::unique_ptr<AgentClient> owned(used);
            if (owned->fork_guard_.is_inherited()) return;
            const std::lock_guard lock(spares->mutex);
            if (spares->clients.size() < kMostSpares) spares->clients.push_back(std::move(owned));
          }};
}

bool AgentClient::try_to_connect() {
  next_look_ = Time::max();
  owner_ = folder_.owner();
  stream_ = Stream::connect(owner_, [this] { on_silence(); });
  return stream_ != nullptr;
}

bool AgentClient::find_running() {
  may_start_ = false;
  if (try_to_connect() || owner_.has_exited()) return stream_ != nullptr;
  fail_to_reach(owner_);
}

void AgentClient::connect() {
  for (int tries = 0; !try_to_connect(); ++tries) {
    if (!may_start_ || tries == kMostTries) fail_to_reach(owner_);
    const std::uint64_t before = owner_.generation;
    start_agent();
    if (const Owner now = folder_.owner(); now.generation == before && !now.has_exited()) {
      if (try_to_connect()) break;
      fail_to_reach(now);
    }
  }
  if (owner_.protocol == kProtocol) return;
  stream_.reset();
  fail(ErrorCode::version_mismatch,
       "your agent is of another release. Run `fallow agent stop`: its batches then go on here");
}

bool AgentClient::is_local() {
  if (!stream_ || stream_->has_closed()) connect();
  return !stream_->is_secure();
}

bool AgentClient::await_end(Duration limit) const { return !stream_ || stream_->has_closed(limit); }

/// A hung agent, or one whose machine has died, closes no connection.
void AgentClient::on_silence() {
  if (meanwhile_) meanwhile_();
  if (Clock::now() < next_look_) return;
  const Owner now = folder_.owner();
  if (now.generation != owner_.generation)
    fail(ErrorCode::unreachable, "the agent has been replaced");
  if (std::exchange(owner_.heartbeat, now.heartbeat) == now.heartbeat)
    may_start_ ? start_agent() : fail_to_reach(now);
  next_look_ = folder_.owner().generation == owner_.generation ? Clock::now() + kLookEvery : Time();
}

std::string AgentClient::exchange(const std::string& request, bool may_repeat,
                                  const Meanwhile& meanwhile) {
  meanwhile_ = meanwhile;
  for (int tries = 1;; ++tries) {
    if (!stream_ || (!may_repeat && stream_->has_closed())) connect();
    next_look_ = Clock::now() + kLookEvery;
    try {
      is_in_doubt_ = true;
      stream_->send(request);
      if (std::string answer = stream_->receive(); !answer.empty()) {
        is_in_doubt_ = false;
        return answer;
      }
      // That is how an agent says that it is ending, and has done nothing.
      while (!stream_->has_closed(50ms)) on_silence();
      throw Error(ErrorCode::unreachable, "the agent has ended", Error::Retry::later);
    } catch (const Error& error) {
      stream_.reset();
      if (error.code() != ErrorCode::unreachable || !may_start_ || tries >= kMostTries) throw;
      if (!may_repeat && error.retry() != Error::Retry::later)
        fail(ErrorCode::unreachable, "the agent has ended during the call, which may have run");
    } catch (...) {
      stream_.reset();
      throw;
    }
  }
}

}  // namespace fallow::agent
