#include "client/lease/crew.hpp"

#include "client/lease/start_order.hpp"
#include "common/base/text.hpp"
#include "common/net/address.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/rpc/target.hpp"
#include "common/transport/devices.hpp"

namespace fallow::client {
namespace {

constexpr std::size_t kCodePiece = kMiB;
/// How long a worker that has loaded the code may take over each transport.
constexpr Duration kConnectWithin = 60s;

}  // namespace

Crew::Crew(Quarters& quarters, const v1::LeaseEvent::Grant& grant, Handlers handlers)
    : quarters_(quarters),
      handlers_(std::move(handlers)),
      grant_(grant.id()),
      node_(printable(grant.node().name())),
      host_(grant.node().host()),
      first_number_(
          std::exchange(quarters.workers_numbered, quarters.workers_numbered + grant.workers())),
      members_(grant.workers()) {
  quarters_.reach(&detail::Milestones::granted);
  const LeaseSpec& spec = quarters_.spec;
  const image::Features features = rpc::from_wire(grant.node().features());
  // Daemons from before there were images pay no heed to needs.
  if (const std::string why = image::why_unfit(spec.sandbox.points, features); !why.empty())
    fail(ErrorCode::version_mismatch,
         "{} cannot run the code: {}. Its executor or the manager may need an upgrade", node_, why);
  if (spec.code.image)
    variant_ = spec.code.image->description().variant_for(spec.sandbox.points, features);
  const bool is_here = grant.node().host() == host_identity();
  if (!is_here && rpc::is_local(grant.node().address())) {
    fail(ErrorCode::unreachable,
         "{} listens at {}, which only that machine can reach. Set its executor's network.address "
         "to an interface, such as \"ib0\"",
         node_, printable(grant.node().address()));
  }
  static const std::set<std::string> kOurs = transport::native_transports();
  const auto& allowed = grant.node().transports();
  for (const std::string& name : quarters_.spec.transports) {
    if (std::ranges::count(allowed, name) > 0) allowed_.push_back(name);
    if (std::ranges::count(allowed, name) == 0) {
      ruled_out_[name] = "the node's config does not allow it";
    } else if (name == "shm" && !is_here) {
      ruled_out_[name] = "the node is another machine";
    } else if (name == "shm" || kOurs.contains(name) ||
               std::ranges::count(grant.node().native_transports(), name) > 0) {
      hoped_for_.insert(name);
    }
  }
  for (Member& member : members_) expect(member);
  if (members_.front().info.transport.empty()) throw no_way_for(members_.front());
  stream_ = quarters_.rpc.host(grant.node().address(), quarters_.loop,
                               {[this](const v1::HostEvent& event) { on_event(event); },
                                [this](const auto& error) {
                                  if (is_leaving_ && !error) last_word_.is_fenced = true;
                                  on_end(error);
                                }});
  send_start(features);
}

Crew::~Crew() {
  for (Member& member : members_) retire(member, last_word_);
}

void Crew::list_workers(std::vector<WorkerInfo>& workers) const {
  for (const Member& member : members_) {
    if (member.worker_slot) workers.push_back(member.info);
  }
}

// Talking to the executor.

void Crew::send_start(const image::Features& features) {
  v1::HostRequest request;
  if (quarters_.spec.is_guest) {
    request.mutable_join()->set_grant(grant_);
    request.mutable_join()->set_secret(quarters_.spec.secret);
  } else {
    auto& start = *request.mutable_start() = start_order(quarters_.spec, variant_, features);
    start.set_grant(grant_);
    start.set_transport(members_.front().info.transport);
  }
  stream_->send(std::move(request));
}

void Crew::on_admitted(const v1::HostEvent::Admitted& admitted) {
  if (admitted.protocol() != wire::kVersion) {
    fail(ErrorCode::version_mismatch,
         "the executor of {} is of another release than this client (Fallow {}). Use the same on "
         "both",
         node_, FALLOW_VERSION);
  }
  quarters_.reach(&detail::Milestones::admitted);
  if (!std::exchange(is_admitted_, true) && quarters_.spec.is_guest) {
    // Reclaimed ones too, which the manager no longer counts. We hear of those next.
    members_ = std::vector<Member>(std::min(admitted.workers(), quarters_.spec.workers));
    for (Member& member : members_) {
      expect(member);
      ask_for_way(member);
    }
  }
  handlers_.on_change();
}

void Crew::ask_for_way(const Member& member) {
  v1::HostRequest request;
  request.mutable_listen()->set_worker(index_of(member));
  request.mutable_listen()->set_transport(member.info.transport);
  stream_->send(std::move(request));
}

void Crew::send_piece(v1::LayerPiece piece) {
  if (!quarters_.spec.code.image)
    fail(ErrorCode::protocol, "{} asked for a layer of a library", node_);
  piece.set_data(quarters_.spec.code.image->read_piece(piece.digest(), piece.offset()));
  v1::HostRequest request;
  *request.mutable_piece() = std::move(piece);
  stream_->send(std::move(request));
}

/// A few pieces at a time, or a lease of many nodes would hold a copy for each.
void Crew::send_code(std::size_t offset) {
  const std::string& bytes = *quarters_.spec.code.bytes;
  for (; offset < bytes.size() && stream_->backlog() < 4; offset += kCodePiece) {
    v1::HostRequest request;
    request.set_code(bytes.substr(offset, kCodePiece));
    stream_->send(std::move(request));
  }
  if (offset < bytes.size()) upload_ = quarters_.loop.after(1ms, [=, this] { send_code(offset); });
}

void Crew::on_event(const v1::HostEvent& event) {
  if (event.has_output()) print(event.output());
  if (is_leaving_) return;
  try {
    switch (event.event_case()) {
      case v1::HostEvent::kAdmitted: return on_admitted(event.admitted());
      case v1::HostEvent::kNote: return on_note(event.note());
      case v1::HostEvent::kNotice: return on_notice(event.notice());
      case v1::HostEvent::kDeferred: return on_deferred(event.deferred());
      case v1::HostEvent::kSendCode: return send_code(0);
      case v1::HostEvent::kWant: return send_piece(event.want());
      case v1::HostEvent::kPreparing: return await_loading(member_at(event.preparing()));
      case v1::HostEvent::kListening: return on_listening(event.listening());
      case v1::HostEvent::kExited: return on_exited(event.exited());
      case v1::HostEvent::kReclaimed: return on_reclaimed(event.reclaimed());
      case v1::HostEvent::kLoadFailed: return on_load_failed(event.load_failed());
      case v1::HostEvent::kSpared: return on_spared(member_at(event.spared()));
      case v1::HostEvent::kRecalled:
        if (const auto worker_slot = member_at(event.recalled().worker()).worker_slot) {
          quarters_.dispatcher.confirm_recall(*worker_slot,
                                              {event.recalled().after(), event.recalled().up_to()});
        }
        return;
      default: return;  // A later release may say more.
    }
  } catch (const Error& error) {
    give_up(error);
  }
}

void Crew::on_load_failed(const v1::HostEvent::LoadFailed& failure) {
  auto code = static_cast<ErrorCode>(failure.code());
  if (code != ErrorCode::init_failed && code != ErrorCode::forbidden && code != ErrorCode::system &&
      code != ErrorCode::version_mismatch && code != ErrorCode::limit_exceeded) {
    code = ErrorCode::bad_code;
  }
  const Error why = make_error(code, "cannot load {} on {}: {}", quote(quarters_.spec.code.name),
                               node_, printable(failure.message(), "\n\t"));
  if (!can_spare_a_worker()) throw Error(why);
  stop(member_at(failure.worker()), {why});
}

void Crew::on_end(const std::optional<Error>& error) {
  if (is_leaving_) return std::exchange(handlers_.on_over, {})(std::optional(failure_));
  const ErrorCode code = error ? error->code() : ErrorCode::node_lost;
  const bool is_lost =
      code == ErrorCode::node_lost || (code == ErrorCode::unreachable && is_admitted_);
  const std::string cause = error ? error->what() : "its executor has stopped";
  last_word_ = {is_lost ? ErrorCode::node_lost : code, cause};
  // The executor says so only once no worker runs a call of ours.
  last_word_.is_fenced = code == ErrorCode::reclaimed;
  const Error failure = make_error(last_word_.code, "node {}: {}", node_, cause);
  // Somebody has ended the lease. The control loop must know that, but to a call it is any other
  // end.
  if (code == ErrorCode::cancelled) last_word_.code = ErrorCode::lease_ended;
  std::exchange(handlers_.on_over,
                {})(last_word_.code == ErrorCode::lease_ended ? *error : failure);
}

void Crew::print(const v1::HostEvent::Output& output) {
  if (output.worker() >= members_.size()) return;
  const auto confirm = [crew = std::weak_ptr(self_), worker = output.worker(),
                        mark = output.mark()] {
    const auto self = crew.lock();
    if (!self || (*self)->is_leaving_) return;
    v1::HostRequest request;
    request.mutable_printed()->set_worker(worker);
    request.mutable_printed()->set_number(mark);
    (*self)->stream_->send(std::move(request));
  };
  quarters_.console.post(
      [output, confirm, mailbox = quarters_.loop.mailbox(), &spec = quarters_.spec,
       worker_id = members_[output.worker()].worker_id,
       label = fmt::format("[worker {} on {}] ", first_number_ + output.worker(), node_)] {
        std::vector<std::string> lines = split(printable(output.lines(), "\n\t"), '\n');
        lines.pop_back();
        std::string text;
        for (const std::string& line : lines) text.append(label).append(line).append("\n");
        (void)std::fputs(text.c_str(), stderr);
        if (!output.bytes().empty() && spec.on_stdout) spec.on_stdout(worker_id, output.bytes());
        mailbox->post(confirm);
      });
}

void Crew::tell_of_missing_directory() const {
  const LeaseSpec& spec = quarters_.spec;
  if (spec.sandbox.is_module || std::exchange(quarters_.has_told_of_directory, true)) return;
  quarters_.console.notice(fmt::format(
      "the workers on {} do not have the directory {}, and start in an empty one that they cannot "
      "write in. For files, use a shared file system; in a sandbox, mount it",
      node_, quote(spec.inheritance.directory)));
}

Member& Crew::member_at(std::uint32_t index) {
  if (index >= members_.size())
    fail(ErrorCode::protocol, "{} spoke of a worker that is not ours", node_);
  return members_[index];
}

// A worker's arrival.

/// Makes the member ready for a new process.
void Crew::expect(Member& member) {
  member = {.worker_id = ++quarters_.last_worker_id,
            .info = {.node = node_},
            .barren = member.barren,
            .pause = member.pause};
  choose_way(member);
  member.info.variant = image::to_text(variant_);
  await_loading(member);
}

void Crew::await_loading(Member& member) {
  if (member.info.pid != 0 || member.request || member.worker_id == 0) return;
  const Duration limit = quarters_.spec.options.start_timeout;
  member.timer = quarters_.loop.after(limit, [=, this, &member] {
    const Error why =
        make_error(ErrorCode::timed_out,
                   "a worker on {} had not loaded {} after {}. If FALLOW_INIT, or a step of an "
                   "image's build, needs longer, "
                   "raise start_timeout",
                   node_, quote(quarters_.spec.code.name), format_duration(limit));
    can_spare_a_worker() ? stop(member, {why}) : give_up(why);
  });
}

/// Moves on to the first transport that is not ruled out, and returns whether there is one.
bool Crew::choose_way(Member& member) const {
  const auto& ways = quarters_.spec.transports;
  for (; member.way < ways.size() && ruled_out_.contains(ways[member.way]); ++member.way) {
    member.info.passed_over.push_back(ways[member.way] + ": " + ruled_out_.at(ways[member.way]));
  }
  member.info.transport = member.way < ways.size() ? ways[member.way] : "";
  return member.way < ways.size();
}

void Crew::on_listening(const v1::HostEvent::Listening& offer) {
  Member& member = member_at(offer.worker());
  if (member.worker_slot || member.request || offer.transport() != member.info.transport) return;
  quarters_.reach(&detail::Milestones::loaded);
  if (offer.lacks_directory() && !quarters_.spec.is_guest) tell_of_missing_directory();
  member.info.pid = static_cast<int>(offer.pid());
  member.info.address = printable(offer.address());
  member.info.sandbox = offer.sandbox().empty() ? "process" : printable(offer.sandbox());
  member.info.cpus.assign(offer.cpus().begin(), offer.cpus().end());
  member.timer = quarters_.loop.after(kConnectWithin, [this, &member] {
    stop(member,
         {make_error(ErrorCode::no_transport, "a worker on {} did not connect over {} in {}", node_,
                     member.info.transport, format_duration(kConnectWithin))});
  });
  if (!offer.problem().empty())
    return pass_over(member, "on the node, " + printable(offer.problem()));
  member.dial =
      quarters_.dialer.dial(offer.transport(), offer.endpoint(), [this, &member](auto outcome) {
        if (const auto* why = std::get_if<std::string>(&outcome)) return pass_over(member, *why);
        worker_slot(member, std::get<transport::AnyLink>(std::move(outcome)));
      });
}

void Crew::pass_over(Member& member, const std::string& why) {
  member.dial = {};
  member.info.passed_over.push_back(member.info.transport + ": " + why);
  ++member.way;
  // Its death may be why, which only the executor can tell us.
  if (!choose_way(member)) return stop(member, {no_way_for(member)});
  ask_for_way(member);
}

void Crew::worker_slot(Member& member, transport::AnyLink link) {
  // This worker was alive all along, so what failed for it would fail for the next.
  for (std::size_t way = 0; way < member.way; ++way) {
    const std::string& name = quarters_.spec.transports[way];
    ruled_out_.emplace(name, member.info.passed_over[way].substr(name.size() + 2));
  }
  if (quarters_.spec.tells_of_fall_backs) tell_of_fall_back(member);
  member.worker_slot =
      quarters_.dispatcher.add_worker(std::move(link), quarters_.arena, node_, member.worker_id);
  quarters_.reach(&detail::Milestones::connected);
  member.seated_at = Clock::now();
  register_task(member);
  member.timer = {};
  ++worker_count_;
  handlers_.on_change();
}

/// Once for each pair of transports. A transport for which neither end has a device is not missed.
void Crew::tell_of_fall_back(const Member& member) const {
  const auto tried = std::span(quarters_.spec.transports).first(member.way);
  const auto missed = std::ranges::find_if(
      tried, [this](const std::string& name) { return hoped_for_.contains(name); });
  if (missed == tried.end() || !quarters_.fall_backs.emplace(*missed, member.info.transport).second)
    return;
  quarters_.console.notice(
      fmt::format("calls to {} go over {}, which is slower than {}: {}. `fallow doctor` tells more",
                  node_, member.info.transport, *missed, ruled_out_.at(*missed)));
}

Error Crew::no_way_for(const Member& member) const {
  return make_error(ErrorCode::no_transport, "no transport reaches the workers on {}:\n  {}", node_,
                    join(member.info.passed_over, "\n  "));
}

// A worker's calls.

Member* Crew::find_member(std::uint64_t worker_id) {
  const auto member = std::ranges::find(members_, worker_id, &Member::worker_id);
  return member == members_.end() || is_leaving_ ? nullptr : &*member;
}

void Crew::complain(std::uint64_t worker_id, const StopRequest& request) {
  if (Member* member = find_member(worker_id)) stop(*member, request);
}

void Crew::recall(std::uint64_t worker_id, CallRange calls) {
  const Member* member = find_member(worker_id);
  if (member == nullptr) return;
  v1::HostRequest request;
  request.mutable_recall()->set_worker(index_of(*member));
  request.mutable_recall()->set_after(calls.after);
  request.mutable_recall()->set_up_to(calls.up_to);
  stream_->send(std::move(request));
}

Time Crew::enforce_timeouts(Time now) {
  Time next = Time::max();
  for (Member& member : members_) {
    if (!member.worker_slot || is_leaving_) continue;
    const auto oldest = quarters_.dispatcher.look_at(*member.worker_slot);
    const Time due = std::max(
        oldest.due, oldest.number == member.deferred_call ? member.deferred_until : Time());
    if (due > now) {
      next = std::min(next, due);
    } else {
      stop(member, {make_error(ErrorCode::timed_out, "it ran past its timeout of {}",
                               format_duration(oldest.timeout)),
                    oldest.number, oldest.timeout});
    }
  }
  return next;
}

void Crew::look_for_stalls() {
  for (Member& member : members_) {
    const std::uint64_t call =
        member.worker_slot ? quarters_.dispatcher.look_at(*member.worker_slot).number : 0;
    if (std::exchange(member.seen_call, call) != call || call == 0) continue;
    v1::HostRequest request;
    request.mutable_overdue()->set_worker(index_of(member));
    request.mutable_overdue()->set_number(call);
    stream_->send(std::move(request));
  }
}

}  // namespace fallow::client
