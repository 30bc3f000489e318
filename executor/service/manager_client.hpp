#pragma once

#include "common/rpc/client.hpp"
#include "executor/allocator/node_allocator.hpp"
#include "executor/config/settings.hpp"
#include "executor/service/unsent_file.hpp"

namespace fallow::executor {

/// The executor's stream to the manager. It reconnects for ever, and each time registers what the
/// allocator holds, so the manager needs no memory of its own.
class ManagerClient : NonMovable {
 public:
  struct Handlers {
    /// May add to it.
    std::function<void(v1::NodeReport::Registration&)> on_registering;
    std::function<void()> on_welcome;
    /// Those that are not about the stream itself.
    std::function<void(const v1::NodeOrder&)> on_order;
    /// The manager has forgotten its offers.
    std::function<void(const std::string& why)> on_lost;
  };

  struct Identity {
    std::string address;  ///< Where clients find this executor.
    std::string limits;
    std::string unsent_file{};
  };

  ManagerClient(const Settings& settings, Identity identity, const NodeAllocator& allocator,
                rpc::Client& rpc, EventLoop& loop, Handlers handlers);
  ~ManagerClient();

  /// Returns false if the manager is away.
  bool report(v1::NodeReport report);
  /// Has the manager, and any later one, grant nothing more here.
  void leave();
  /// For the manager to learn of new settings.
  void report_contact();
  [[nodiscard]] bool is_welcome() const { return is_welcome_; }
  [[nodiscard]] bool lends() const {
    return is_welcome_ && !is_leaving_ && drained_.empty() && all_drained_.empty();
  }
  /// The grant's cores are free.
  void report_ended(std::uint64_t grant);
  void report_changed(const Grant& grant);
  /// Final usage is kept until the manager says that it is on disk.
  void report_usage(const v1::GrantUsage& usage);
  /// It is kept while the manager is away.
  void report_incident(const v1::Incident& incident);
  void resend_usage();
  /// Whether the manager is there, and has yet to say so of some.
  [[nodiscard]] bool awaits_storage() const { return is_welcome_ && !unstored_.empty(); }

 private:
  [[nodiscard]] v1::NodeContact contact() const;
  void connect();
  void say_leaving();
  void send_usage(const v1::GrantUsage& usage);
  void save_soon();
  void save();
  void on_order(const v1::NodeOrder& order);
  void on_end(const std::optional<Error>& error);

  const Settings& settings_;
  Identity identity_;
  const NodeAllocator& allocator_;
  rpc::Client& rpc_;
  EventLoop& loop_;
  Handlers handlers_;
  std::string instance_;
  bool is_welcome_ = false;
  bool was_ever_welcome_ = false;
  bool is_leaving_ = false;
  std::string drained_;
  std::string all_drained_;
  std::map<std::uint64_t, v1::GrantUsage> unstored_;
  /// The latest of each grant that runs on while the manager is away.
  std::map<std::uint64_t, v1::GrantUsage> unsent_usage_;
  std::vector<v1::Incident> unsent_incidents_;
  UnsentFile file_;
  Subscription saving_;
  std::string last_problem_;
  Duration pause_;
  rpc::StreamPtr<v1::NodeReport> stream_;
  Subscription retry_;
};

}  // namespace fallow::executor
