// The part of a Crew that carries notes between its workers and the lease's registry.
#include "client/lease/crew.hpp"
#include "common/base/text.hpp"

namespace fallow::client {

void Crew::enrol(Member& member) {
  Party party{node_,
              host_,
              allowed_,
              {},
              member.tenant,
              member.seat.value(),
              first_number_ + index_of(member),
              member.info.transport};
  party.deliver = [postman = quarters_.postman, tenant = member.tenant](
                      const wire::ClientNote& note) { postman(tenant, wire::encode(note)); };
  member.party = std::make_shared<Party>(std::move(party));
  quarters_.registry.arrive(member.party);
  for (const wire::WorkerNote& note : std::exchange(member.early_notes, {}))
    quarters_.registry.hear(member.party, note);
}

void Crew::on_note(const v1::Note& note) {
  Member& member = member_at(note.worker());
  try {
    const auto said = wire::decode<wire::WorkerNote>(note.data());
    if (member.party) return quarters_.registry.hear(member.party, said);
    // A guest's call may run before the news of our own channel has got here.
    if (member.early_notes.empty()) member.early_notes.push_back(said);
  } catch (const Error& error) {
    stop(member, {error});
  }
}

void Crew::pass_on(std::uint64_t tenant, const std::string& note) {
  const Member* member = find_member(tenant);
  if (member == nullptr) return;
  v1::HostRequest request;
  request.mutable_note()->set_worker(index_of(*member));
  request.mutable_note()->set_data(note);
  stream_->send(std::move(request));
}

void Crew::on_notice(const v1::HostEvent::Notice& notice) const {
  handlers_.on_notice(fmt::format("{} was reclaimed, as {}", node_, printable(notice.reason())),
                      Duration(std::min<std::uint64_t>(notice.in_ns(), kForever.count())));
}

}  // namespace fallow::client
