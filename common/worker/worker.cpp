#include "common/worker/worker.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>

#include "common/base/process.hpp"
#include "common/base/text.hpp"
#include "common/memory/store.hpp"
#include "common/wire/limits.hpp"
#include "common/wire/program.hpp"
#include "common/worker/backtrace.hpp"
#include "common/worker/call_limit.hpp"
#include "common/worker/faults.hpp"
#include "common/worker/peer_services.hpp"
#include "common/worker/printing.hpp"
#include "common/worker/process_config.hpp"
#include "common/worker/shared_worker_loop.hpp"

namespace fallow::worker {
namespace {

using Loader = std::function<std::unique_ptr<Code>(const wire::Load&)>;

Mapping map_page(int file) {
  return Mapping::shared(file, 0, sizeof(wire::WorkerPage), Mapping::Access::write);
}

/// Takes the handover, and clears away what only the dynamic loader needed.
wire::Handover take_handover() {
  const Fd file(to_number<int>(*environment_variable(wire::kHandoverVariable)).value_or(-1));
  unsetenv(wire::kHandoverVariable);
  auto handover =
      wire::decode<wire::Handover>(read_all(file.get(), limits::kMessage, "the worker's orders"));
  if (handover.folder.empty()) return handover;
  std::error_code ignored;
  name_linked_modules(handover.folder);  // Their descriptors stay open, for a backtrace.
  std::filesystem::remove_all(handover.folder, ignored);
  const auto restore = [](const char* name, const std::string& value) {
    value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1);
  };
  restore("LD_LIBRARY_PATH", handover.library_path);
  restore("LD_PRELOAD", handover.preload);
  return handover;
}

class Worker {
 public:
  explicit Worker(int control_fd) : control_(Fd(control_fd)) {}

  /// `prepare` loads the code, or returns false if the executor has gone.
  int run(const std::function<bool()>& prepare) {
    // A worker is killed, not asked to exit, so nothing would flush a buffer.
    (void)setvbuf(stdout, nullptr, _IONBF, 0);
    stay_with_parent();
    try {
      if (report_failure_of(prepare)) serve_clients();
      if (!store_) return 0;
    } catch (const transport::LinkBroken& broken) {
      notice(fmt::format("the worker lost its channel: {}", broken.what()));
    } catch (const std::exception& error) {
      notice(fmt::format("the worker failed: {}", error.what()));
    }
    // Other threads still use all of this.
    if (shared_loop_ || store_ || (peer_services_ && peer_services_->has_threads())) _exit(1);
    return 1;
  }

  bool follow_orders(const SandboxHooks& hooks) {
    if (hooks.settle) hooks.settle();
    while (auto packet = next_packet()) {
      auto order = wire::decode<wire::Order>(packet->data);
      if (const auto* config = std::get_if<wire::ProcessConfig>(&order)) {
        apply_process_config(*config, hooks.settle != nullptr);
        continue;
      }
      if (const auto* entry = std::get_if<wire::Enter>(&order))
        hooks.enter(*entry, std::move(packet->fds.at(0)));
      if (const auto* wrap = std::get_if<wire::Wrap>(&order)) hooks.wrap(wrap->command);
      const std::string& library = hooks.library;
      if (std::get<wire::Load>(order).has_stdout) {
        check_system(dup2(packet->fds.at(packet->fds.size() - 1).get(), STDOUT_FILENO),
                     "take a pipe for standard output");
        packet->fds.pop_back();
      }
      Fd& page = packet->fds.at(packet->fds.size() - 1);
      load(std::get<wire::Load>(std::move(order)), page.get(), [&](const wire::Load& what) {
        if (what.abi == wire::Abi::store) {
          store_.emplace(what.stored, what.headroom);
          return adopt_entries(what, {}, nullptr);
        }
        if (what.abi == wire::Abi::wasm) return load_module(what, hooks.image, library);
        if (!library.empty()) return load_images_library(what, library);
        if (what.abi == wire::Abi::program)
          hooks.launch(what, std::move(packet->fds.at(0)), std::move(page));
        return load_library(what, std::move(packet->fds.at(0)));
      });
      return true;
    }
    return false;
  }

