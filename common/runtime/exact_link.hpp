#pragma once

#include "common/transport/rendezvous.hpp"
#include "common/transport/verbs/link.hpp"

namespace fallow::runtime {

/// Hands `link` to `use` as the class that the loops are compiled for.
auto with_exact_type(transport::AnyLink link, const auto& use) {
  using transport::verbs::VerbsLink;
  auto* network = std::get_if<std::unique_ptr<transport::NetworkLink>>(&link);
  if (network != nullptr && dynamic_cast<VerbsLink*>(network->get()) != nullptr)
    return use(std::unique_ptr<VerbsLink>(static_cast<VerbsLink*>(network->release())));
  return std::visit(use, std::move(link));
}

}  // namespace fallow::runtime
