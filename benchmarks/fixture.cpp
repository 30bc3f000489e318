#include "benchmarks/fixture.hpp"

#include <unistd.h>

#include "benchmarks/functions/calls.hpp"
#include "common/base/affinity.hpp"
#include "common/net/address.hpp"

namespace fallow::bench {
namespace {

/// Long enough for a worker to be fast asleep.
constexpr Duration kWarmGap = 300us;

/// Namespaces on one machine are other nodes, and have the same cores.
bool shares_our_cores(const WorkerInfo& worker, const Place& place) {
  const auto address = IpAddress::parse(worker.address, 1);
  return place.is_this_machine || (address && address->source().host() == worker.address);
}

}  // namespace

Payloads::Payloads(const Lease& lease, std::size_t bytes, Pages pages)
    : side_(round_up(bytes, SharedMemory::kLinesBytes)),
      buffer_(lease.buffer(2 * side_ + SharedMemory::kLinesBytes)) {
  if (pages == Pages::touched) std::ranges::fill(buffer_, std::byte{0});
}

SharedMemory Payloads::memory() const {
  const ByteSpan all = buffer_;
  return {all.subspan(side_, SharedMemory::kLinesBytes), all.first(side_), all.last(side_)};
}

void Payloads::call(const Function& function, const CallSizes& shape, std::size_t count) {
  const ByteSpan request(buffer_.data(), shape.request_bytes);
  const ByteSpan reply(buffer_.end() - side_, shape.reply_bytes);
  for (; count > 0; --count) {
    if (shape.touches_all) write_request(request, ++stamp_);
    if (function(request, reply) != reply.size())
      fail(ErrorCode::protocol, "a reply has the wrong size");
    if (shape.touches_all) read_reply(reply, stamp_);
  }
}

void Payloads::pipeline(const Function& function, const CallSizes& shape, std::size_t count) const {
  const ByteSpan request(buffer_.data(), shape.request_bytes);
  std::array<std::uint64_t, kWidestWindow> replies{};
  std::array<Pending, kWidestWindow> out;
  for (std::size_t turn = 0, slot = 0; turn < count + shape.window; ++turn) {
    if (turn >= shape.window && (out[slot].get() != sizeof replies[slot] ||
                                 std::exchange(replies[slot], 0) != request.size()))
      fail(ErrorCode::protocol, "a pipelined call gave a wrong reply");
    if (turn < count) out[slot] = function.submit(request, bytes_in(replies[slot]));
    if (++slot == shape.window) slot = 0;
  }
}

Fixture::Fixture(BenchRun& bench_run, Code code, Polling polling)
    : Fixture(bench_run, bench_run.one_worker(code, polling)) {}

Fixture::Fixture(BenchRun& bench_run, const LeaseOptions& options)
    : bench_run_(bench_run),
      allowed_(allowed_cpus()),
      sleeps_(options.polling == Polling::warm),
      lease_(bench_run.client().lease(options)),
      worker_(lease_.workers().at(0)),
      place_(bench_run.place_of(lease_)) {
  std::vector<int> others = allowed_;
  std::erase_if(others, [this](int cpu) { return std::ranges::count(worker_.cpus, cpu) > 0; });
  if (others.empty() && shares_our_cores(worker_, place_))
    fail(ErrorCode::invalid_argument,
         "the baselines need a core beside the worker's: allow two or more");
  own_cpu_ = (others.empty() ? allowed_ : others).front();
  place_.client_cpus = format_cpus({own_cpu_});
  place_.worker_cpus = format_cpus(worker_.cpus);
  pin_to({own_cpu_});
  // A thread of ours that ticks on a sleeping worker's core changes how fast that core wakes.
  move_process(getpid(), {own_cpu_});
}

Fixture::~Fixture() { move_process(getpid(), allowed_); }

Result Fixture::result(std::string name) const {
  return {.name = std::move(name), .place = place_, .worker = sleeps_ ? "warm" : "hot"};
}

void Fixture::open_path(const CallSizes& shape, const Payloads& payloads) {
  Terms terms{shape, sleeps_};
  lease_.function("bare_agree")(bytes_in(terms));
  path_.reset();
  if (worker_.transport == "shm") {
    const SharedMemory memory = payloads.memory();
    std::ranges::fill(memory.lines, std::byte{0});
    lease_.function("bare_share")(memory.request,
                                  {memory.lines.data(), memory.lines.size() + memory.reply.size()});
    path_ = shared_path(memory, terms);
    return;
  }
  terms.sleeps = false;
  const auto dialer = network_dialer(worker_.transport, worker_.address, terms);
  open_path(*dialer, lease_.function("bare_listen")(worker_.transport + " " + worker_.address));
}

void Fixture::open_path(PathDialer& dialer, const Buffer& endpoint) {
  const std::string name = dialer.name();
  const Pending accepted = lease_.function("bare_accept").submit(bytes_of(name), {});
  path_ = dialer.connect(std::string(endpoint.text()));
  accepted.get();
  path_->aim(std::string(lease_.function("bare_aim")(path_->target()).text()));
}

std::string Fixture::name_of_path() const {
  if (worker_.transport == "shm") return sleeps_ ? "futex wake" : "cache-line ping-pong";
  const char* other = worker_.transport == "tcp" ? "socket" : "libfabric";
  return fmt::format("{} {}", worker_.transport == "verbs" ? "RDMA write" : other,
                     sleeps_ ? "wake" : "ping-pong");
}

Run Fixture::run_path(const Pace& pace) {
  std::size_t trips = pace.groups() * pace.group;
  const Pending far_end = lease_.function("bare_pong").submit(bytes_in(trips), {});
  Run run = sample_run(pace, [this](std::size_t count) { path_->ping(count); });
  far_end.get();
  return run;
}

Pace Fixture::pace_for(const Trips& trips) const {
  return Pace::for_trips_of(time_run({.samples = 3}, trips), sleeps_ ? kWarmGap : 0s);
}

Pairs Fixture::against_path(const Trips& trips, const Pace& pace) {
  return alternate(
      bench_run_.length(), [&] { return sample_run(pace, trips); }, [&] { return run_path(pace); });
}

Result Fixture::against_bare(std::string name, const CallSizes& shape) {
  Payloads payloads(lease_, shape.request_bytes);
  const Function function = lease_.function(function_for(shape));
  const Trips trips = [&](std::size_t count) { payloads.call(function, shape, count); };
  open_path(shape, payloads);
  Result found = result(std::move(name));
  found.bytes = shape.request_bytes;
  found.baseline = name_of_path();
  found.samples = against_path(trips, pace_for(trips));
  return found;
}

}  // namespace fallow::bench
