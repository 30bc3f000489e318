#include "client/tools/agent/functions.hpp"

#include "common/base/datetime.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {

Functions::Functions(Journal& journal, StateFolder folder)
    : journal_(journal), folder_(std::move(folder)) {
  entries_ = journal_.run([this](Journal::Tables& tables) {
    std::map<std::string, Entry> entries;
    for (auto& rows = tables.query("SELECT * FROM functions"); rows.step();) {
      std::string name;
      std::int64_t deployed_ms = 0;
      std::string record;
      rows.read(name, deployed_ms, record);
      const auto deployment = wire::decode<Deployment>(record);
      entries[name].deployed =
          std::make_shared<Deployed>(folder_.files(deployment.folder), deployment, deployed_ms);
    }
    return entries;
  });
}

Functions::Entry& Functions::find(const std::string& name) {
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [each, entry] : entries_) names.push_back(each);
  const auto guess = nearest(name, names);
  fail(ErrorCode::unknown_function, "you have deployed no function {}. {}", quote(name),
       guess ? fmt::format("Did you mean {}?", quote(*guess)) : "See `fallow functions`");
}

std::shared_ptr<WarmFunction> Functions::warm(const std::shared_ptr<Deployed>& deployed,
                                              const Cluster& cluster) {
  // Not at once: the thread that is short of cores must never be the last to hold a function.
  return std::make_shared<WarmFunction>(deployed, cluster, [this] { is_short_ = true; });
}

void Functions::deploy(const Deploy& request, const WarmFunction::Meanwhile& meanwhile) {
  std::shared_ptr<Deployed> deployed;
  if (const std::lock_guard lock(mutex_); !request.deployment) {
    find(request.name);
  } else if (const auto found = entries_.find(request.name);
             found != entries_.end() &&
             found->second.deployed->deployment.folder == request.deployment->folder) {
    return;  // An earlier agent had accepted it.
  }
  if (const auto& deployment = request.deployment) {
    deployed = std::make_shared<Deployed>(folder_.files(deployment->folder), *deployment,
                                          unix_milliseconds());
    WarmFunction(deployed, Cluster::in(deployment->surroundings.environment), [this] {
      release_idle(true);
    }).try_out(meanwhile);
  }
  Entry old;
  const std::lock_guard deploying(deploying_);
  journal_.run([&](Journal::Tables& tables) {
    deployed
        ? tables.change("REPLACE INTO functions VALUES (?, ?, ?)", request.name,
                        deployed->deployed_ms, sqlite::Blob{wire::encode(deployed->deployment)})
        : tables.change("DELETE FROM functions WHERE name = ?", request.name);
  });
  const std::lock_guard lock(mutex_);
  old = std::exchange(entries_[request.name], {deployed});
  if (old.deployed) old.deployed->is_replaced = true;
  if (!deployed) entries_.erase(request.name);
}

Payload Functions::invoke(const std::string& name, Format format, std::string_view input,
                          const Cluster& cluster, const WarmFunction::Meanwhile& meanwhile) {
  std::unique_lock lock(mutex_);
  Entry& entry = find(name);
  std::shared_ptr<WarmFunction>& known = entry.by_cluster[cluster.variables];
  if (!known) {
    // A caller that names no cluster gets the one on which it was deployed.
    const Cluster own = Cluster::in(entry.deployed->deployment.surroundings.environment);
    const bool takes_own = cluster.manager().empty() && !own.is_passing();
    std::shared_ptr<WarmFunction>& same = entry.by_cluster[(takes_own ? own : cluster).variables];
    if (!same) same = warm(entry.deployed, takes_own ? own : cluster);
    known = same;
  }
  const std::shared_ptr<WarmFunction> function = known;
  ++entry.calls;
  lock.unlock();
  return function->call(format, input, meanwhile);
}

std::vector<FunctionStatus> Functions::list() {
  const std::lock_guard lock(mutex_);
  std::vector<FunctionStatus> all;
  for (const auto& [name, entry] : entries_) {
    const Deployment& deployment = entry.deployed->deployment;
    std::map<const WarmFunction*, std::uint64_t> workers;
    for (const auto& [cluster, function] : entry.by_cluster) {
      if (function) workers[function.get()] = function->count_workers();
    }
    FunctionStatus& status = all.emplace_back(FunctionStatus{
        name, deployment.folder, deployment.label, deployment.digest, entry.deployed->deployed_ms,
        0, static_cast<std::uint64_t>(deployment.setup.lease.workers), entry.calls});
    for (const auto& [function, count] : workers) status.workers += count;
  }
  return all;
}

void Functions::release_idle(bool at_once) {
  at_once = is_short_.exchange(false) || at_once;
  std::vector<std::shared_ptr<WarmFunction>> all;
  std::unique_lock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    for (const auto& [cluster, function] : entry.by_cluster) {
      if (function) all.push_back(function);
    }
  }
  lock.unlock();
  for (const auto& function : all) function->release_idle(at_once);
}

}  // namespace fallow::agent