  void load(wire::Load order, int page_file, const Loader& loader) {
    load_ = std::move(order);
    close_on_exec_from(wire::kControlFd);
    Fd output = load_.has_stdout ? duplicate(STDOUT_FILENO) : Fd();
    // Or the words of one line would be mixed with other workers'.
    if (output) (void)setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
    lacks_directory_ = is_without_directory();
    page_ = map_page(page_file);
    watch_for_faults(page());
    page().is_loading = 1;
    code_ = loader(load_);
    if (output) code_ = awaiting_output(std::move(code_), std::move(output), page());
    if (load_.most_calls != 0) code_ = with_call_limit(std::move(code_), load_.most_calls, page());
    page().is_loading = 0;
    load_.init = {};
  }

 private:
  struct Arrival {
    transport::AnyLink link;
    Mapping page;
    std::uint32_t guest;
  };

  wire::WorkerPage& page() { return *reinterpret_cast<wire::WorkerPage*>(page_.data()); }

  std::optional<Packet> next_packet() {
    return control_.receive(Clock::now() + kForever, limits::kMessage);
  }

  void report(const wire::Report& message) { control_.send(wire::encode(message)); }

  bool report_failure_of(const std::function<bool()>& prepare) {
    try {
      return prepare();
    } catch (const std::exception& failure) {
      const Error error = as_error(failure);
      report(wire::LoadFailed{error.code(),
                              std::string(error.what()).substr(0, wire::kLongestProblem)});
      return false;
    }
  }

  void serve_clients() {
    auto owner = await_client();
    if (!owner) return;
    const ServeContext service{
        *code_, load_.functions.size(), load_.hot_for, page(),
        &peer_services_.emplace(std::exchange(endpoint_, {}), load_.hot_for)};
    close_on_exec_from(wire::kControlFd);  // libfabric's are not, by themselves.
    if (!load_.is_shared) serve(std::move(owner->link), service);

    raise_file_limit();
    shared_loop_.emplace(service, [this](std::uint32_t guest) { report(wire::Abandoned{guest}); });
    add_client(std::move(*owner));
    // A thread of its own, so that a long call keeps no guest from the other workers.
    start_thread("fallow-accept", [this] {
      while (auto guest = await_client()) add_client(std::move(*guest));
    }).detach();
    shared_loop_->run();
  }

  void add_client(Arrival arrival) {
    shared_loop_->admit(std::move(arrival.link), std::move(arrival.page), arrival.guest);
    report(wire::ClientConnected{arrival.guest});
  }

  void open_signaling(Fd socket, const wire::Listen& order) {
    endpoint_ = {PacketSocket(std::move(socket)), &page().signals, order.address, order.ports,
                 order.rdma};
    if (store_) store_->open(*std::exchange(endpoint_, {}));
  }

  /// Offers one transport after another, until a client comes in through one.
  std::optional<Arrival> await_client() {
    while (auto packet = next_packet()) {
      const auto order = std::get<wire::Listen>(wire::decode<wire::Order>(packet->data));
      if (order.guest == 0 && !packet->fds.empty()) {
        open_signaling(std::move(packet->fds[0]), order);
        terminator_ = std::move(packet->fds.at(1));
        signal_on_input(terminator_.get(), SIGTERM);
      }
      try {
        Mapping own_page = order.guest == 0 ? Mapping() : map_page(packet->fds.at(0).get());
        const auto listener = transport::listen(
            order.transport,
            {order.address, load_.secret, order.ports, load_.is_shared, nullptr, order.rdma});
        report(wire::Listening{order.transport, listener->endpoint(), "", getpid(), order.guest,
                               lacks_directory_});
        if (auto link = listener->accept(control_.fd()))
          return Arrival{std::move(*link), std::move(own_page), order.guest};
      } catch (const Error& error) {
        report(wire::Listening{order.transport, "", error.what(), getpid(), order.guest});
      }
    }
    return {};
  }

  PacketSocket control_;
  wire::Load load_;
  bool lacks_directory_ = false;
  Fd terminator_;
  Mapping page_;
  std::unique_ptr<Code> code_;
  std::optional<transport::SignalingEndpoint> endpoint_;
  std::optional<memory::Store> store_;
  std::optional<PeerServices> peer_services_;
  std::optional<SharedWorkerLoop> shared_loop_;
};

}  // namespace

int run_worker(int control_fd, const SandboxHooks& hooks) {
  Worker worker(control_fd);
  return worker.run([&] { return worker.follow_orders(hooks); });
}

bool is_launched() { return environment_variable(wire::kHandoverVariable).has_value(); }

int resume_worker(const Loader& load) {
  Worker worker(wire::kControlFd);
  return worker.run([&] {
    wire::Handover handover = take_handover();
    const Fd page(handover.page);
    worker.load(std::move(handover.load), page.get(), load);
    return true;
  });
}

}  // namespace fallow::worker
