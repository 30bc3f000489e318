#pragma once

#include "common/transport/registry.hpp"
#ifndef FALLOW_NO_VERBS
#include "common/transport/verbs/link.hpp"
#endif

namespace fallow::transport {

/// Hands `link` to `use` as the class that the loops are compiled for.
auto with_exact_type(AnyLink link, const auto& use) {
#ifndef FALLOW_NO_VERBS
  using verbs::VerbsLink;
  auto* network = std::get_if<std::unique_ptr<RdmaLink>>(&link);
  if (network != nullptr && dynamic_cast<VerbsLink*>(network->get()) != nullptr)
    return use(std::unique_ptr<VerbsLink>(static_cast<VerbsLink*>(network->release())));
#endif
  return std::visit(use, std::move(link));
}

}  // namespace fallow::transport
