// The part of a Crew that carries notes between its workers and the lease's registry.
#include "client/lease/crew.hpp"
#include "common/base/text.hpp"

namespace fallow::client {

void Crew::register_task(Member& member) {
  WorkerEndpoint endpoint{node_,
                          host_,
                          allowed_,
                          {},
                          member.worker_id,
                          member.worker_slot.value(),
                          first_number_ + index_of(member),
                          member.info.transport};
  endpoint.deliver = [postman = quarters_.postman,
                      worker_id = member.worker_id](const wire::ClientSignal& signal) {
    postman(worker_id, wire::encode(signal));
  };
  member.endpoint = std::make_shared<WorkerEndpoint>(std::move(endpoint));
  quarters_.registry.add(member.endpoint);
  for (const wire::WorkerSignal& signal : std::exchange(member.early_notes, {}))
    quarters_.registry.on_signal(member.endpoint, signal);
}

void Crew::on_note(const v1::Note& signal) {
  Member& member = member_at(signal.worker());
  try {
    const auto said = wire::decode<wire::WorkerSignal>(signal.data());
    if (member.endpoint) return quarters_.registry.on_signal(member.endpoint, said);
    // A guest's call may run before the news of our own channel has got here.
    if (member.early_notes.empty()) member.early_notes.push_back(said);
  } catch (const Error& error) {
    stop(member, {error});
  }
}

void Crew::pass_on(std::uint64_t worker_id, const std::string& signal) {
  const Member* member = find_member(worker_id);
  if (member == nullptr) return;
  v1::HostRequest request;
  request.mutable_note()->set_worker(index_of(*member));
  request.mutable_note()->set_data(signal);
  stream_->send(std::move(request));
}

void Crew::on_notice(const v1::HostEvent::Notice& notice) const {
  handlers_.on_notice(fmt::format("{} was reclaimed, as {}", node_, printable(notice.reason())),
                      Duration(std::min<std::uint64_t>(notice.in_ns(), kForever.count())));
}

}  // namespace fallow::client
