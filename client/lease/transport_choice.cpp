#include "client/lease/transport_choice.hpp"

#include "common/base/text.hpp"
#include "common/rpc/target.hpp"
#include "common/transport/registry.hpp"

namespace fallow::client {

bool is_skipped(const std::string& transport, const LeaseSpec& spec, const v1::NodeContact& node) {
  return lower(spec.options.transport) == "auto" && transport::find(transport).needs_device &&
         !spec.native_transports.contains(transport) &&
         std::ranges::count(node.native_transports(), transport) == 0;
}

TransportChoice::TransportChoice(const LeaseSpec& spec, const v1::NodeContact& node) : spec_(spec) {
  WorkerInfo worker{.node = printable(node.name())};
  const bool is_here = node.host() == spec.host;
  if (!is_here && rpc::is_local(node.address())) {
    fail(ErrorCode::unreachable,
         "{} listens at {}, which only that machine can reach. Set its executor's network.address "
         "to an interface, such as \"ib0\"",
         worker.node, printable(node.address()));
  }
  for (const std::string& name : spec.transports) {
    const bool shares_memory = transport::find(name).shares_memory;
    if (std::ranges::count(node.transports(), name) == 0) {
      ruled_out_[name] = "the node's config does not allow it";
    } else if (shares_memory && !is_here) {
      ruled_out_[name] = "the node is another machine";
    } else if (shares_memory || spec.native_transports.contains(name) ||
               std::ranges::count(node.native_transports(), name) > 0) {
      expected_.insert(name);
    } else if (is_skipped(name, spec, node)) {
      ruled_out_[name] = "neither end has a device for it";
    }
  }
  if (!choose(worker)) throw none_left(worker);
}

bool TransportChoice::choose(WorkerInfo& worker) const {
  for (const std::string& name : std::span(spec_.transports).subspan(worker.passed_over.size())) {
    worker.transport = name;
    if (!ruled_out_.contains(name)) return true;
    worker.passed_over.push_back(name + ": " + ruled_out_.at(name));
  }
  worker.transport.clear();
  return false;
}

void TransportChoice::on_connected(const WorkerInfo& worker, Actions& out) {
  bool should_report = spec_.reports_fall_backs;
  for (std::size_t tried = 0; tried < worker.passed_over.size(); ++tried) {
    // This worker was alive all along, so what failed for it would fail for the next.
    const std::string& name = spec_.transports[tried];
    ruled_out_.emplace(name, worker.passed_over[tried].substr(name.size() + 2));
    if (!expected_.contains(name) || !std::exchange(should_report, false)) continue;
    out.emplace_back(action::Notice{
        fmt::format(
            "calls to {} go over {}, which is slower than {}: {}. `fallow doctor` tells more",
            worker.node, worker.transport, name, ruled_out_.at(name)),
        name + " to " + worker.transport});
  }
}

Error TransportChoice::none_left(const WorkerInfo& worker) {
  return make_error(ErrorCode::no_transport, "no transport reaches the workers on {}:\n  {}",
                    worker.node, join(worker.passed_over, "\n  "));
}

}  // namespace fallow::client
