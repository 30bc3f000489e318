#include "manager/usage/audit.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/base/datetime.hpp"
#include "common/base/fd.hpp"
#include "common/base/text.hpp"

namespace fallow::manager {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kAuditVersion = 1;

Json entry(const char* event, std::int64_t time_ms, UserId user) {
  return {
      {"version", kAuditVersion}, {"time", format_utc(time_ms)}, {"event", event}, {"uid", user}};
}

std::string line_of(const Json& entry) {
  return entry.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

std::string line_of(const UsageRecord& record, bool is_end) {
  Json line = entry(is_end ? "ended" : "started",
                    record.started_ms + (is_end ? record.elapsed_ms : 0), record.user);
  line.update({{"lease", record.lease},
               {"node", record.node},
               {"grant", fmt::format("{:016x}", record.grant)},
               {"cores", record.cores},
               {"code", record.label},
               {"sha256", record.code_digest}});
  if (!record.account.empty()) line["account"] = record.account;
  return line_of(line);
}

}  // namespace

AuditLog::AuditLog(std::string path) : path_(std::move(path)) {
  try {
    make_folder_for(path_);
    append("");
  } catch (const Error& error) {
    fail(ErrorCode::bad_config, "{}. Set audit_log to a writable place", error.what());
  }
}

void AuditLog::write(const UsageStore::News& news) const {
  std::string lines;
  for (const UsageRecord* record : news.started) lines += line_of(*record, false);
  for (const UsageRecord* record : news.ended) lines += line_of(*record, true);
  if (!lines.empty()) append(lines);
}

void AuditLog::write_action(UserId user, const std::string& action, const std::string& target,
                            const std::string& reason) const {
  Json line = entry(action.c_str(), unix_milliseconds(), user);
  line.update({{"target", target}, {"reason", reason}});
  append(line_of(line));
}

void AuditLog::append(const std::string& lines) const {
  const std::string name = "the audit log " + quote(path_);
  const Fd file(check_system(open(path_.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600),
                             "open " + name));
  // A full disk or a crash may have cut the last line short.
  char last = '\n';
  const auto size = static_cast<off_t>(file_size(file.get()));
  if (size > 0 && pread(file.get(), &last, 1, size - 1) == 1 && last != '\n')
    write_all(file.get(), "\n", name);
  write_all(file.get(), lines, name);
  if (fdatasync(file.get()) != 0 && errno != EINVAL) fail_errno("write " + name);
}

}  // namespace fallow::manager
