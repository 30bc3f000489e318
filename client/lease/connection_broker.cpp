#include "client/lease/connection_broker.hpp"

#include <atomic>

#include "common/base/text.hpp"

namespace fallow::client {
namespace {

/// A worker may have matches with two matchmakers.
std::atomic<std::uint64_t> last_ticket{0};

}  // namespace

void Matchmaker::arrange(wire::Epoch epoch, const End& dialer, const End& listener,
                         OnFailure on_failure) {
  Match match{epoch, dialer, listener, std::move(on_failure)};
  match.problems = ruled_out_[match.nodes()];
  try_next(std::move(match));
}

void Matchmaker::try_next(Match match) {
  const Party& dialer = *match.dialer.party;
  const Party& listener = *match.listener.party;
  for (; match.way < dialer.transports.size(); ++match.way) {
    const std::string& name = match.transport();
    if (match.problems.contains(name) || std::ranges::count(listener.transports, name) == 0 ||
        (name == "shm" && dialer.host != listener.host))
      continue;
    const std::uint64_t ticket = ++last_ticket;
    listener.deliver(wire::Await{{ticket, name, match.epoch, match.dialer.number}});
    matches_.emplace(ticket, std::move(match));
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

void Matchmaker::hear(const PartyPtr& from, const wire::WorkerNote& note) {
  if (const auto* offer = std::get_if<wire::Offer>(&note)) {
    const auto found = matches_.find(offer->ticket);
    if (found != matches_.end() && found->second.listener.party == from)
      on_offer(found->second, *offer);
  }
  const auto* missed = std::get_if<wire::Missed>(&note);
  const auto found = missed != nullptr ? matches_.find(missed->ticket) : matches_.end();
  if (found == matches_.end()) return;
  Match match = std::move(matches_.extract(found).mapped());
  for (const End* end : {&match.dialer, &match.listener}) {
    if (end->party != from) end->party->deliver(wire::Forget{missed->ticket});
  }
  match.problems[match.transport()] =
      fmt::format("on {}, {}", from->node, printable(missed->problem));
  try_next(std::move(match));
}

void Matchmaker::on_offer(const Match& match, const wire::Offer& offer) {
  for (const auto& [name, problem] : match.problems) {
    const bool was_hoped_for = name == "shm" || name == match.listener.party->channel;
    if (ruled_out_[match.nodes()].emplace(name, problem).second && was_hoped_for)
      notice(fmt::format("links from {} to {} go over {}, which is slower than {}: {}",
                         match.nodes().first, match.nodes().second, match.transport(), name,
                         problem));
  }
  match.dialer.party->deliver(
      wire::Dial{{offer.ticket, match.transport(), match.epoch, match.listener.number}, offer});
}

void Matchmaker::forget(const PartyPtr& dialer) {
  std::erase_if(matches_, [&](const auto& entry) {
    if (entry.second.dialer.party != dialer) return false;
    entry.second.listener.party->deliver(wire::Forget{entry.first});
    return true;
  });
}

}  // namespace fallow::client
