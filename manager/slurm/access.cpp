#include "manager/slurm/access.hpp"

#include <algorithm>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::manager::slurm {
namespace {

bool overlap(const Names& some, const Names& others) {
  return std::ranges::any_of(some, [&](const std::string& name) { return others.contains(name); });
}

std::string listed(const Names& names) { return join({names.begin(), names.end()}, ", "); }

/// One user, with one account.
class UserAccount {
 public:
  UserAccount(const Identity& user, const std::string& account, const Setup& setup,
              const Accounting& accounting)
      : user_(user), setup_(setup), account_(lower(account)) {
    const std::string name = lower(user.name);
    if (account_.empty() && accounting.default_accounts.contains(name))
      account_ = accounting.default_accounts.at(name);
    Names accounts;
    for (auto [entry, end] = accounting.of_users.equal_range(name); entry != end; ++entry) {
      accounts.insert(entry->second.account);
      if (entry->second.account == account_) associations_[entry->second.partition] = entry->second;
    }
    if (setup.enforces_associations && accounts.empty())
      fail(ErrorCode::forbidden, "{} has no account in Slurm. Ask the operator for one",
           quote(user.name));
    if (setup.enforces_associations && associations_.empty())
      fail(ErrorCode::forbidden, "{} is not one of your Slurm accounts. Choose from: {}",
           quote(account_), listed(accounts));
    for (std::string above = account_; !above.empty() && fork_guard_.insert(above).second;)
      above = accounting.parents.contains(above) ? accounting.parents.at(above) : "";
    is_stopped_ = overlap(fork_guard_, accounting.stopped_accounts);
  }

  [[nodiscard]] const std::string& account() const { return account_; }

  /// Empty if the partition is open to them.
  [[nodiscard]] std::string why_barred(const std::string& name, const Partition& partition) const {
    const bool is_privileged = user_.uid == 0 || user_.uid == setup_.slurm_user;
    if (!partition.is_open) return "is not up, or needs a reservation";
    if (partition.is_for_root && !is_privileged) return "is only for root";
    if (partition.bars_root && user_.uid == 0) return "is not for root";
    if (partition.groups && !is_privileged && !overlap(user_.groups, *partition.groups))
      return "is only for the groups " + listed(*partition.groups);
    const Names accounts = setup_.has_account_trees ? fork_guard_ : Names{account_};
    if (setup_.enforces_account_lists && partition.accounts &&
        !overlap(accounts, *partition.accounts))
      return "is only for the accounts " + listed(*partition.accounts);
    if (setup_.enforces_account_lists && !partition.accounts &&
        overlap(accounts, partition.denied_accounts))
      return "is not for the account " + account_;

    auto found = associations_.find(lower(name));
    if (found == associations_.end()) found = associations_.find("");
    if (found == associations_.end())
      return setup_.enforces_associations ? "is not one of yours in the account " + account_ : "";
    return why_barred(found->second, partition);
  }

 private:
  [[nodiscard]] std::string why_barred(const Association& association,
                                       const Partition& partition) const {
    if (setup_.enforces_limits && (association.may_run_nothing || is_stopped_))
      return fmt::format("allows you no jobs in the account {}", account_);
    const auto is_allowed = [&](const std::string& qos) {
      return partition.qos ? partition.qos->contains(qos) : !partition.denied_qos.contains(qos);
    };
    const bool has_qos =
        association.qos.empty() ? !partition.qos : std::ranges::any_of(association.qos, is_allowed);
    return has_qos || !setup_.enforces_qos_lists ? "" : "allows none of your QOS";
  }

  const Identity& user_;
  const Setup& setup_;
  std::string account_;
  Names fork_guard_;  ///< The account, and those above it.
  bool is_stopped_ = false;
  std::map<std::string, Association> associations_;  ///< By partition.
};

}  // namespace

Permit permit_for(const Identity& user, const std::string& account, const std::string& partition,
                  const Snapshot& snapshot, const Accounting& accounting, const Rules& rules) {
  const UserAccount applicant(user, account, snapshot.setup, accounting);
  Permit permit{applicant.account(), {}};
  std::vector<std::string> refusals;
  Names open;
  for (const auto& [name, terms] : snapshot.partitions) {
    if (!rules.lends(name)) continue;
    const std::string why = applicant.why_barred(name, terms);
    if (why.empty()) open.insert(name);
    if (!partition.empty() && name != partition) continue;
    if (why.empty()) permit.partitions.insert(name);
    refusals.push_back(fmt::format("{} {}", name, why));
  }
  if (!permit.partitions.empty()) return permit;
  const std::string remedy = open.empty() ? "Ask the operator" : "Choose from: " + listed(open);
  if (!refusals.empty())
    fail(ErrorCode::forbidden, "Slurm's rules allow you no such lease: {}. {}",
         join(refusals, "; "), remedy);
  fail(ErrorCode::forbidden, "the site lends no partition {}. {}",
       partition.empty() ? "that Slurm has" : quote(partition), remedy);
}

}  // namespace fallow::manager::slurm
