#pragma once

#include "common/resources/slurm_view.hpp"
#include "fallow/v1/slurm.pb.h"

namespace fallow::rpc {

v1::JobShare to_wire(const node::JobShare& share);
v1::NodeView to_wire(const node::NodeView& view);
v1::Lendable to_wire(const node::Lendable& lendable);

node::JobShare from_wire(const v1::JobShare& share);
node::NodeView from_wire(const v1::NodeView& view);
node::Lendable from_wire(const v1::Lendable& lendable);

}  // namespace fallow::rpc
