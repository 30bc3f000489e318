#pragma once

#include <condition_variable>
#include <list>

#include "common/transport/peering.hpp"
#include "common/transport/signaling.hpp"

namespace fallow::transport {

/// Makes the links that the client has arranged, on two threads of its own, and tells the client of
/// those that fail. The threads never end, so once it has had work it must not be destroyed.
///
/// One thread listens and one dials, each for one link at a time. A dial is only ever to a worker
/// that is listening, so no two wait for each other.
class PeerConnector : NonMovable {
 public:
  using Context = std::shared_ptr<DialContext>;
  struct Established {
    wire::LinkAttempt match;
    PeerConnection contact;
    std::vector<Fd> given;  ///< What `await` was to give.
  };

  explicit PeerConnector(const SignalingChannel& signaling) : signaling_(signaling) {}

  /// Over shared memory the other end is given `fds`. `admit` runs on another thread once the
  /// earlier links are made, and may refuse this one by throwing.
  void await(const wire::LinkAttempt& match, Context context, std::vector<Fd> fds,
             std::function<void()> admit = {});
  /// Over shared memory the other end is given `SignalingChannel::wake_fd`.
  void dial(const wire::Dial& order, Context context);
  void forget(std::uint64_t link_id);
  void forget_all();

  /// The next link that is ready, if any. Each one wakes `SignalingChannel::wait`.
  std::optional<Established> take();

 private:
  struct Job {
    wire::LinkAttempt match;
    Context context;
    std::vector<Fd> fds{};
    std::function<void()> admit{};
    wire::Offer offer{};
    // These exist while it runs.
    std::optional<EventFd> give_up{};
    std::optional<Attempt> attempt{};
    bool is_forgotten = false;
  };
  struct Queue {
    std::list<Job> jobs;  ///< The first is running, or about to.
    std::condition_variable filled;
    bool has_thread = false;
  };

  Job& add(Queue& queue, const wire::LinkAttempt& match, Context context);
  [[noreturn]] void work(Queue& queue);
  std::optional<PeerConnection> listen_for(Job& job) const;
  void forget_if(const std::function<bool(const wire::LinkAttempt&)>& is_meant);

  const SignalingChannel& signaling_;
  std::mutex mutex_;
  Queue awaits_;
  Queue dials_;
  std::list<Established> made_;
};

}  // namespace fallow::transport
