#pragma once

#include <fallow/detail/core.hpp>

#include "client/lease/console.hpp"
#include "client/lease/dialer.hpp"
#include "client/lease/lease_spec.hpp"
#include "client/lease/member.hpp"
#include "client/lease/suspension.hpp"
#include "common/rpc/client.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::client {

/// What a lease's crews share. All of it belongs to the control loop's thread.
struct Quarters {
  /// Gets a note to the worker with that worker id number. Any thread may call it, at any time.
  using Postman = std::function<void(std::uint64_t worker_id, std::string signal)>;

  const LeaseSpec& spec;
  EventLoop& loop;
  rpc::Client& rpc;
  Dispatcher& dispatcher;
  Dialer& dialer;
  Console& console;
  std::shared_ptr<transport::Arena> arena;
  WorkerDirectory& registry;
  Postman postman;
  SuspensionDetector suspension;
  bool is_ready = false;  ///< The lease has had its `min_workers`.
  bool has_told_of_directory = false;
  std::uint64_t last_worker_id = 0;
  unsigned workers_numbered = 0;
  detail::Milestones milestones{};
  std::set<std::pair<std::string, std::string>> fall_backs{};  ///< Those that have been announced.

  void reach(Time detail::Milestones::* step) {
    if (milestones.*step == Time()) milestones.*step = Clock::now();
  }
};

/// The workers of one grant: it has their executor start them, connects to each, and has those
/// that die replaced. A guest's crew only connects.
class Crew : NonMovable {
 public:
  struct Handlers {
    /// The grant has been admitted, or a worker has come or gone.
    Task on_change;
    /// The site has taken a worker's cores.
    std::function<void(const std::string& why)> on_reclaim;
    /// It will take a store's memory.
    std::function<void(const std::string& why, Duration left)> on_notice;
    /// The crew has no workers any more, and must be destroyed. After `release` there is no error.
    std::function<void(const std::optional<Error>&)> on_over;
  };

  Crew(Quarters& quarters, const v1::LeaseEvent::Grant& grant, Handlers handlers);
  /// Fences the workers that are left, and ends their calls.
  ~Crew();

  [[nodiscard]] unsigned size() const {
    return static_cast<unsigned>(members_.size()) - reclaimed_;
  }
  [[nodiscard]] std::uint64_t grant() const { return grant_; }
  [[nodiscard]] bool is_admitted() const { return is_admitted_; }
  [[nodiscard]] unsigned worker_count() const { return worker_count_; }
  void list_workers(std::vector<WorkerInfo>& workers) const;

  // These three do nothing unless the worker is one of ours.
  void complain(std::uint64_t worker_id, const StopRequest& request);
  void recall(std::uint64_t worker_id, CallRange calls);
  void pass_on(std::uint64_t worker_id, const std::string& signal);
  /// Has the workers of calls that are past their timeout stopped. Returns when the next is due.
  Time enforce_timeouts(Time now);
  /// Tells the executor of calls that have been out since the last time.
  void look_for_stalls();
  /// Gives the grant back. Calls that are still out end with `why`.
  void release(const Error& why);

 private:
  void send_start(const image::Features& features);
  void on_admitted(const v1::HostEvent::Admitted& admitted);
  void ask_for_way(const Member& member);
  void send_piece(v1::LayerPiece piece);
  void on_load_failed(const v1::HostEvent::LoadFailed& failure);
  void send_code(std::size_t offset);
  void on_event(const v1::HostEvent& event);
  void on_end(const std::optional<Error>& error);
  void print(const v1::HostEvent::Output& output);
  void tell_of_missing_directory() const;
  Member& member_at(std::uint32_t index);

  void expect(Member& member);
  void await_loading(Member& member);
  bool choose_way(Member& member) const;
  void on_listening(const v1::HostEvent::Listening& offer);
  void pass_over(Member& member, const std::string& why);
  void worker_slot(Member& member, transport::AnyLink link);
  void tell_of_fall_back(const Member& member) const;
  [[nodiscard]] Error no_way_for(const Member& member) const;

  Member* find_member(std::uint64_t worker_id);

  // In notes.cpp.
  void register_task(Member& member);
  void on_note(const v1::Note& signal);
  void on_notice(const v1::HostEvent::Notice& notice) const;

  // In partings.cpp.
  void stop(Member& member, StopRequest request);
  void on_slow_death(Member& member);
  void on_spared(Member& member);
  void on_deferred(const v1::HostEvent::Deferred& deferred);
  void check_start(Member& member, const v1::HostEvent::Exited& exited,
                   const std::string& cause) const;
  void on_exited(const v1::HostEvent::Exited& exited);
  [[nodiscard]] bool can_spare_a_worker() const;
  void restart(Member& member);
  void restart_later(Member& member, const Error& why);
  void on_reclaimed(const v1::HostEvent::Reclaimed& reclaimed);
  void retire(Member& member, CloseReason verdict);
  void give_up(const Error& why);

  [[nodiscard]] std::uint32_t index_of(const Member& member) const {
    return static_cast<std::uint32_t>(&member - members_.data());
  }

  Quarters& quarters_;
  Handlers handlers_;
  std::uint64_t grant_;
  std::string node_;
  std::string host_;
  std::vector<std::string> allowed_;  ///< The lease's transports that the node allows.
  bool has_told_of_failed_start_ = false;
  image::Variant variant_;
  unsigned first_number_;
  std::vector<Member> members_;
  unsigned worker_count_ = 0;
  unsigned reclaimed_ = 0;
  /// Transports that are no use for this node, and why.
  std::map<std::string, std::string> ruled_out_;
  std::set<std::string> hoped_for_;  ///< The transports that ought to work.
  bool is_admitted_ = false;
  bool is_leaving_ = false;
  std::optional<Error> failure_;  ///< Why it is leaving, unless it was released.
  CloseReason last_word_{ErrorCode::lease_ended, "the lease was released"};
  rpc::StreamPtr<v1::HostRequest> stream_;
  Subscription upload_;
  Subscription departure_;
  /// What the console holds weakly, since it may finish after the crew has gone.
  std::shared_ptr<Crew*> self_ = std::make_shared<Crew*>(this);
};

}  // namespace fallow::client
