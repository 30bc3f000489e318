#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <random>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

/// The manager's scheduler, the executors' and the clients' state machines, on a simulated network.
namespace fallow::sim {

using Task = std::function<void()>;

inline void insist(bool condition, const char* invariant) {
  if (!condition) throw std::logic_error(invariant);
}

/// Messages that arrive in order.
struct Pipe {
  std::deque<Task> messages;
};

/// The clock, the randomness, and everything that is on its way.
class Network {
 public:
  explicit Network(std::uint64_t seed) : random_(seed) {}

  [[nodiscard]] Time now() const { return now_; }
  unsigned pick(std::size_t below) { return static_cast<unsigned>(random_() % below); }
  /// True one time in `times`, and never once the faults have stopped.
  bool fault(unsigned times) { return has_faults && pick(times) == 0; }

  void send(const std::shared_ptr<Pipe>& pipe, Task message) {
    if (pipe->messages.empty()) busy_.push_back(pipe);
    pipe->messages.push_back(std::move(message));
  }
  /// In no order with anything else.
  void soon(Task task) { send(std::make_shared<Pipe>(), std::move(task)); }
  void after(Duration delay, Task task) { timers_.emplace(now_ + delay, std::move(task)); }

  /// Returns false if nothing is on its way.
  bool deliver_one() {
    if (busy_.empty()) return false;
    std::swap(busy_[pick(busy_.size())], busy_.back());
    Pipe& pipe = *busy_.back();
    const Task message = std::move(pipe.messages.front());
    pipe.messages.pop_front();
    if (pipe.messages.empty()) busy_.pop_back();
    message();
    return true;
  }
  [[nodiscard]] Time next_timer() const {
    return timers_.empty() ? Time::max() : timers_.begin()->first;
  }
  void advance_to(Time time) {
    now_ = std::max(now_, time);
    while (next_timer() <= now_) soon(std::move(timers_.extract(timers_.begin()).mapped()));
  }

  bool has_faults = true;
  /// How often each thing of note has happened.
  std::map<std::string, unsigned> counts;

 private:
  std::mt19937_64 random_;
  Time now_ = Time() + 1000h;
  std::vector<std::shared_ptr<Pipe>> busy_;
  std::multimap<Time, Task> timers_;
};

/// A gRPC stream: in order until it breaks, and then each end finds out in its own time. An end
/// that has let go of it hears nothing more.
template <class Up, class Down>
class Stream : public std::enable_shared_from_this<Stream<Up, Down>> {
 public:
  template <class In>
  struct End {
    std::function<void(const In&)> on_message{};
    std::function<void(const std::optional<Error>&)> on_end{};
    std::shared_ptr<Pipe> inbox = std::make_shared<Pipe>();
    bool is_over = false;
  };

  explicit Stream(Network& network) : network_(network) {}

  void send_up(const Up& message) { send(server, message); }
  void send_down(const Down& message) { send(client, message); }
  void close_up() { finish(server, {}); }
  void close_down(const std::optional<Error>& error) {
    server.is_over = true;
    finish(client, error);
  }
  void abandon() {
    client.is_over = true;
    close_up();
  }
  void cut() {
    is_broken_ = true;
    finish(server, {});
    finish(client, Error(ErrorCode::unreachable, "the connection broke"));
  }

  End<Up> server;
  End<Down> client;

 private:
  template <class In>
  void send(End<In>& to, const In& message) {
    network_.send(to.inbox, [self = this->shared_from_this(), &to, message] {
      const auto handle = to.on_message;  // It may replace itself.
      if (!self->is_broken_ && !to.is_over) handle(message);
    });
  }
  template <class In>
  void finish(End<In>& to, const std::optional<Error>& error) {
    network_.send(to.inbox, [self = this->shared_from_this(), &to, error] {
      if (std::exchange(to.is_over, true) || !to.on_end) return;
      to.on_end(self->is_broken_ && std::same_as<In, Down>
                    ? Error(ErrorCode::unreachable, "the connection broke")
                    : error);
    });
  }

  Network& network_;
  bool is_broken_ = false;
};

}  // namespace fallow::sim
