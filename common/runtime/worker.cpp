#include "common/runtime/worker.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "common/runtime/faults.hpp"
#include "common/runtime/role.hpp"
#include "common/runtime/server.hpp"
#include "common/wire/codec.hpp"
#include "common/wire/limits.hpp"

namespace fallow::runtime {
namespace {

class Worker {
 public:
  Worker(int control_fd, const Surroundings& surroundings)
      : control_(Fd(control_fd)), surroundings_(surroundings) {}

  void run() {
    try {
      if (!prepare()) return;
    } catch (const std::exception& failure) {
      const Error error = as_error(failure);
      report(wire::LoadFailed{error.code(),
                              std::string(error.what()).substr(0, wire::kLongestProblem)});
      return;
    }
    if (auto link = await_client()) {
      serve(std::move(*link), {*code_, load_.functions.size(), load_.hot_for, page()});
    }
  }

 private:
  wire::WorkerPage& page() { return *reinterpret_cast<wire::WorkerPage*>(page_.data()); }

  std::optional<Packet> next_packet() {
    return control_.receive(Clock::now() + kForever, limits::kMessage);
  }

  /// Follows orders until the code is loaded. Returns false if the executor has gone.
  bool prepare() {
    if (surroundings_.settle) surroundings_.settle();
    while (auto packet = next_packet()) {
      auto order = wire::decode<wire::Order>(packet->data);
      if (const auto* role = std::get_if<wire::Role>(&order)) {
        assume_role(*role, surroundings_.settle != nullptr);
        continue;
      }
      if (const auto* entry = std::get_if<wire::Enter>(&order))
        surroundings_.enter(*entry, std::move(packet->fds.at(0)));
      load_ = std::get<wire::Load>(std::move(order));
      fcntl(control_.fd(), F_SETFD, FD_CLOEXEC);
      page_ = Mapping::shared(packet->fds.at(surroundings_.library.empty() ? 1 : 0).get(), 0,
                              sizeof(wire::WorkerPage), Mapping::Access::write);
      watch_for_faults(page());
      page().is_loading = 1;
      code_ = surroundings_.library.empty() ? load_library(load_, std::move(packet->fds.at(0)))
                                            : load_images_library(load_, surroundings_.library);
      page().is_loading = 0;
      load_.init = {};
      return true;
    }
    return false;
  }

  void report(const wire::Report& message) { control_.send(wire::encode(message)); }

  /// Offers one transport after another, until the client comes in through one.
  std::optional<transport::AnyLink> await_client() {
    while (const auto packet = next_packet()) {
      const auto order = std::get<wire::Listen>(wire::decode<wire::Order>(packet->data));
      try {
        const auto listener =
            transport::listen(order.transport, {order.address, load_.secret, order.ports});
        report(wire::Listening{order.transport, listener->endpoint(), "", getpid()});
        if (auto link = listener->accept(control_.fd())) return link;
      } catch (const Error& error) {
        report(wire::Listening{order.transport, "", error.what(), getpid()});
      }
    }
    return {};
  }

  PacketSocket control_;
  const Surroundings& surroundings_;
  wire::Load load_;
  Mapping page_;
  std::unique_ptr<Code> code_;
};

}  // namespace

int run_worker(int control_fd, const Surroundings& surroundings) {
  // A worker is killed, not asked to exit, so nothing would flush a buffer.
  (void)setvbuf(stdout, nullptr, _IONBF, 0);
  stay_with_parent();
  try {
    Worker(control_fd, surroundings).run();
    return 0;
  } catch (const transport::LinkBroken& broken) {
    notice(fmt::format("the worker lost its channel: {}", broken.what()));
  } catch (const std::exception& error) {
    notice(fmt::format("the worker failed: {}", error.what()));
  }
  return 1;
}

}  // namespace fallow::runtime
