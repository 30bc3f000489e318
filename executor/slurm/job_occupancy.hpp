#pragma once

#include <map>

#include "common/node/topology.hpp"
#include "common/resources/slurm_view.hpp"

namespace fallow::executor {

/// Whether slurmd has Fallow's SPANK plugin. It is missing only if it is meant to be there.
enum class PluginState { unused, loaded, missing };

/// What Slurm's jobs leave of this node. It has no I/O, and is not thread-safe.
///
/// The hooks' events are immediate, and the manager's views lag. So each event is numbered, and
/// stands until a view says that Slurm was asked after it.
class JobOccupancy {
 public:
  explicit JobOccupancy(node::Topology lent) : lent_(std::move(lent)) {}

  void on_prolog(node::JobId job);
  /// What the plugin knows of a job. Returns false if an earlier step has said the same.
  bool on_step(const node::JobShare& share);
  void on_epilog(node::JobId job);
  /// What a job whose prolog has run holds.
  void on_share(const node::JobShare& share);
  /// Nobody has said in time, so the job gets the whole node.
  void on_no_share(node::JobId job);
  void on_view(node::NodeView view);
  void on_manager_lost() { is_fresh_ = false; }
  void on_plugin(PluginState state);

  [[nodiscard]] std::uint64_t last_event() const { return last_event_; }
  /// Whether the job's prolog has run, and its cores are not yet known.
  [[nodiscard]] bool awaits(node::JobId job) const;
  /// Whether only the plugin has told of the job. It cannot tell if a job wants the node to itself.
  [[nodiscard]] bool is_unconfirmed(node::JobId job) const;

  struct Terms {
    node::Lendable lendable;
    /// What to tell the users of workers that do not fit it.
    std::string why_reclaimed{};
    /// Why no grant is admitted, though workers may be moved and resumed.
    std::string why_no_grants{};
    std::vector<int> lendable_cpus{};
    std::vector<int> cpus_without_jobs{};
    std::set<unsigned> job_cores{};  ///< By position among those that are lent.
  };
  /// The reserve is made of cores that are not `leased`, where there are enough.
  Terms terms(const std::set<unsigned>& leased);

 private:
  struct Claim {
    std::uint64_t event = 0;
    std::optional<node::JobShare> share{};
  };

  [[nodiscard]] std::vector<node::JobShare> known_shares() const;
  [[nodiscard]] std::string why_jobs_go_unnoticed() const;
  [[nodiscard]] std::string why_closed(const std::vector<node::JobShare>& shares) const;
  [[nodiscard]] std::string why_lending_suspended(const std::vector<node::JobShare>& shares) const;
  void choose_reserve(const std::set<unsigned>& free, const std::set<unsigned>& leased);

  node::Topology lent_;
  std::uint64_t last_event_ = 0;
  std::optional<node::NodeView> view_;
  bool is_fresh_ = false;
  PluginState plugin_ = PluginState::unused;
  bool has_heard_prolog_ = false;
  /// Prologs and steps that no view has covered yet.
  std::map<node::JobId, Claim> claims_;
  /// What the plugin said last, of jobs that are claimed or listed.
  std::map<node::JobId, node::JobShare> steps_;
  /// Epilogs, of jobs that the view may still list.
  std::map<node::JobId, std::uint64_t> ended_;
  /// Jobs of which no prolog is due.
  std::set<node::JobId> announced_;
  std::optional<node::JobId> missed_prolog_;
  std::set<unsigned> reserve_;
};

}  // namespace fallow::executor
