#include "client/task/task_host.hpp"

namespace fallow::client {
namespace {

/// The client's graph, as tasks reach it.
class RemoteGraph final : public detail::TaskGraph {
 public:
  using Request = message::Request;

  detail::TaskId submit(detail::TaskSpec spec) override {
    const std::string& prefix = spec.code->prefix;
    const Request request{.kind = spec.kind,
                          .is_eager = spec.is_eager,
                          .function = spec.code->function,
                          .options = spec.code->options,
                          .name = spec.code->name,
                          .inputs = std::move(spec.inputs)};
    return ask_graph(request, prefix.size() + spec.arguments.size(),
                     [&](ByteSpan room) {
                       copy_bytes(message::as_bytes(prefix), room.data());
                       copy_bytes(message::as_bytes(spec.arguments), room.data() + prefix.size());
                     })
        .number;
  }

  detail::TaskId put(std::size_t size, const detail::Fill& fill) override {
    return ask_graph({Request::Verb::put}, size, fill).number;
  }

  void release(detail::TaskId id) noexcept override { release_later(id); }

  bool cancel(detail::TaskId id) override {
    return ask_graph({Request::Verb::cancel, id}).number != 0;
  }

  detail::TaskStatus status(detail::TaskId id) override {
    wait(id, kForever);
    return static_cast<detail::TaskStatus>(ask_graph({Request::Verb::status, id}).number);
  }

  bool wait(detail::TaskId id, Duration /*limit*/) override {
    ask_graph({Request::Verb::wait, id});
    return true;
  }

  std::optional<detail::Value> get(detail::TaskId id, Duration /*limit*/) override {
    return ask_graph({Request::Verb::get, id}).values.at(0);
  }

  bool wait_for_all(Duration /*limit*/) override {
    join_children();
    return true;
  }
};

}  // namespace
}  // namespace fallow::client

std::shared_ptr<fallow::detail::TaskGraph> fallow::detail::GraphAccess::current() {
  client::check_is_in_task();
  static const auto graph = std::make_shared<client::RemoteGraph>();
  return graph;
}
