#include "client/tools/run/job_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "client/tools/cli/files.hpp"
#include "common/base/datetime.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/cli/table.hpp"

namespace fallow::cli {
namespace {

Table empty_job_log() {
  return Table({">number", "values", ">status", "node", "start", "end", ">seconds", ">cpu_seconds",
                ">peak_memory_bytes", "command", ">version"});
}

const std::string& job_log_header() {
  static const std::string kHeader = empty_job_log().csv();
  return kHeader;
}

std::string bytes_at(int file, std::size_t offset, std::size_t count) {
  std::string bytes(count, '\0');
  bytes.resize(static_cast<std::size_t>(
      std::max<ssize_t>(pread(file, bytes.data(), count, static_cast<off_t>(offset)), 0)));
  return bytes;
}

}  // namespace

JobLog::JobLog(std::string path, bool appends) : path_(std::move(path)) {
  file_ = path_ == "-" ? duplicate(STDOUT_FILENO)
                       : Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!file_)
    fail(ErrorCode::invalid_argument, "cannot write {}: {}", quote(path_), errno_text(errno));
  std::error_code ignored;
  const bool is_file = path_ != "-" && std::filesystem::is_regular_file(path_, ignored);
  const std::size_t size = is_file ? file_size(file_.get()) : 0;
  if (size == 0) {
    write_all(file_.get(), job_log_header(), quote(path_));
    return;
  }
  const Fd old(check_system(open(path_.c_str(), O_RDONLY | O_CLOEXEC), "read " + quote(path_)));
  if (bytes_at(old.get(), 0, job_log_header().size()) != job_log_header()) {
    fail(ErrorCode::invalid_argument,
         "{} is there, and is no job log of this release. Remove it, or give --joblog another name",
         quote(path_));
  }
  if (!appends) {
    resize_file(file_.get(), job_log_header().size());
  } else if (bytes_at(old.get(), size - 1, 1) != "\n") {
    write_all(file_.get(), "\r\n", quote(path_));  // A full disk has cut the last row short.
  }
}

void JobLog::add(const Entry& entry) {
  const auto seconds = [](std::int64_t us) {
    return fmt::format("{:.3f}", static_cast<double>(us) / 1e6);
  };
  const auto& [number, values, command, status, start, usage] = entry;
  Table table = empty_job_log();
  table.add({std::to_string(number), values, std::to_string(status),
             start ? start->node.data() : "", start ? format_utc(start->unix_ms) : "",
             start && usage ? format_utc(start->unix_ms + usage->wall_us / 1000) : "",
             usage ? seconds(usage->wall_us) : "", usage ? seconds(usage->cpu_us) : "",
             usage ? std::to_string(usage->peak_bytes) : "", command, "1"});
  write_all(file_.get(), table.csv().substr(job_log_header().size()), quote(path_));
}

}  // namespace fallow::cli
