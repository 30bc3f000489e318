#include "client/tools/image/nodes.hpp"

#include "client/api/connection.hpp"
#include "common/rpc/image_messages.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::pack {

std::map<std::string, image::Features> features_of_nodes() {
  std::map<std::string, image::Features> nodes;
  const auto reply = detail::Connection().rpc().list_nodes();
  for (const auto& node : reply.nodes()) {
    if (!node.contact().features().empty())
      nodes[node.contact().name()] = rpc::from_wire(node.contact().features());
  }
  return nodes;
}

}  // namespace fallow::pack
