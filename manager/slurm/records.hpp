#pragma once

#include <map>

#include "common/resources/slurm_view.hpp"

/// What Slurm says of the cluster. Times are seconds since 1970.
namespace fallow::manager::slurm {

using node::JobId;
using Names = std::set<std::string>;

/// From slurm.conf.
struct Setup {
  std::string cluster{};
  UserId slurm_user = 0;
  bool has_prolog = false;
  bool has_prolog_at_allocation = false;
  bool may_skip_prologs = false;
  bool has_accounting = false;
  bool enforces_associations = false;
  bool enforces_limits = false;
  // A partition's accounts, and an association's QOS. From 23.02, each counts only where enforced.
  bool enforces_account_lists = true;
  bool enforces_qos_lists = true;
  /// A partition's lists of accounts cover their sub-accounts, as they do from 23.02.
  bool has_account_trees = false;
};

struct Node {
  std::string state{};  ///< "MIXED+DRAIN".
  unsigned cores = 0;
  unsigned threads = 1;  ///< For each core.
  Bytes memory = 0;
  std::set<unsigned> system_cpus{};
  Bytes system_memory = 0;
  bool has_owner = false;  ///< A user or an MCS label has it to itself.
  Names partitions{};
};

struct Partition {
  bool is_open = true;  ///< It is up, and needs no reservation.
  bool is_exclusive = false;
  bool is_for_root = false;
  bool bars_root = false;
  // Nothing means all.
  std::optional<Names> groups{};
  std::optional<Names> accounts{};
  std::optional<Names> qos{};
  Names denied_accounts{};
  Names denied_qos{};
};

struct Reservation {
  std::string name;
  std::vector<std::string> nodes;
  std::int64_t start = 0;
  std::int64_t end = 0;
};

struct Job {
  enum class State { pending, starting, running, completing, over };
  struct Part {
    std::set<unsigned> cpus{};
    /// The list was cut short, and any CPU after its last may be the job's too.
    bool may_have_more = false;
    Bytes memory = 0;
  };

  JobId id = 0;
  UserId user = 0;
  State state = State::over;
  std::string partition{};
  bool is_exclusive = false;
  std::string comment{};
  std::int64_t start = 0;
  std::vector<std::string>
      nodes{};  ///< While it is pending, those that the backfill plan has for it.
  std::map<std::string, Part> parts{};
};

struct Snapshot {
  Setup setup{};
  std::map<std::string, Node> nodes{};
  std::map<std::string, Partition> partitions{};
  std::vector<Reservation> reservations{};
  std::vector<Job> jobs{};
};

struct Association {
  std::string account;
  std::string partition{};  ///< Empty is any.
  Names qos{};
  bool may_run_nothing = false;
};

/// From the accounting database. Names are in lower case.
struct Accounting {
  std::multimap<std::string, Association> of_users{};
  std::map<std::string, std::string> default_accounts{};
  std::map<std::string, std::string> parents{};
  Names stopped_accounts{};
};

/// From the user database.
struct Identity {
  UserId uid = 0;
  std::string name{};
  Names groups{};
};

}  // namespace fallow::manager::slurm
