#include "manager/slurm/controller.hpp"

#include <unistd.h>

#include <algorithm>

#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/secret.hpp"
#include "common/node/slurm_commands.hpp"
#include "manager/slurm/parse.hpp"

namespace fallow::manager::slurm {

Command Controller::command(std::vector<std::string> arguments) const {
  return node::slurm_command(std::move(arguments), folder_);
}

std::string Controller::run(const Command& command, std::string_view input) const {
  return output_of(command, timeout_, input, cancelled_.get());
}

Setup Controller::setup() const {
  Setup setup = parse_setup(run(command({"scontrol", "show", "config"})));
  // To others it may hide jobs, and give wrong CPU ids for the nodes of partitions that are not
  // theirs.
  if (geteuid() != 0 && geteuid() != setup.slurm_user)
    fail(ErrorCode::bad_config,
         "Slurm shows the whole cluster only to root and its SlurmUser. Run the manager as one of "
         "them");
  return setup;
}

std::vector<Job> Controller::jobs(std::vector<std::string> arguments) const {
  // The format and the times must each fit 32 bytes.
  const std::string seal = random_hex(8) + "@";
  Command scontrol = command(std::move(arguments));
  set_variable(scontrol.environment, "SLURM_TIME_FORMAT=" + seal + "%s");
  return parse_jobs(run(scontrol), seal);
}

Snapshot Controller::snapshot(const Setup& setup) const {
  const auto show = [this](const char* what) {
    return run(command({"scontrol", "--all", "--oneliner", "show", what}));
  };
  return {setup, parse_nodes(show("nodes")), parse_partitions(show("partitions")),
          parse_reservations(show("reservations")),
          jobs({"scontrol", "--all", "--local", "--details", "show", "jobs"})};
}

std::optional<Job> Controller::job(JobId id) const {
  // The id of an array's last task is the whole array's too.
  std::vector<Job> found =
      jobs({"scontrol", "--all", "--details", "show", "job", std::to_string(id)});
  std::erase_if(found,
                [&](const Job& job) { return job.id != id || job.state == Job::State::pending; });
  return found.size() == 1 ? std::optional(std::move(found.front())) : std::nullopt;
}

Accounting Controller::accounting(const Setup& setup) const {
  if (!setup.has_accounting) return {};
  const auto show = [&](const char* what, const char* format) {
    return run(command({"sacctmgr", "--noheader", "--parsable2", "show", what,
                        "cluster=" + setup.cluster, format}));
  };
  return parse_accounting(show("associations", kAssociationFormat), show("users", kUserFormat));
}

Identity Controller::identity(UserId uid) const {
  Command id{{"id", std::to_string(uid)}};
  set_variable(id.environment, "LC_ALL=C");
  return parse_identity(uid, run(id));
}

}  // namespace fallow::manager::slurm
