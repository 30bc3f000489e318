#pragma once

#include "manager/usage/store.hpp"

namespace fallow::manager {

/// Who ran what, where and when: one JSON object to a line. The file is opened for each write, so
/// it can be rotated. It waits for the disk, and throws if it cannot write.
class AuditLog {
 public:
  explicit AuditLog(std::string path);

  void write(const UsageStore::News& news) const;
  /// Something that `user` did to a node or a lease.
  void write_action(UserId user, const std::string& action, const std::string& target,
                    const std::string& reason) const;

 private:
  void append(const std::string& lines) const;

  std::string path_;
};

}  // namespace fallow::manager
