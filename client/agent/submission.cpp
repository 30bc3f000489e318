#include "client/agent/submission.hpp"

#include <sys/resource.h>

#include <filesystem>

#include "common/base/affinity.hpp"
#include "common/base/digest.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

void make_absolute(std::string& path) {
  if (!path.empty() && !path.starts_with('~')) path = std::filesystem::absolute(path);
}

/// The draft stays unless it is certain that the agent has not taken it.
template <class Question>
auto hand_over(Draft& draft, const Question& question,
               const AgentClient::Meanwhile& meanwhile = {}) {
  draft.sync();
  AgentClient agent;
  try {
    draft.set_kept(true);
    return agent.ask(question, meanwhile);
  } catch (...) {
    draft.set_kept(agent.is_in_doubt());
    throw;
  }
}

}  // namespace

std::string check_users_name(const std::string& name) {
  check_name(name, "a name");
  if (name.find_first_of("-@.") == 0 || name.find('/') != std::string::npos || trim(name) != name)
    fail(ErrorCode::invalid_argument,
         "{} cannot be a name. Have no slash in it, and no -, @, dot or blank at its start",
         quote(name));
  return name;
}

std::string submit(Draft& draft, const std::string& name, BatchInfo info,
                   std::vector<std::string> arguments, detail::Inheritance inheritance) {
  if (!name.empty()) check_users_name(name);
  info.folder = draft.name();
  make_absolute(info.output_folder);
  // The tools of `fallow run` get it.
  if (rlimit limit{}; getrlimit(RLIMIT_CPU, &limit) == 0)
    inheritance.limits.emplace_back(RLIMIT_CPU, limit.rlim_cur);
  const Submit request{name,
                       std::move(info),
                       {std::move(arguments), {std::move(inheritance)}, allowed_cpus().size()}};
  return hand_over(draft, request);
}

void deploy(Draft& draft, const std::string& name, Deployment deployment,
            detail::Inheritance inheritance, const AgentClient::Meanwhile& meanwhile) {
  check_users_name(name);
  deployment.folder = draft.name();
  if (deployment.digest.empty())
    deployment.digest = sha256(read_file(draft.path() + "/calls.data", SIZE_MAX - 1));
  deployment.surroundings = {std::move(inheritance)};
  // The agent has another directory, and another environment.
  LeaseOptions& lease = deployment.setup.lease;
  make_absolute(lease.container);
  std::ranges::for_each(lease.mounts, make_absolute);
  if (!lease.code.starts_with("oci:") && !lease.code.starts_with("docker://"))
    make_absolute(lease.code);
  if (lease.account.empty()) lease.account = default_account();
  hand_over(draft, Deploy{name, deployment}, meanwhile);
}

Payload invoke(std::string_view name, Payload input, const AgentClient::Meanwhile& meanwhile) {
  if (input.bytes.size() > limits::kNamedPayload)
    fail(ErrorCode::limit_exceeded, "an input of {} is past the limit of {}. Pass a file's path",
         format_bytes(input.bytes.size()), format_bytes(limits::kNamedPayload));
  return AgentClient::borrow()->ask(Invoke{std::string(name.substr(name.starts_with('@') ? 1 : 0)),
                                           std::move(input), Cluster::here()},
                                    meanwhile);
}

std::string default_account() {
  return environment_variable("SBATCH_ACCOUNT")
      .value_or(environment_variable("SLURM_JOB_ACCOUNT").value_or(""));
}

}  // namespace fallow::agent
