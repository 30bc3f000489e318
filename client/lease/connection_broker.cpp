#include "client/lease/connection_broker.hpp"

#include <atomic>

#include "common/base/text.hpp"
#include "common/transport/registry.hpp"

namespace fallow::client {
namespace {

/// A worker may have matches with two matchmakers.
std::atomic<std::uint64_t> last_link_id{0};

}  // namespace

void ConnectionBroker::arrange(wire::Epoch epoch, const End& dialer, const End& listener,
                               OnFailure on_failure) {
  LinkAttempt match{epoch, dialer, listener, std::move(on_failure)};
  match.problems = ruled_out_[match.nodes()];
  try_next(std::move(match));
}

void ConnectionBroker::try_next(LinkAttempt match) {
  const WorkerEndpoint& dialer = *match.dialer.endpoint;
  const WorkerEndpoint& listener = *match.listener.endpoint;
  for (; match.way < dialer.transports.size(); ++match.way) {
    const std::string& name = match.transport();
    if (match.problems.contains(name) || std::ranges::count(listener.transports, name) == 0 ||
        (transport::find(name).shares_memory && dialer.host != listener.host))
      continue;
    const std::uint64_t link_id = ++last_link_id;
    listener.deliver(wire::Await{{link_id, name, match.epoch, match.dialer.number}});
    matches_.emplace(link_id, std::move(match));
    return;
  }
  ruled_out_.erase(match.nodes());
  std::string problems;
  for (const auto& [name, problem] : match.problems)
    problems += fmt::format("\n  {}: {}", name, problem);
  match.on_failure(make_error(
      ErrorCode::no_transport, "no transport leads from {} to {}{}{}", dialer.node, listener.node,
      problems.empty() ? ": the leases and the nodes' configs allow none in common" : ":",
      problems));
}

void ConnectionBroker::on_signal(const EndpointPtr& from, const wire::WorkerSignal& signal) {
  if (const auto* offer = std::get_if<wire::Offer>(&signal)) {
    const auto found = matches_.find(offer->link_id);
    if (found != matches_.end() && found->second.listener.endpoint == from)
      on_offer(found->second, *offer);
  }
  const auto* missed = std::get_if<wire::LinkFailed>(&signal);
  const auto found = missed != nullptr ? matches_.find(missed->link_id) : matches_.end();
  if (found == matches_.end()) return;
  LinkAttempt match = std::move(matches_.extract(found).mapped());
  for (const End* end : {&match.dialer, &match.listener}) {
    if (end->endpoint != from) end->endpoint->deliver(wire::Forget{missed->link_id});
  }
  match.problems[match.transport()] =
      fmt::format("on {}, {}", from->node, printable(missed->problem));
  try_next(std::move(match));
}

void ConnectionBroker::on_offer(const LinkAttempt& match, const wire::Offer& offer) {
  for (const auto& [name, problem] : match.problems) {
    const bool was_hoped_for =
        transport::find(name).shares_memory || name == match.listener.endpoint->channel;
    if (ruled_out_[match.nodes()].emplace(name, problem).second && was_hoped_for)
      notice(fmt::format("links from {} to {} go over {}, which is slower than {}: {}",
                         match.nodes().first, match.nodes().second, match.transport(), name,
                         problem));
  }
  match.dialer.endpoint->deliver(
      wire::Dial{{offer.link_id, match.transport(), match.epoch, match.listener.number}, offer});
}

void ConnectionBroker::forget(const EndpointPtr& dialer) {
  std::erase_if(matches_, [&](const auto& entry) {
    if (entry.second.dialer.endpoint != dialer) return false;
    entry.second.listener.endpoint->deliver(wire::Forget{entry.first});
    return true;
  });
}

void ConnectionBroker::forget_listener(const EndpointPtr& listener, bool has_gone) {
  std::erase_if(matches_, [&](const auto& entry) {
    if (entry.second.listener.endpoint != listener) return false;
    if (!has_gone) listener->deliver(wire::Forget{entry.first});
    return true;
  });
}

}  // namespace fallow::client
