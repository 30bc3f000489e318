#include "client/tools/agent/state_loop.hpp"

#include <sys/epoll.h>

namespace fallow::agent {
namespace {

/// A socket with nothing in it takes this much at once.
constexpr Bytes kLongestAnswer = 16 * kKiB;

/// Nothing unless a whole one has come, and need not wait.
std::optional<UseState> take_quick_request(Stream& stream) try {
  const std::optional<std::string_view> message = stream.peek();
  Request request = message ? wire::decode<Request>(*message) : Request();
  auto* use = std::get_if<UseState>(&request);
  if (use == nullptr || use->operation.may_wait()) return {};
  stream.receive();
  return std::move(*use);
} catch (const Error&) {
  return {};  // Its own thread finds the same.
}

}  // namespace

StateLoop::StateLoop(StateStore& store)
    : store_(store), epoll_(check_system(epoll_create1(EPOLL_CLOEXEC), "make an epoll")) {}

std::optional<std::string> StateLoop::serve(Stream& stream) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(has_thread_, true)) {
    start_thread("fallow-state", [this] {
      for (;;) turn();
    }).detach();
  }
  Guest guest{stream};
  epoll_event event{EPOLLIN, {.ptr = &guest}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, stream.fd(), &event) != 0) return {};
  guest.bell.wait(lock, [&] { return guest.is_handed_back; });
  return std::move(guest.answer);
}

void StateLoop::hand_back(Guest& guest, std::optional<std::string> answer) {
  const std::lock_guard lock(mutex_);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, guest.stream.fd(), nullptr);
  guest.answer = std::move(answer);
  guest.is_handed_back = true;
  guest.bell.notify_one();
}

void StateLoop::turn() {
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
  std::vector<Guest*> guests;
  std::vector<UseState> requests;
  for (const epoll_event& event :
       std::span(events).first(static_cast<std::size_t>(std::max(count, 0)))) {
    auto* guest = static_cast<Guest*>(event.data.ptr);
    if (auto request = take_quick_request(guest->stream)) {
      guests.push_back(guest);
      requests.push_back(std::move(*request));
    } else {
      hand_back(*guest);
    }
  }
  std::vector<std::string> answers = store_.answer_all(requests);
  for (std::size_t i = 0; i < guests.size(); ++i) {
    try {
      answers[i].size() <= kLongestAnswer ? guests[i]->stream.send(answers[i])
                                          : hand_back(*guests[i], std::move(answers[i]));
    } catch (const Error&) {
      hand_back(*guests[i]);
    }
  }
}

}  // namespace fallow::agent
