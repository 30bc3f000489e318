#include "executor/service/manager_client.hpp"

#include "common/base/log.hpp"
#include "common/base/secret.hpp"
#include "common/rpc/image_messages.hpp"
#include "common/transport/devices.hpp"

namespace fallow::executor {
namespace {

constexpr Duration kShortestPause = 10ms;
constexpr Duration kLongestPause = 2s;
/// A manager that stays away must not cost the node its memory.
constexpr std::size_t kMostUnstored = 50'000;
/// A manager that is there has stored it by then, so that nothing is written.
constexpr Duration kSaveWithin = 1s;

void to_wire(const Grant& grant, v1::Grant& message) {
  message.set_id(grant.id);
  message.set_lease(grant.lease);
  message.set_uid(grant.user);
  message.set_label(grant.label);
  message.set_account(grant.account);
  message.set_workers(grant.running_workers());
  message.set_paused_workers(static_cast<std::uint32_t>(grant.paused.size()));
  message.set_paused_memory(grant.paused_memory());
  message.set_paused_for_share(grant.paused_for_share());
  message.set_cores_per_worker(static_cast<std::uint32_t>(grant.cores_per_worker()));
  for (const unsigned core : grant.held_cores()) message.add_cores(core);
  message.set_memory_per_worker(grant.memory_per_worker);
  message.set_time_left_ms(to_milliseconds(time_until(grant.ends)));
}

}  // namespace

ManagerClient::ManagerClient(const Settings& settings, Identity identity,
                             const NodeAllocator& allocator, rpc::Client& rpc, EventLoop& loop,
                             Handlers handlers)
    : settings_(settings),
      identity_(std::move(identity)),
      allocator_(allocator),
      rpc_(rpc),
      loop_(loop),
      handlers_(std::move(handlers)),
      instance_(random_hex(8)),
      file_(identity_.unsent_file),
      pause_(kShortestPause) {
  const v1::Unsent earlier = file_.load();
  // Those grants have ended with the executor that had them.
  for (const v1::GrantUsage& usage : earlier.usage())
    (unstored_[usage.grant()] = usage).set_is_final(true);
  unsent_incidents_.assign(earlier.incidents().begin(), earlier.incidents().end());
  connect();
}

ManagerClient::~ManagerClient() { save(); }

void ManagerClient::save_soon() {
  if (!saving_) saving_ = loop_.after(kSaveWithin, [this] { save(); });
}

void ManagerClient::save() {
  saving_ = {};
  v1::Unsent unsent;
  for (const auto* kind : {&unsent_usage_, &unstored_}) {
    for (const auto& [grant, usage] : *kind) *unsent.add_usage() = usage;
  }
  unsent.mutable_incidents()->Add(unsent_incidents_.begin(), unsent_incidents_.end());
  file_.save(std::move(unsent));
}

void ManagerClient::report_incident(const v1::Incident& incident) {
  if (is_welcome_) {
    v1::NodeReport news;
    *news.mutable_incident() = incident;
    report(std::move(news));
  } else if (unsent_incidents_.size() < kMostUnstored) {
    unsent_incidents_.push_back(incident);
    save_soon();
  }
}

v1::NodeContact ManagerClient::contact() const {
  v1::NodeContact contact;
  contact.set_name(settings_.name);
  contact.set_address(identity_.address);
  contact.set_limits(identity_.limits);
  contact.set_host(host_identity());
  *contact.mutable_features() = rpc::to_wire(settings_.images.capabilities.features);
  for (const std::string& name : settings_.transports) contact.add_transports(name);
  for (const std::string& name : transport::native_transports())
    contact.add_native_transports(name);
  return contact;
}

void ManagerClient::connect() {
  stream_ = rpc_.attach(loop_, {[this](const v1::NodeOrder& order) { on_order(order); },
                                [this](const auto& error) { on_end(error); }});
  v1::NodeReport report;
  auto& registration = *report.mutable_registration();
  *registration.mutable_node() = contact();
  registration.set_instance(instance_);
  registration.set_is_site(settings_.access.is_site);
  registration.set_is_returning(was_ever_welcome_);
  registration.set_drained(drained_);
  registration.set_all_drained(all_drained_);
  for (const node::Core& core : settings_.lent.cores) registration.add_core_domains(core.domain);
  registration.set_memory(settings_.lent.memory);
  for (const Settings::Nic& nic : settings_.nics)
    registration.mutable_near_domains()->Add(nic.near_domains.begin(), nic.near_domains.end());
  for (const auto& [id, grant] : allocator_.admitted()) {
    if (!grant.is_all_reclaimed()) to_wire(grant, *registration.add_grants());
  }
  handlers_.on_registering(registration);
  stream_->send(std::move(report));
  if (is_leaving_) say_leaving();
}

void ManagerClient::say_leaving() {
  v1::NodeReport leaving;
  leaving.mutable_leaving();
  report(std::move(leaving));
}

void ManagerClient::leave() {
  is_leaving_ = true;
  say_leaving();
}

void ManagerClient::report_contact() {
  v1::NodeReport changed;
  *changed.mutable_contact() = contact();
  report(std::move(changed));
}

bool ManagerClient::report(v1::NodeReport report) {
  if (stream_) stream_->send(std::move(report));
  return is_welcome_;
}

void ManagerClient::report_ended(std::uint64_t grant) {
  v1::NodeReport ended;
  ended.set_ended(grant);
  report(std::move(ended));
}

void ManagerClient::report_changed(const Grant& grant) {
  v1::NodeReport changed;
  to_wire(grant, *changed.mutable_changed());
  report(std::move(changed));
}

void ManagerClient::report_usage(const v1::GrantUsage& usage) {
  unsent_usage_.erase(usage.grant());
  if (!usage.is_final() && !is_welcome_) unsent_usage_[usage.grant()] = usage;
  if (usage.is_final() || !is_welcome_) save_soon();
  if (usage.is_final() && unstored_.size() < kMostUnstored) {
    unstored_[usage.grant()] = usage;
  } else if (usage.is_final()) {
    log::warning({.lease = usage.lease()},
                 "lease {}: its usage may be lost, as the manager has stored none for so long",
                 usage.lease());
  }
  send_usage(usage);
}

void ManagerClient::resend_usage() {
  if (!stream_ || stream_->backlog() > settings_.lent.cores.size() + 16) return;
  for (const auto& [grant, usage] : unstored_) send_usage(usage);
}

void ManagerClient::send_usage(const v1::GrantUsage& usage) {
  if (!is_welcome_) return;
  v1::NodeReport report;
  *report.mutable_usage() = usage;
  stream_->send(std::move(report));
}

void ManagerClient::on_order(const v1::NodeOrder& order) {
  if (order.has_stored() && unstored_.erase(order.stored()) > 0) save_soon();
  if (order.has_all_drained()) all_drained_ = order.all_drained();
  if (order.has_drained()) drained_ = order.drained();
  if (!order.has_welcome()) return handlers_.on_order(order);
  log::info("registered as {} with the manager at {}", settings_.name, rpc_.manager());
  is_welcome_ = was_ever_welcome_ = true;
  resend_usage();
  for (const v1::Incident& incident : std::exchange(unsent_incidents_, {}))
    report_incident(incident);
  save_soon();
  last_problem_.clear();
  pause_ = kShortestPause;
  handlers_.on_welcome();
}

void ManagerClient::on_end(const std::optional<Error>& error) {
  stream_.reset();
  is_welcome_ = false;
  const std::string problem = error ? error->what() : "the manager has stopped";
  handlers_.on_lost(problem);
  // Waiting will not fix a wrong key. But with leases to serve, the executor must stay.
  const bool is_refusal = error && (error->code() == ErrorCode::unauthenticated ||
                                    error->code() == ErrorCode::version_mismatch ||
                                    error->code() == ErrorCode::bad_config);
  if (is_refusal && !was_ever_welcome_) throw Error(*error);
  // Not at the first miss: daemons that start or stop together do so in any order.
  if (pause_ >= 16 * kShortestPause && std::exchange(last_problem_, problem) != problem) {
    log::warning("{}. Trying again", problem);
  }

  // At a random point in the pause, so that a restarted manager does not get every node at once.
  const auto half = static_cast<std::uint64_t>(pause_.count() / 2);
  retry_ = loop_.after(Duration(half + random_number() % half), [this] { connect(); });
  pause_ = std::min(2 * pause_, kLongestPause);
}

}  // namespace fallow::executor
