#include "client/tools/agent/server.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "client/agent/stream.hpp"
#include "client/tools/agent/http_endpoint.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/net/tcp_socket.hpp"

namespace fallow::agent {
namespace {

constexpr Duration kIdleFor = 60s;
constexpr Duration kTick = 200ms;
constexpr Duration kCallsEndWithin = 10s;
constexpr std::uint64_t kQuickUsesForLoop = 4;
constexpr int kMostStrangers = 64;

/// Counts something for as long as it lasts.
class Counted : NonMovable {
 public:
  explicit Counted(std::atomic<int>& count) : count_(count) { ++count_; }
  ~Counted() { --count_; }

 private:
  std::atomic<int>& count_;
};

}  // namespace

Listeners::Listeners(Owner& self) {
  self.socket = "fallow-agent-" + random_hex(12);
  self.secret = random_bytes(32);
  local = Stream::listen(self.socket);
  for (const IpAddress& address : IpAddress::all_local()) {
    if (!address.is_loopback()) self.addresses.push_back(address.host());
  }
  for (const char* any : {"::", "0.0.0.0"}) {
    try {
      if (!network && !self.addresses.empty()) network = listen_tcp(IpAddress::parse(any).value());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the machine lacks that family.
    }
  }
  if (network) self.port = bound_address(network.get()).port();
}

class Server::Connection : NonMovable {
 public:
  Connection(Server& server, Fd socket) : server_(server), stream_(std::move(socket)) {}
  ~Connection() {
    if (!holder_.empty() && !server_.is_ending_) server_.state_.on_holder_gone(holder_);
  }

  void serve(bool is_local) {
    if (is_local && stream_.peer().uid != geteuid()) return;
    if (const Counted stranger(server_.strangers_); !is_local)
      stream_.secure(server_.ownership_.self().secret, true);
    // Our own calls' use of state is no reason to stay.
    std::optional<Counted> connection;
    if (!is_local || stream_.peer().pid != getpid()) connection.emplace(server_.connections_);
    for (;;) {
      auto request = wire::decode<Request>(stream_.receive());
      std::optional<Counted> answering(server_.requests_);
      const bool is_refused = server_.is_ending_ && !std::holds_alternative<Stop>(request);
      stream_.send(is_refused ? "" : answer_to(request));
      server_.last_request_ = Clock::now();
      answering.reset();
      const auto* use = std::get_if<UseState>(&request);
      // One that mixes them with waits would only be passed to and fro.
      quick_uses_ = use != nullptr && !use->operation.may_wait() ? quick_uses_ + 1 : 0;
      if (!is_local || quick_uses_ < kQuickUsesForLoop) continue;
      if (const auto answer = server_.state_loop_.serve(stream_)) stream_.send(*answer);
    }
  }

 private:
  std::string answer_to(const Request& request) {
    try {
      return std::visit([this](const auto& each) { return encode_answer(answer(each)); }, request);
    } catch (const std::exception& error) {
      return encode_failure(as_error(error));
    }
  }

  Done answer(const Stop& /*request*/) const {
    server_.end_.raise();
    return {};
  }
  AgentStatus answer(const GetStatus& /*request*/) const {
    const Owner& self = server_.ownership_.self();
    AgentStatus status{self.host, self.pid, FALLOW_VERSION, server_.batches_.count_active()};
    for (const FunctionStatus& each : server_.functions_.list())
      status.warm_workers += each.workers;
    return status;
  }
  std::string answer(const Submit& request) const { return server_.batches_.submit(request); }
  ListBatches::Answer answer(const ListBatches& /*request*/) const {
    return server_.batches_.list();
  }
  BatchStatus answer(const GetBatch& request) const { return server_.batches_.get(request); }
  Done answer(const ChangeBatch& request) const {
    server_.batches_.change(request);
    return {};
  }
  ReadItems::Answer answer(const ReadItems& request) const {
    return server_.batches_.read(request);
  }
  Done answer(const Deploy& request) const {
    server_.functions_.deploy(request, check_caller_);
    return {};
  }
  ListFunctions::Answer answer(const ListFunctions& /*request*/) const {
    return server_.functions_.list();
  }
  Payload answer(const Invoke& request) const {
    return server_.functions_.invoke(request.name, request.input.format, request.input.bytes,
                                     request.cluster, check_caller_);
  }
  std::uint16_t answer(const Serve& request) {
    endpoint_.reset();
    endpoint_.emplace(request, [&server = server_, cluster = request.cluster](
                                   const std::string& name, Format format, std::string_view input,
                                   const std::function<void()>& meanwhile) {
      const Counted answering(server.requests_);
      if (server.is_ending_) fail(ErrorCode::unreachable, "the agent is being replaced");
      return server.functions_.invoke(name, format, input, cluster, meanwhile);
    });
    return endpoint_->port();
  }
  wire::StateReply answer(const UseState& request) const { return server_.state_.use(request); }
  Done answer(const Hold& request) {
    server_.state_.on_hold(holder_ = request.holder);
    server_.state_.end_locks(request.released);
    return {};
  }

