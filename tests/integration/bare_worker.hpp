#pragma once

#include <list>

#include "client/call/dispatcher.hpp"
#include "common/base/event_loop.hpp"
#include "common/base/process.hpp"
#include "common/wire/control.hpp"
#include "common/wire/page.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {

/// A real fallow-worker, with the test in the executor's place.
class BareWorker : NonMovable {
 public:
  BareWorker(const std::string& transport, const wire::Load& load, const std::vector<int>& cpus,
             PortRange ports = {});

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }
  [[nodiscard]] int pid() const { return process_->pid(); }
  [[nodiscard]] std::uint64_t calls_started() const { return page_.calls_started(); }
  /// Without those that were recalled, as any may be when the worker loses its core.
  [[nodiscard]] std::uint64_t calls_run() const { return page_.work({}, Clock::now()).calls; }
  wire::WatchedPage& page() { return page_; }
  /// Returns how it ended.
  std::string wait();
  std::string kill();

 private:
  PacketSocket control_;
  wire::WatchedPage page_;
  std::optional<Child> process_;
  std::string endpoint_;
};

/// A lease's two ends with no daemon, over each transport that this machine has: the RDMA ones in
/// the guest, the others outside it.
class EveryTransport : public testing::TestWithParam<std::string> {
 public:
  static std::vector<std::string> transports();
  static std::string label(const testing::TestParamInfo<std::string>& info);

 protected:
  EveryTransport();
  ~EveryTransport() override;

  /// Fallow's name for the transport under test.
  [[nodiscard]] static std::string transport();
  [[nodiscard]] std::uint16_t number_of(const std::string& function) const;

  BareWorker& start_worker();
  transport::AnyLink dial(const BareWorker& worker);
  /// Starts a worker and gives it a worker slot. One that is complained of is killed and retired.
  BareWorker& add_worker();
  /// Closes its channel, as the control loop would, without touching the process.
  void retire(const BareWorker& worker, const client::CloseReason& reason);

  client::Dispatcher& dispatcher();
  std::size_t call(const std::string& function, ByteView input, ByteSpan output);
  std::string call(const std::string& function, std::string_view input = "");
  std::unique_ptr<client::Call> submit(const std::string& function, ByteView input,
                                       ByteSpan output);
  /// Returns the reply's size, or throws the call's error.
  std::size_t finish(client::Call& call);

  // Set these before the first worker.
  wire::Load load;
  std::vector<int> cpus;
  PortRange ports;
  std::size_t most_queued = 64;
  client::CallPolicy policy;

  std::shared_ptr<transport::Arena> arena = std::make_shared<transport::Arena>();
  transport::DialContext context;

 private:
  void on_control_loop(const Task& task);
  void replace(std::uint64_t worker_id, const client::StopRequest& request);
  void recall(std::uint64_t worker_id, client::CallRange calls);

  std::list<BareWorker> workers_;
  std::map<std::uint64_t, std::pair<BareWorker*, std::size_t>> worker_slots_;  ///< By pid.
  std::unique_ptr<client::Dispatcher> dispatcher_;
  EventLoop loop_;
  std::thread control_loop_;
};

}  // namespace fallow::test
