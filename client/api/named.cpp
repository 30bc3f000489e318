#include <fallow/named.hpp>

#include "client/agent/state_client.hpp"
#include "client/agent/submission.hpp"

namespace fallow {

std::string invoke(std::string_view name, std::string_view input) {
  return agent::invoke(name, {agent::Format::bytes, std::string(input)}).bytes;
}

int detail::use_state_through_agent(fallow_state_order* order) noexcept {
  thread_local wire::StateReply reply;
  try {
    reply = agent::StateClient::of_this_process().perform(wire::StateOperation::of(*order));
  } catch (const std::exception& failure) {
    reply = wire::StateReply::of(as_error(failure));
  }
  return reply.fill(*order);
}

}  // namespace fallow
