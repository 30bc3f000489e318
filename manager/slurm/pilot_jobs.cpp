#include "manager/slurm/pilot_jobs.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "common/base/config.hpp"
#include "common/base/datetime.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"
#include "manager/slurm/fields.hpp"

namespace fallow::manager::slurm {
namespace {

/// For the executor, its launcher and its spares.
constexpr Bytes kExecutorMemory = 128 * kMiB;

// When a job is preempted with a GraceTime, only its steps are told. So it has one, to pass that
// on.
constexpr const char* kScript = R"(#!/bin/sh
{srun} --overlap --quiet --mpi=none --ntasks=1 --job-name=fallow-watch /bin/sh -c \
  'trap "kill -TERM $0; kill \$!" TERM; sleep 2147483647 & wait' $$ >/dev/null 2>&1 &
exec {executor} --config /dev/fd/3 3<<'END'
{config}END
)";

}  // namespace

PilotJobs::PilotJobs(const Controller& controller, PilotSettings settings,
                     const std::string& manager, const std::string& key_file)
    : controller_(controller),
      settings_(std::move(settings)),
      name_("fallow-pilot-" + random_hex(4)) {
  const PilotCapacity& size = settings_.limits.most;
  const std::string config = fmt::format(
      "manager = {}\nkey_file = {}\ncores = {}\nmemory = '{}B'\nlog_level = 'warning'\nslurm.mode "
      "= 'job'\n"
      "network.address = {}\nnetwork.transports = {}\n",
      toml_string(manager), toml_string(std::filesystem::absolute(key_file).string()), size.cores,
      size.memory, toml_string(settings_.address), toml_string(join(settings_.transports, ",")));
  script_ = fmt::format(
      kScript, fmt::arg("srun", shell_word(controller.command({"srun"}).arguments.front())),
      fmt::arg("executor", shell_word(sibling_program("fallow-executor"))),
      fmt::arg("config", config));
  make_folder_for(log_path(""));
  if (access(settings_.log_folder.c_str(), W_OK) != 0) {
    fail(ErrorCode::bad_config,
         "cannot write pilots' logs to {}: {}. Name a folder that the nodes share",
         quote(settings_.log_folder), errno_text());
  }
}

std::string PilotJobs::log_path(const std::string& job) const {
  return fmt::format("{}/{}.{}.log", settings_.log_folder, name_, job);
}

JobId PilotJobs::submit() const {
  const PilotLimits& limits = settings_.limits;
  Command sbatch = controller_.command(
      {"sbatch", fmt::format("--cpus-per-task={}", limits.most.cores), "--threads-per-core=1",
       fmt::format("--mem={}M", (limits.most.memory + kExecutorMemory) / kMiB),
       fmt::format("--time={}", std::chrono::ceil<std::chrono::minutes>(limits.time_limit).count()),
       "--export=ALL"});
  // The user's may replace those above, but not those below.
  append(sbatch.arguments, settings_.sbatch_options);
  const std::string log = join(split(settings_.log_folder, '%'), "%%") + "/" + name_ + ".%j.log";
  sbatch.arguments.insert(sbatch.arguments.end(),
                          {"--parsable", "--nodes=1", "--ntasks=1", "--no-requeue", "--chdir=/",
                           "--job-name=" + name_, "--output=" + log, "--error=" + log});
  // An enclosing job's would clash with the pilot's own, and an enclosing cluster's key with ours.
  std::erase_if(sbatch.environment, [](const std::string& entry) {
    return (entry.starts_with("SLURM_") && !entry.starts_with("SLURM_CONF")) ||
           entry.starts_with("SRUN_") || entry.starts_with("FALLOW_KEY=");
  });
  // "ID", or "ID;CLUSTER". A site's wrapper may print more first.
  const std::string said = controller_.run(sbatch, script_);
  const auto lines = lines_in(said);
  if (const auto job = to_number<JobId>(lines.empty() ? "" : split(lines.back(), ';').front()))
    return *job;
  fail(ErrorCode::protocol, "sbatch printed {}, and no job's id", quote(said));
}

std::map<JobId, PilotAutoscaler::Listed> PilotJobs::list() const {
  const std::string text = controller_.run(controller_.command(
      {"squeue", "--me", "--all", "--noheader", "--name=" + name_, "--format=%A|%T|%e|%r"}));
  std::map<JobId, PilotAutoscaler::Listed> queue;
  for (const std::string_view line : lines_in(text)) {
    const auto columns = split(line, '|');
    const auto job = to_number<JobId>(columns.front());
    if (columns.size() < 4 || !job) fail(ErrorCode::protocol, "squeue printed {}", quote(line));
    if (columns[1] == "COMPLETING") continue;
    PilotAutoscaler::Listed& listed =
        queue[*job] = {columns[1] == "PENDING", printable(columns[3])};
    if (const auto end = to_number<std::uint32_t>(columns[2]); end && columns[1] == "RUNNING")
      listed.ends = time_at(*end);
  }
  return queue;
}

void PilotJobs::cancel(JobId job) const {
  (void)controller_.run(controller_.command({"scancel", "--quiet", std::to_string(job)}));
  (void)take_last_words(job);
}

void PilotJobs::cancel_all() const {
  (void)controller_.run(controller_.command({"scancel", "--quiet", "--me", "--name=" + name_}));
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(settings_.log_folder, ignored)) {
    if (entry.path().filename().string().starts_with(name_))
      std::filesystem::remove(entry.path(), ignored);
  }
}

std::string PilotJobs::take_last_words(JobId job) const {
  const std::string path = log_path(std::to_string(job));
  std::ifstream log(path);
  if (!log)
    return fmt::format("it was cancelled, or its node cannot write to {}",
                       quote(settings_.log_folder));
  std::string last = "it said nothing";
  for (std::string line; std::getline(log, line);) {
    if (!trim(line).empty()) last = printable(line.substr(0, 500));
  }
  unlink(path.c_str());
  return last;
}

std::optional<JobId> job_of_node(const std::string& name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string::npos ? std::nullopt : to_number<JobId>(name.substr(dot + 1));
}

}  // namespace fallow::manager::slurm
