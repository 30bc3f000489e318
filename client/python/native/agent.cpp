// Detached batches, named functions and state.
#include "client/agent/state_client.hpp"
#include "client/agent/stored_calls.hpp"
#include "client/agent/submission.hpp"
#include "client/python/native/head.hpp"

namespace fallow::python {
namespace {

template <class Question>
typename Question::Answer ask_agent(const Question& question) {
  typename Question::Answer answer{};
  without_gil(
      [&] { answer = agent::AgentClient::borrow()->ask(question, check_signals_with_gil); });
  return answer;
}

py::object decoded(const std::string& text) {
  return py::bytes(text).attr("decode")("utf-8", "surrogateescape");
}

/// Python calls that the agent is to get.
class CallDraft : NonMovable {
 public:
  [[nodiscard]] py::bytes path() const { return draft_.path(); }

  void add(const py::object& head, const py::handle& tail) {
    const auto [known, is_new] = numbers_.try_emplace(head.ptr());
    if (is_new) {
      const Head& start = head.cast<const Head&>();
      known->second = writer_.add_head(start.bytes, start.borrowed_spans);
      heads_.append(head);
    }
    writer_.add_call(known->second, Pieces(tail).list());
  }

  py::object submit(const std::string& name, const std::string& label,
                    const agent::LeaseSetup& setup) {
    writer_.finish(setup, label);
    std::string accepted;
    without_gil([&] {
      accepted = agent::submit(
          draft_, name,
          {.label = label, .count = writer_.count(), .kind = agent::BatchKind::python},
          {agent::kRunStoredCalls}, detail::Inheritance::current());
    });
    return decoded(accepted);
  }

  /// `given` is the Deployment of `fallow deploy`, if that has run us.
  void deploy(const std::string& name, const std::string& label, const agent::LeaseSetup& setup,
              double keep_warm, const std::string& given) {
    agent::Deployment deployment{
        .label = label, .setup = setup, .keep_warm = from_seconds(keep_warm)};
    if (!given.empty()) {
      deployment = wire::decode<agent::Deployment>(given);
      deployment.function = deployment.setup.lease.code = "";
      deployment.setup.lease.init = setup.lease.init;
      deployment.setup.lease.environment = setup.lease.environment;
      deployment.setup.command = setup.command;
    }
    writer_.finish(deployment.setup, label);
    without_gil([&] {
      agent::deploy(draft_, name, deployment, detail::Inheritance::current(),
                    check_signals_with_gil);
    });
  }

 private:
  agent::Draft draft_;
  agent::CallWriter writer_{draft_.path()};
  std::unordered_map<PyObject*, std::uint32_t> numbers_;
  py::list heads_;  ///< So that no other gets the address of one.
};

void bind_batches(py::module_& module) {
  using agent::BatchStatus;
  py::class_<BatchStatus>(module, "BatchStatus")
      .def_property_readonly("state", [](const BatchStatus& it) { return name_of(it.state); })
      .def_property_readonly("total", [](const BatchStatus& it) { return it.info.count; })
      .def_readonly("done", &BatchStatus::done)
      .def_readonly("failed", &BatchStatus::failed)
      .def_property_readonly("workers", [](const BatchStatus& it) { return it.activity.workers; })
      .def_property_readonly("reason",
                             [](const BatchStatus& it) { return decoded(it.activity.obstacle); })
      .def_property_readonly("has_ended", &BatchStatus::has_ended)
      .def_property_readonly("_kind",
                             [](const BatchStatus& it) { return static_cast<int>(it.info.kind); })
      .def_property_readonly("_folder", [](const BatchStatus& it) { return it.info.folder; })
      .def("__repr__", [](const BatchStatus& it) {
        return fmt::format("<{}: {} of {} done, {} failed>", name_of(it.state), it.done,
                           it.info.count, it.failed);
      });
  module.def("get_batch", [](const std::string& name, std::uint64_t until_finished) {
    return ask_agent(agent::GetBatch{name, until_finished, agent::Cluster::here()});
  });
  module.def("change_batch", [](const std::string& name, int action) {
    ask_agent(agent::ChangeBatch{name, static_cast<agent::ChangeBatch::Action>(action),
                                 agent::Cluster::here()});
  });
  module.def("read_items", [](const BatchStatus& batch, std::uint64_t from, std::uint32_t most) {
    const bool is_python = batch.info.kind == agent::BatchKind::python;
    const agent::Part part = is_python ? agent::Part::result : agent::Part::out;
    const agent::StateFolder folder;
    py::list items;
    for (const agent::Item& item : ask_agent(agent::ReadItems{batch.name, from, false, most})) {
      folder.check_output(batch.info, item);
      const bool is_in_file = item.is_in_file(part);
      const std::string& bytes = is_python ? item.result : item.out;
      items.append(py::make_tuple(
          item.index, item.number, item.failure.empty() ? py::none() : decoded(item.failure),
          is_in_file,
          py::bytes(is_in_file ? folder.file_of(batch.info, item.number, part) : bytes)));
    }
    return items;
  });
  module.def("stored_folder",
             [](const std::string& name) { return py::bytes(agent::StateFolder().files(name)); });
}

py::tuple use_state(int what, const std::string& state, const std::string& key,
                    const std::optional<std::string>& value, int kind,
                    const std::optional<std::string>& expected, std::int64_t number,
                    double timeout) {
  fallow_state_order order = fallow_detail_state_order(what, state.c_str(), key.c_str());
  order.type = kind;
  order.value = value ? value->data() : nullptr;
  order.size = value ? value->size() : 0;
  order.expected = expected ? expected->data() : nullptr;
  order.expected_size = expected ? expected->size() : 0;
  order.number = number;
  order.timeout = timeout;
  wire::StateReply reply;
  fallow_call* call = call_of_this_thread();
  without_gil([&] {
    if (call == nullptr) {
      reply = agent::StateClient::of_this_process().perform(wire::StateOperation::of(order), "",
                                                            check_signals_with_gil);
      reply.fill(order);
    } else if (fallow_detail_use_state(call, &order) != 0) {
      throw Error(static_cast<ErrorCode>(order.error), static_cast<const char*>(order.value));
    }
  });
  py::object bytes = py::none();
  if (order.value != nullptr) bytes = py::bytes(static_cast<const char*>(order.value), order.size);
  return py::make_tuple(order.is_true != 0, bytes, order.type, order.number);
}

}  // namespace

void bind_agent(py::module_& module) {
  py::class_<agent::LeaseSetup>(module, "LeaseSetup")
      .def(py::init([](const py::dict& options, std::vector<std::string> command, double timeout,
                       int retries, bool repeatable) {
        return agent::LeaseSetup{
            to_options(options), std::move(command), {from_seconds(timeout), retries, repeatable}};
      }));
  py::class_<CallDraft>(module, "CallDraft")
      .def(py::init())
      .def("path", &CallDraft::path)
      .def("add", &CallDraft::add)
      .def("submit", &CallDraft::submit)
      .def("deploy", &CallDraft::deploy);
  bind_batches(module);
  module.def("invoke", [](const std::string& name, char format, const py::handle& input) {
    const View view(input, View::Access::read);
    agent::Payload reply;
    without_gil([&] {
      std::string bytes(reinterpret_cast<const char*>(view.bytes().data()), view.bytes().size());
      reply = agent::invoke(name, {static_cast<agent::Format>(format), std::move(bytes)},
                            check_signals_with_gil);
    });
    return py::make_tuple(static_cast<char>(reply.format), py::bytes(reply.bytes), reply.folder);
  });
  module.def("use_state", use_state);
}

}  // namespace fallow::python
