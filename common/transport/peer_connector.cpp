#include "common/transport/peer_connector.hpp"

#include "common/base/process.hpp"
#include "common/base/secret.hpp"

namespace fallow::transport {

PeerConnector::Job& PeerConnector::add(Queue& queue, const wire::LinkAttempt& match,
                                       Context context) {
  if (!queue.has_thread) start_thread("fallow-links", [this, &queue] { work(queue); }).detach();
  queue.has_thread = true;
  Job& job = queue.jobs.emplace_back();
  job.match = match;
  job.context = std::move(context);
  queue.filled.notify_one();
  return job;
}

void PeerConnector::await(const wire::LinkAttempt& match, Context context, std::vector<Fd> fds,
                          std::function<void()> admit) {
  transport::prepare(match.transport);
  const std::lock_guard lock(mutex_);
  Job& job = add(awaits_, match, std::move(context));
  job.fds = std::move(fds);
  job.admit = std::move(admit);
}

void PeerConnector::dial(const wire::Dial& order, Context context) {
  transport::prepare(order.match.transport);
  const std::lock_guard lock(mutex_);
  add(dials_, order.match, std::move(context)).offer = order.offer;
}

void PeerConnector::forget(std::uint64_t link_id) {
  forget_if([=](const wire::LinkAttempt& match) { return match.link_id == link_id; });
}

void PeerConnector::forget_all() {
  forget_if([](const wire::LinkAttempt& /*match*/) { return true; });
}

void PeerConnector::forget_if(const std::function<bool(const wire::LinkAttempt&)>& is_meant) {
  const std::lock_guard lock(mutex_);
  made_.remove_if([&](const Established& made) { return is_meant(made.match); });
  for (Queue* queue : {&awaits_, &dials_}) {
    for (Job& job : queue->jobs) {
      if (!is_meant(job.match)) continue;
      job.is_forgotten = true;
      if (job.give_up) job.give_up->raise();
      if (job.attempt) job.attempt->abandon();
    }
  }
}

std::optional<PeerConnector::Established> PeerConnector::take() {
  const std::lock_guard lock(mutex_);
  if (made_.empty()) return {};
  Established made = std::move(made_.front());
  made_.pop_front();
  return made;
}

std::optional<PeerConnection> PeerConnector::listen_for(Job& job) const {
  if (job.admit) job.admit();
  const std::string secret = random_bytes(wire::kSecretBytes);
  std::vector<int> fds;
  for (const Fd& fd : job.fds) fds.push_back(fd.get());
  const SignalingEndpoint& endpoint = signaling_.endpoint();
  return transport::await_peer(
      job.match.transport,
      {endpoint.address, secret, endpoint.ports, false, job.context.get(), endpoint.rdma}, fds,
      job.give_up->get(), [&](const std::string& way_in) {
        signaling_.send(wire::Offer{job.match.link_id, way_in, secret});
      });
}

void PeerConnector::work(Queue& queue) {
  for (std::unique_lock lock(mutex_);; queue.jobs.pop_front()) {
    queue.filled.wait(lock, [&] { return !queue.jobs.empty(); });
    Job& job = queue.jobs.front();
    if (job.is_forgotten) continue;
    std::optional<PeerConnection> contact;
    try {
      if (&queue == &awaits_) {
        job.give_up.emplace();
        lock.unlock();
        contact = listen_for(job);
      } else {
        job.attempt.emplace();
        lock.unlock();
        job.context->secret = job.offer.secret;
        contact = transport::dial_peer(job.match.transport, job.offer.endpoint, *job.context,
                                       signaling_.wake_fd(), *job.attempt);
      }
    } catch (const std::exception& failure) {
      signaling_.send(wire::LinkFailed{
          job.match.link_id, std::string(failure.what()).substr(0, wire::kLongestSignalText)});
    }
    if (!lock.owns_lock()) lock.lock();
    if (!contact || job.is_forgotten) continue;
    made_.push_back({job.match, std::move(*contact), std::move(job.fds)});
    signaling_.wake();
  }
}

}  // namespace fallow::transport
