#pragma once

namespace fallow::agent {

/// A tool makes a file of this ending beside its checkpoint folder, and its worker then has
/// `fallow run` start the agent.
inline constexpr const char* kWishForAgent = "-wants-agent";

/// Returns once the state folder has an owner that lives, which may be the one that it had.
void start_agent();

}  // namespace fallow::agent