  Server& server_;
  Stream stream_;
  std::string holder_;
  std::uint64_t quick_uses_ = 0;  ///< In a row.
  std::optional<HttpEndpoint> endpoint_;
  const std::function<void()> check_caller_ = [this] {
    if (stream_.has_closed()) fail(ErrorCode::cancelled, "the caller has gone");
  };
};

Server::Server(const StateFolder& folder, const Ownership& ownership)
    : folder_(folder),
      ownership_(ownership),
      journal_(ownership.take_journal(), [&ownership] { ownership.check(); }),
      state_(journal_),
      functions_(journal_, folder),
      batches_(journal_, folder, ownership.path(), [this] { functions_.release_idle(true); }) {}

/// Those of commands that were killed before they had submitted.
void Server::remove_abandoned_drafts() {
  namespace fs = std::filesystem;
  std::set<std::string> used;
  for (const BatchStatus& each : batches_.list()) used.insert(each.info.folder);
  for (const FunctionStatus& each : functions_.list()) used.insert(each.folder);
  std::error_code ignored;
  for (const auto& each : fs::directory_iterator(folder_.files(""), ignored)) {
    if (!used.contains(each.path().filename()) &&
        each.last_write_time(ignored) < fs::file_time_type::clock::now() - 7 * 24h)
      remove_tree(each.path());
  }
}

void Server::accept_from(int listener, bool is_local) try {
  const auto socket = std::make_shared<Fd>(accept_tcp(listener));
  if (!*socket || (!is_local && strangers_ >= kMostStrangers)) return;
  start_thread("fallow-client", [this, socket, is_local] {
    try {
      Connection(*this, std::move(*socket)).serve(is_local);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): its client has gone.
    }
  }).detach();
} catch (const std::exception& error) {
  notice(error.what());
  std::this_thread::sleep_for(kTick);
}

bool Server::has_work() {
  return connections_ > 0 || batches_.count_active() > 0 ||
         std::ranges::any_of(functions_.list(), [](const auto& each) { return each.workers > 0; });
}

void Server::run(const Listeners& listeners) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const Fd signalled(signalfd(-1, &signals, SFD_CLOEXEC));
  remove_abandoned_drafts();
  batches_.carry_on();
  // Giving a lease back may take a while.
  start_thread("fallow-idle", [this] {
    for (;; std::this_thread::sleep_for(kTick)) functions_.release_idle(false);
  }).detach();

  std::array fds{pollfd{listeners.local.get(), POLLIN, 0},
                 pollfd{listeners.network.get(), POLLIN, 0}, pollfd{end_.get(), POLLIN, 0},
                 pollfd{signalled.get(), POLLIN, 0}};
  for (Time busy = Clock::now(); fds[2].revents == 0 && fds[3].revents == 0;) {
    if (!poll_until(fds, Clock::now() + kTick) && has_work()) busy = Clock::now();
    if (fds[0].revents != 0) accept_from(fds[0].fd, true);
    if (fds[1].revents != 0) accept_from(fds[1].fd, false);
    if (Clock::now() > std::max(busy, last_request_.load()) + kIdleFor && !has_work()) break;
  }
  is_ending_ = true;
  batches_.stop();
  for (const Time deadline = Clock::now() + kCallsEndWithin;
       requests_ > 0 && Clock::now() < deadline;)
    std::this_thread::sleep_for(1ms);
  functions_.release_idle(true);
  journal_.close();
}

}  // namespace fallow::agent
