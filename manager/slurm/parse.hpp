#pragma once

#include "manager/slurm/records.hpp"

/// Reads what Slurm's commands print, in the releases from 22.05 on. What it cannot read throws.
namespace fallow::manager::slurm {

Setup parse_setup(std::string_view scontrol_show_config);

// From `scontrol --oneliner show`.
std::map<std::string, Node> parse_nodes(std::string_view text);
std::map<std::string, Partition> parse_partitions(std::string_view text);
std::vector<Reservation> parse_reservations(std::string_view text);

/// From `scontrol --details show job`, which must have put `seal` in front of every time.
///
/// A job's name, comment and paths are printed as they are, line breaks included, so a user can
/// forge whole records. But nobody can guess the seal.
std::vector<Job> parse_jobs(std::string_view text, const std::string& seal);

inline constexpr const char* kAssociationFormat =
    "format=Account,User,Partition,ParentName,QOS,MaxJobs,MaxSubmitJobs,GrpJobs,GrpSubmitJobs";
inline constexpr const char* kUserFormat = "format=User,DefaultAccount";
/// From `sacctmgr --noheader --parsable2`, in those formats.
Accounting parse_accounting(std::string_view associations, std::string_view users);

/// From `id UID`.
Identity parse_identity(UserId uid, std::string_view text);

}  // namespace fallow::manager::slurm
