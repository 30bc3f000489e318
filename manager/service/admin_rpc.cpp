#include "manager/service/admin_rpc.hpp"

#include "common/base/datetime.hpp"
#include "common/base/log.hpp"
#include "common/base/text.hpp"
#include "manager/service/messages.hpp"

namespace fallow::manager {
namespace {

constexpr Duration kLongestLink = 366 * 24h;

/// Whose leases and usage the caller may see. Nothing means everybody's.
std::optional<UserId> visible_to(const rpc::Caller& caller) {
  return caller.is_operator ? std::nullopt : std::optional(caller.uid);
}

}  // namespace

v1::ListNodesReply AdminRpc::nodes(bool with_features) const {
  v1::ListNodesReply reply;
  reply.set_release(FALLOW_VERSION);
  reply.set_now_unix_ms(unix_milliseconds());
  const std::string hold = scheduler_.hold();
  for (const auto& [name, resources] : scheduler_.inventory().nodes()) {
    const auto& executor = *executors_.by_name().at(name);
    auto& node = *reply.add_nodes() = to_wire(resources, hold);
    node.set_release(executor.release);
    if (with_features) {
      *node.mutable_contact() = executor.contact;
    } else {
      node.mutable_contact()->set_name(name);
      node.mutable_contact()->set_address(executor.contact.address());
    }
  }
  if (monitor_) monitor_->complete(reply);
  return reply;
}

void AdminRpc::list_nodes(const rpc::Caller& /*caller*/, const v1::ListNodesRequest& /*request*/,
                          const rpc::Answer<v1::ListNodesReply>& answer) {
  answer([&] { return nodes(true); });
}

void AdminRpc::open_page(const rpc::Caller& caller, const v1::OpenPageRequest& request,
                         const rpc::Answer<v1::OpenPageReply>& answer) {
  answer([&] {
    if (web_service_ == nullptr) {
      fail(ErrorCode::bad_config,
           "the manager serves no page. Its operator can set listen = \"localhost:7471\" under "
           "[web] in its config, and restart it");
    }
    const Duration valid = from_milliseconds(request.valid_ms());
    if (valid < 1s || valid > kLongestLink)
      fail(ErrorCode::invalid_argument, "a link may last from 1 s to {} days", kLongestLink / 24h);
    v1::OpenPageReply reply;
    reply.set_link(web_service_->link_for(caller.uid, valid));
    return reply;
  });
}

void AdminRpc::list_leases(const rpc::Caller& caller, const v1::ListLeasesRequest& /*request*/,
                           const rpc::Answer<v1::ListLeasesReply>& answer) {
  answer([&] {
    v1::ListLeasesReply reply;
    for (const LeaseSummary& summary : scheduler_.leases(visible_to(caller)))
      *reply.add_leases() = to_wire(summary);
    return reply;
  });
}

void AdminRpc::extend(const rpc::Caller& caller, const v1::ExtendRequest& request,
                      const rpc::Answer<v1::Done>& answer) {
  answer([&] {
    const Duration time_left = from_milliseconds(request.time_left_ms());
    if (monitor_) monitor_->check_extension(caller.uid, request.lease());
    std::set<GrantId> expected;
    for (const std::uint64_t grant : request.grants()) expected.insert(GrantId{grant});
    for (const GrantRef& place :
         scheduler_.on_extend(caller.uid, request.lease(), time_left, Clock::now(), expected)) {
      executors_.order(place.first, [&](v1::NodeOrder& order) {
        order.mutable_extend()->set_grant(static_cast<std::uint64_t>(place.second));
        order.mutable_extend()->set_time_left_ms(request.time_left_ms());
      });
    }
    return v1::Done();
  });
}

void AdminRpc::end_lease(const rpc::Caller& caller, const v1::EndLeaseRequest& request,
                         const rpc::Answer<v1::Done>& answer) {
  answer([&] {
    const Scheduler::Parts parts = scheduler_.parts_of(visible_to(caller), request.lease());
    // The same answer for another user's lease as for none.
    if (parts.grants.empty() && parts.requests.empty()) {
      fail(ErrorCode::invalid_argument, "you have no lease {}. See `fallow leases`",
           quote(request.lease()));
    }
    const std::string reason = fmt::format("the lease was ended by uid {}", caller.uid);
    for (const GrantRef& place : parts.grants) {
      executors_.order(place.first, [&](v1::NodeOrder& order) {
        order.mutable_end()->set_grant(static_cast<std::uint64_t>(place.second));
        order.mutable_end()->set_reason(reason);
      });
    }
    messenger_.carry_out(
        scheduler_.on_refuse(parts.requests, {ErrorCode::cancelled, reason}, Clock::now()));
    recorder_.record_action(caller.uid, "release", request.lease(), "");
    return v1::Done();
  });
}

void AdminRpc::drain(const rpc::Caller& caller, const v1::DrainRequest& request,
                     const rpc::Answer<v1::Done>& answer) {
  const std::string& node = request.node();
  const std::string& reason = request.reason();
  try {
    if (!caller.is_operator)
      fail(ErrorCode::forbidden, "only an operator may drain or resume a node");
    if (request.all() != node.empty())
      fail(ErrorCode::invalid_argument, "name one node, or all of them");
    const bool is_known = request.all() || executors_.by_name().contains(node) ||
                          drains_.has_order_for(node) ||
                          (monitor_ != nullptr && !monitor_->plans_of(node).partitions.empty());
    if (!is_known)
      fail(ErrorCode::invalid_argument, "there is no node {}. See `fallow nodes`", quote(node));
    if (!reason.empty()) check_name(reason, "a reason");
  } catch (const Error& refusal) {
    return answer([&]() -> v1::Done { throw Error(refusal); });
  }
  messenger_.carry_out(drains_.apply(node, reason, request.now()));
  log::info({.node = node}, "{} is {}", request.all() ? "the cluster" : "node " + node,
            reason.empty() ? "resumed" : "drained: " + reason);
  recorder_.record_action(caller.uid, reason.empty() ? "resume" : "drain",
                          request.all() ? "*" : node, reason);
  recorder_.with_store([node, reason, answer](UsageStore& store) {
    answer([&] {
      try {
        store.set_drain(node, reason);
      } catch (const Error& error) {
        fail(ErrorCode::system,
             "it is done, but will not outlast a restart of the manager: usage database: {}",
             error.what());
      }
      return v1::Done();
    });
  });
}

void AdminRpc::get_usage(const rpc::Caller& caller, const v1::GetUsageRequest& request,
                         const rpc::Answer<v1::GetUsageReply>& answer) {
  recorder_.with_store([=](UsageStore& store) {
    answer([&] {
      UsageQuery query{visible_to(caller), request.since_unix()};
      if (request.has_uid() && request.uid() != query.user.value_or(request.uid())) {
        fail(ErrorCode::forbidden, "only an operator may see another user's usage");
      }
      if (request.has_uid()) query.user = request.uid();
      if (request.until_unix() != 0) query.until = request.until_unix();
      query.by_lease = request.by_lease();
      query.by_account = request.by_account() && !request.by_lease();
      query.account = lower(request.account());
      v1::GetUsageReply reply;
      for (const UsageRow& row : store.query(query)) *reply.add_rows() = to_wire(row);
      return reply;
    });
  });
}

}  // namespace fallow::manager
