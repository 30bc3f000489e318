#include "manager/web/event_log.hpp"

#include <algorithm>

namespace fallow::manager {

void EventLog::add(Entry entry) {
  const std::string kind = rpc::name_of(entry.incident.kind());
  incidents[kind] += entry.incident.count();
  std::deque<Entry>& entries = latest[kind];
  const auto same = std::ranges::find_if(entries, [&](const Entry& old) {
    return old.node == entry.node && old.incident.lease() == entry.incident.lease() &&
           old.incident.uid() == entry.incident.uid();
  });
  if (same != entries.end()) {
    entry.incident.set_count(entry.incident.count() + same->incident.count());
    entries.erase(same);
  }
  entries.push_front(std::move(entry));
  if (entries.size() > kMostEntries) entries.pop_back();
}

}  // namespace fallow::manager
