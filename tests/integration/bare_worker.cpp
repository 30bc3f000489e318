#include "tests/integration/bare_worker.hpp"

#include <fcntl.h>

#include <csignal>
#include <future>

#include "client/call/retry.hpp"
#include "common/base/affinity.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "common/wire/codec.hpp"

namespace fallow::test {
namespace {

constexpr std::size_t kGuestChannels = 8;
/// Soft-RoCE, made to notify as an iWARP device must.
constexpr std::string_view kAsIwarp = "verbs-as-iwarp";

/// A sanitizer's handler runs after the worker's, and would turn a crash into an exit status.
Environment with_plain_crashes() {
  Environment environment = current_environment();
  for (const char* name : {"ASAN_OPTIONS", "TSAN_OPTIONS"})
    set_variable(environment,
                 fmt::format("{}=handle_segv=0:{}", name, value_of(environment, name)));
  return environment;
}

}  // namespace

BareWorker::BareWorker(const std::string& transport, const wire::Load& load,
                       const std::vector<int>& cpus, PortRange ports) {
  auto [ours, theirs] = PacketSocket::pair();
  control_ = std::move(ours);
  process_.emplace(Command{.arguments = {sibling_program("fallow-worker")},
                           .environment = with_plain_crashes(),
                           .fds = {-1, -1, -1, theirs.fd()},
                           .own_group = true});
  theirs = {};
  const Fd code(open(load.code_path.c_str(), O_RDONLY | O_CLOEXEC));
  const Fd page = page_.take_file();

  const std::string address = environment_variable("RDMA_ADDR").value_or("127.0.0.1");
  control_.send(
      wire::encode(wire::Order(wire::ProcessConfig{cpus, current_environment(), "/tmp"})));
  control_.send(wire::encode(wire::Order(load)), std::array{code.get(), page.get()});
  control_.send(wire::encode(wire::Order(wire::Listen{transport, address, ports})));
  const auto answer = control_.receive(Clock::now() + 100s);
  if (!answer) fail(ErrorCode::system, "the worker did not answer");
  const auto report = wire::decode<wire::Report>(answer->data);
  if (const auto* failure = std::get_if<wire::LoadFailed>(&report))
    throw Error(failure->code, failure->message);
  const auto& listening = std::get<wire::Listening>(report);
  if (!listening.problem.empty()) throw Error(ErrorCode::no_transport, listening.problem);
  endpoint_ = listening.endpoint;
}

std::string BareWorker::wait() {
  const auto status = process_->wait(Clock::now() + 60s);
  return status ? describe_exit(*status) : "is still running";
}

std::string BareWorker::kill() {
  process_->signal(SIGKILL);
  return wait();
}

std::vector<std::string> EveryTransport::transports() {
  if (environment_variable("RDMA_ADDR")) return {"verbs", std::string(kAsIwarp), "fabric:verbs"};
  return {"shm", "tcp", "fabric:net", "fabric:tcp"};
}

std::string EveryTransport::label(const testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::ranges::replace_if(name, [](char letter) { return std::isalpha(letter) == 0; }, '_');
  return name;
}

std::string EveryTransport::transport() { return GetParam() == kAsIwarp ? "verbs" : GetParam(); }

EveryTransport::EveryTransport()
    : load{.code_path = functions("probe"),
           .functions = split(
               "count,crash,echo,fail,fork,grow,invert,pid,raise,scribble,sleep,spin,status", ','),
           .init = "",
           .hot_for = 1ms,
           .secret = random_bytes(wire::kSecretBytes)},
      cpus(allowed_cpus()),
      context{arena, load.secret, 1, GetParam() == kAsIwarp},
      control_loop_([this] { loop_.run(); }) {}

EveryTransport::~EveryTransport() {
  on_control_loop([this] {
    for (const auto& [pid, place] : std::exchange(worker_slots_, {})) {
      place.first->kill();
      client::retire_worker(*dispatcher_, place.second,
                            {ErrorCode::lease_ended, "the test is over"});
    }
    loop_.stop();
  });
  control_loop_.join();
  dispatcher_.reset();
}

void EveryTransport::on_control_loop(const Task& task) {
  const auto packaged = std::make_shared<std::packaged_task<void()>>(task);
  auto done = packaged->get_future();
  loop_.post([packaged] { (*packaged)(); });
  done.get();
}

std::uint16_t EveryTransport::number_of(const std::string& function) const {
  return static_cast<std::uint16_t>(std::ranges::find(load.functions, function) -
                                    load.functions.begin());
}

client::Dispatcher& EveryTransport::dispatcher() {
  if (!dispatcher_) {
    dispatcher_ = std::make_unique<client::Dispatcher>(
        std::make_shared<client::ProgressThread>(), load.functions, kGuestChannels, most_queued,
        client::Dispatcher::Callbacks{
            [this](std::uint64_t worker_id, const client::StopRequest& request) {
              // Not a copy of the Error, which would share its message with this thread's.
              loop_.post([=, this, code = request.why.code(),
                          text = std::string(request.why.what()),
                          call = request.call] { replace(worker_id, {{code, text}, call}); });
            },
            [this](std::uint64_t worker_id, client::CallRange calls) {
              loop_.post([=, this] { recall(worker_id, calls); });
            }});
  }
  return *dispatcher_;
}

BareWorker& EveryTransport::start_worker() {
  return workers_.emplace_back(transport(), load, cpus, ports);
}

transport::AnyLink EveryTransport::dial(const BareWorker& worker) {
  return transport::dial(transport(), worker.endpoint(), context, transport::Attempt(60s));
}

BareWorker& EveryTransport::add_worker() {
  BareWorker& worker = start_worker();
  auto link = dial(worker);
  dispatcher();
  const auto worker_id = static_cast<std::uint64_t>(worker.pid());
  on_control_loop([&] {
    worker_slots_[worker_id] = {&worker,
                                dispatcher_->add_worker(std::move(link), arena, "here", worker_id)};
  });
  return worker;
}

void EveryTransport::retire(const BareWorker& worker, const client::CloseReason& reason) {
  on_control_loop([&] {
    if (const auto place = worker_slots_.extract(static_cast<std::uint64_t>(worker.pid()))) {
      client::retire_worker(*dispatcher_, place.mapped().second, reason);
    }
  });
}

void EveryTransport::replace(std::uint64_t worker_id, const client::StopRequest& request) {
  if (!worker_slots_.contains(worker_id)) return;
  const auto [worker, worker_slot] = worker_slots_.at(worker_id);
  if (request.call != 0 && !worker->page().forbid_calls_after(request.call)) return;
  worker_slots_.erase(worker_id);
  worker->kill();
  client::retire_worker(*dispatcher_, worker_slot,
                        {ErrorCode::worker_crashed, request.why.what(), worker->calls_started()});
}

void EveryTransport::recall(std::uint64_t worker_id, client::CallRange calls) {
  const auto place = worker_slots_.find(worker_id);
  if (place != worker_slots_.end() &&
      place->second.first->page().recall(calls.after, calls.up_to)) {
    dispatcher_->confirm_recall(place->second.second, calls,
                                place->second.first->page().batch_results(calls.after));
  }
}

std::size_t EveryTransport::call(const std::string& function, ByteView input, ByteSpan output) {
  return dispatcher().call(number_of(function), input, output, policy);
}

std::string EveryTransport::call(const std::string& function, std::string_view input) {
  client::Call call(number_of(function), bytes_of(input), {});
  call.takes_any_size = true;
  dispatcher().run(call);
  return {reinterpret_cast<const char*>(call.reply.data()), call.written};
}

std::unique_ptr<client::Call> EveryTransport::submit(const std::string& function, ByteView input,
                                                     ByteSpan output) {
  auto call = std::make_unique<client::Call>(number_of(function), input, output, policy);
  dispatcher().submit(*call);
  return call;
}

std::size_t EveryTransport::finish(client::Call& call) {
  dispatcher().wait(call, Time::max());
  if (call.error) std::rethrow_exception(call.error);
  return call.written;
}

}  // namespace fallow::test
