#pragma once

#include "client/agent/state_folder.hpp"
#include "common/base/fork_guard.hpp"

namespace fallow::agent {

class Stream;

/// A connection to the user's agent, for one thread at a time. It starts the agent if none runs,
/// and sends a request again if the agent is replaced before it has answered.
class FALLOW_API AgentClient : NonMovable {
 public:
  /// Runs often during a wait, which what it throws ends.
  using Meanwhile = std::function<void()>;

  AgentClient();
  ~AgentClient();

  /// One of this process's that is not in use, until the pointer goes.
  static std::shared_ptr<AgentClient> borrow();

  template <class Question>
  typename Question::Answer ask(Question question, const Meanwhile& meanwhile = {}) {
    // It may have run, and nothing would tell.
    constexpr bool kMayRepeat = !std::same_as<Question, Invoke>;
    return decode_answer<typename Question::Answer>(
        exchange(wire::encode(Request(std::move(question))), kMayRepeat, meanwhile));
  }

  /// Connects to an agent of any release, and starts none from now on. Returns whether one runs.
  bool find_running();
  /// Connects now. Returns whether the agent is on this machine.
  bool is_local();
  /// Returns whether the connection has ended by the limit.
  [[nodiscard]] bool await_end(Duration limit) const;

  /// Whether a request has got no answer, and may have been carried out.
  [[nodiscard]] bool is_in_doubt() const { return is_in_doubt_; }

  [[nodiscard]] const StateFolder& folder() const { return folder_; }
  /// Names it among all that there have been.
  [[nodiscard]] const std::string& id() const { return id_; }
  std::uint64_t next_serial() { return ++serial_; }

 private:
  std::string exchange(const std::string& request, bool may_repeat, const Meanwhile& meanwhile);
  bool try_to_connect();
  void connect();
  void on_silence();

  StateFolder folder_;
  std::string id_;
  std::uint64_t serial_ = 0;
  ForkGuard fork_guard_;
  bool may_start_ = true;
  bool is_in_doubt_ = false;
  Owner owner_;
  std::unique_ptr<Stream> stream_;
  Meanwhile meanwhile_;
  Time next_look_ = Time::max();  ///< At the owner's heartbeat.
};

}  // namespace fallow::agent
