#include "manager/scheduler/request_queue.hpp"

#include <utility>

namespace fallow::manager {

void RequestQueue::add(RequestId id, const Request& request, Time deadline) {
  open_[id] = {.request = request, .missing = request.workers, .deadline = deadline};
  if (request.spec.is_memory()) ++open_for_memory_;
  lines_[request.lease.user].emplace(false, id);
  by_selector_[request.selector][request.lease.user].insert(id);
  deadlines_.emplace(deadline, id);
}

void RequestQueue::remove(RequestId id) {
  const auto removed = open_.extract(id);
  const OpenRequest& open = removed.mapped();
  const UserId user = open.request.lease.user;
  deadlines_.erase({open.deadline, id});
  if (open.request.spec.is_memory()) --open_for_memory_;
  lines_.at(user).erase({open.begun, id});
  if (lines_.at(user).empty()) lines_.erase(user);
  const auto alike = by_selector_.find(open.request.selector);
  alike->second.at(user).erase(id);
  if (alike->second.at(user).empty()) alike->second.erase(user);
  if (alike->second.empty()) by_selector_.erase(alike);
}

void RequestQueue::begin(RequestId id, Time ends) {
  OpenRequest& open = open_.at(id);
  open.begun = true;
  Line& line = lines_.at(open.request.lease.user);
  line.erase({false, id});
  line.emplace(true, id);
  set_deadline(id, ends);
}

void RequestQueue::set_deadline(RequestId id, Time deadline) {
  deadlines_.erase({std::exchange(open_.at(id).deadline, deadline), id});
  deadlines_.emplace(deadline, id);
}

}  // namespace fallow::manager
