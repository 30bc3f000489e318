#pragma once

#include "manager/slurm/lending.hpp"

namespace fallow::manager::slurm {

/// On what terms a user may lease.
struct Permit {
  std::string account;
  Names partitions;
};

/// Applies Slurm's rules for submitting a job. `account` and `partition` may be empty. Throws, with
/// the rule that stands in the way, if no partition is left.
Permit permit_for(const Identity& user, const std::string& account, const std::string& partition,
                  const Snapshot& snapshot, const Accounting& accounting, const Rules& rules);

}  // namespace fallow::manager::slurm
