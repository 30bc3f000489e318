#pragma once

#include "client/agent/agent_client.hpp"

/// What the commands and the Python package share, of giving the agent work.
namespace fallow::agent {

/// The first argument of the `fallow` command that runs a batch of StoredCalls.
inline constexpr const char* kRunStoredCalls = "--stored-calls";

/// The Slurm account that the environment names, if any.
std::string default_account();

/// Of a batch or a function. Passes it through, or throws.
FALLOW_API std::string check_users_name(const std::string& name);

/// Returns the batch's name, which is made up if `name` is empty.
FALLOW_API std::string submit(Draft& draft, const std::string& name, BatchInfo info,
                              std::vector<std::string> arguments, detail::Inheritance inheritance);

/// Returns once calls go to it.
FALLOW_API void deploy(Draft& draft, const std::string& name, Deployment deployment,
                       detail::Inheritance inheritance,
                       const AgentClient::Meanwhile& meanwhile = {});

/// The name may start with @.
FALLOW_API Payload invoke(std::string_view name, Payload input,
                          const AgentClient::Meanwhile& meanwhile = {});

}  // namespace fallow::agent
