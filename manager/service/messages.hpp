#pragma once

#include "fallow/v1/manager.pb.h"
#include "manager/scheduler/scheduler.hpp"
#include "manager/usage/record.hpp"

/// Between the protocol's messages and the manager's own types. What comes in is checked.
namespace fallow::manager {

Request from_wire(const v1::LeaseRequest& request, UserId user);
Registration from_wire(const v1::NodeReport::Registration& registration);
Grant from_wire(const v1::Grant& grant);
UsageRecord from_wire(const v1::GrantUsage& usage, const std::string& node);

v1::Grant to_wire(const Grant& grant);
v1::NodeOrder to_wire(const NodeOrder& order);
/// `hold` is why the whole cluster grants nothing, if that is so.
v1::ListNodesReply::Node to_wire(const NodeResources& resources, const std::string& hold);
v1::ListLeasesReply::Lease to_wire(const LeaseSummary& summary);
v1::GetUsageReply::Row to_wire(const UsageRow& row);

}  // namespace fallow::manager
