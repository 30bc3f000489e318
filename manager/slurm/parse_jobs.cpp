// A record has the user's name for the job first, then Slurm's own lines, which have the sealed
// times in their midst, and then more of the user's text. So the walk starts at a sealed line and
// goes both ways, and takes the nearest of each key.
#include <algorithm>
#include <array>
#include <span>

#include "manager/slurm/fields.hpp"
#include "manager/slurm/lists.hpp"
#include "manager/slurm/parse.hpp"

namespace fallow::manager::slurm {
namespace {

using Lines = std::span<const std::string_view>;

Job::State state_in(const Fields& fields) {
  constexpr std::array kOver{"BOOT_FAIL", "CANCELLED",    "COMPLETED",     "DEADLINE",
                             "FAILED",    "NODE_FAIL",    "OUT_OF_MEMORY", "PREEMPTED",
                             "REQUEUED",  "REQUEUE_FED",  "REQUEUE_HOLD",  "RESV_DEL_HOLD",
                             "REVOKED",   "SPECIAL_EXIT", "STAGE_OUT",     "TIMEOUT"};
  const std::string_view state = fields.text("JobState");
  if (state == "PENDING") return Job::State::pending;
  if (state == "COMPLETING") return Job::State::completing;
  if (std::ranges::count(kOver, state) > 0) return Job::State::over;
  // Any state that we do not know holds its cores. So does a suspended job: it resumes with no
  // prolog.
  return state == "RUNNING" && fields.text("Reason") != "Prolog" ? Job::State::running
                                                                 : Job::State::starting;
}

/// "Nodes=n[1-2] CPU_IDs=0-3 Mem=400".
void add_parts(Job& job, const Fields& fields) {
  // scontrol formats the list in a buffer of 128 bytes, and does not say when that was too few.
  constexpr std::size_t kBuffer = 128;
  std::string_view ids = fields.text("CPU_IDs");
  const bool may_be_cut = ids.size() < kBuffer && ids.size() + 2 >= kBuffer;
  if (may_be_cut) ids = ids.substr(0, ids.rfind(','));
  const Job::Part part{parse_ids(ids), may_be_cut, kMiB * fields.number<std::uint32_t>("Mem")};
  for (const std::string& node : parse_hosts(fields.text("Nodes"))) job.parts[node] = part;
}

/// 26.05 has the key Exclusive, and earlier releases say it with OverSubscribe.
bool is_exclusive(const Fields& fields) {
  const std::string_view sharing = fields.text_or("OverSubscribe", "");
  const bool has_whole_nodes =
      fields.has("Exclusive") ? fields.text("Exclusive") != "NO" : sharing == "NO";
  return has_whole_nodes || sharing == "USER" || sharing == "MCS" || sharing == "TOPO" ||
         fields.text_or("CoreSpec", "*") != "*" || fields.has("ThreadSpec");
}

/// Users' text is on both sides of the line that has it, so it is known only if nothing else looks
/// like that line, or if no job came before.
JobId id_in(Lines before, bool is_first) {
  const auto has_id = [](std::string_view line) { return line.starts_with("JobId="); };
  const auto count = std::ranges::count_if(before, has_id);
  if (count == 0 || (count > 1 && !is_first)) return node::kUnknownJob;
  return to_number<JobId>(Fields(*std::ranges::find_if(before, has_id)).text("JobId"))
      .value_or(node::kUnknownJob);
}

/// `before` ends just short of the job's sealed line, and `after` starts with it.
Job parse_job(JobId id, Lines before, Lines after, const std::string& seal) {
  Fields fields;
  for (std::size_t at = before.size(); at > 0 && !fields.has("UserId");) fields.add(before[--at]);
  Job job{.id = id,
          .user = number_in_brackets(fields.text("UserId")).value_or(0),
          .state = state_in(fields)};
  if (job.state == Job::State::over) return job;

  for (; !after.empty() && !after.front().starts_with("MinCPUsNode="); after = after.subspan(1)) {
    if (after.front().starts_with("Nodes=")) {
      add_parts(job, Fields(after.front()));
    } else {
      fields.add(after.front());
    }
  }
  const auto line_with = [&](std::string_view key) {
    const auto found =
        std::ranges::find_if(after, [&](std::string_view line) { return line.starts_with(key); });
    return found == after.end() ? std::string_view() : *found;
  };
  fields.add(line_with("OverSubscribe="));
  job.is_exclusive = is_exclusive(fields);
  job.partition = fields.text("Partition");
  constexpr std::string_view kComment = "Comment=";
  if (const auto line = line_with(kComment); !line.empty())
    job.comment = line.substr(kComment.size());
  if (const std::string_view start = fields.text("StartTime"); start.starts_with(seal))
    job.start = to_number<std::int64_t>(start.substr(seal.size())).value_or(0);
  job.nodes = parse_hosts(job.state == Job::State::pending ? fields.text_or("SchedNodeList", "")
                                                           : fields.text("NodeList"));
  return job;
}

}  // namespace

std::vector<Job> parse_jobs(std::string_view text, const std::string& seal) {
  const std::vector<std::string_view> lines = lines_in(text);
  const std::string sealed = "SubmitTime=" + seal;
  std::vector<std::size_t> marks{0};
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (lines[at].starts_with(sealed)) marks.push_back(at);
  }
  // Jobs that cannot be seen would look like idle cores.
  if (marks.size() == 1 && text.find("JobId=") != std::string_view::npos)
    fail(ErrorCode::protocol, "scontrol did not print times as SLURM_TIME_FORMAT asks");
  marks.push_back(lines.size());

  std::vector<Job> jobs;
  const auto between = [&](std::size_t mark) {
    return Lines(lines).subspan(marks[mark], marks[mark + 1] - marks[mark]);
  };
  for (std::size_t mark = 1; mark + 1 < marks.size(); ++mark) {
    Job job =
        parse_job(id_in(between(mark - 1), mark == 1), between(mark - 1), between(mark), seal);
    if (job.state != Job::State::over && !job.nodes.empty()) jobs.push_back(std::move(job));
  }
  return jobs;
}

}  // namespace fallow::manager::slurm
