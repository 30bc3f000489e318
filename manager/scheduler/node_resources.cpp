#include "manager/scheduler/node_resources.hpp"

#include <algorithm>
#include <tuple>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/wire/limits.hpp"

namespace fallow::manager {
namespace {

/// However little memory jobs leave, a core's share of it is no less.
constexpr Bytes kLeastShare = 128 * kMiB;

Bytes share_of(Bytes memory, unsigned cores) { return memory / std::max(cores, 1U); }

unsigned fit(unsigned cores, Bytes memory, const WorkerSpec& spec, Bytes memory_each) {
  const std::uint64_t most = spec.is_memory() ? limits::kPartsPerNode : spec.within(cores);
  return static_cast<unsigned>(std::min<Bytes>(most, memory / std::max<Bytes>(memory_each, 1)));
}

}  // namespace

std::string describe(const WorkerSpec& spec, unsigned workers) {
  if (spec.is_memory())
    return fmt::format("memory in {} of {}", counted(workers, "part"), format_bytes(spec.memory));
  return fmt::format("{} of {}{}", counted(workers, "worker"), counted(spec.cores, "core"),
                     spec.memory == 0 ? "" : " and " + format_bytes(spec.memory));
}

unsigned workers_on(unsigned cores, Bytes memory, const WorkerSpec& spec) {
  return fit(cores, memory, spec, spec.memory);
}

NodeResources::NodeResources(std::vector<unsigned> domains, Bytes memory, std::set<unsigned> near)
    : domains_(std::move(domains)), near_(std::move(near)) {
  set_lendable(node::Lendable::whole(cores(), memory));
}

Bytes NodeResources::memory_for(const WorkerSpec& spec, const Freed& freed) const {
  if (spec.memory != 0) return spec.memory;
  const Bytes whole = share_of(lendable_.memory, lendable_.cores);
  const Bytes for_cores =
      lendable_.lendable_memory - std::min(lendable_.lendable_memory, coreless_memory_);
  const Bytes left =
      share_of(for_cores, cores() - static_cast<unsigned>(lendable_.withheld.size()));
  Bytes each = std::min(whole, std::max(left, kLeastShare));
  // The cores of paused workers come with what those leave, down to half of the usual share. An
  // eighth stays idle, since one worker is resumed only if the other paused ones fit beside it.
  if (paused_memory_ + freed.kept_memory > 0) {
    const Bytes idle =
        std::min(each, share_of(idle_memory() + freed.memory, idle_cores_ + freed.cores));
    each = std::clamp(idle - idle / 8, std::min(each, std::max(each / 2, kLeastShare)), each);
  }
  const Bytes share = each * std::min(spec.cores, cores());
  return std::max<Bytes>(spec.most_memory == 0 ? share : std::min(share, spec.most_memory), 1);
}

unsigned NodeResources::room_for(const WorkerSpec& spec, const Freed& freed) const {
  return fit(idle_cores_ + freed.cores, idle_memory() + freed.memory, spec,
             memory_for(spec, freed));
}

void NodeResources::lease(unsigned core) {
  idle_cores_ -= static_cast<unsigned>(idle_[domains_[core]].erase(core));
  ++leased_[core];
}

void NodeResources::free_unless_held(unsigned core) {
  std::set<unsigned>& idle = idle_[domains_[core]];
  if (leased_.contains(core) || lendable_.withheld.contains(core)) return;
  idle.insert(core);
  ++idle_cores_;
}

std::vector<unsigned> NodeResources::take(const WorkerSpec& spec, unsigned workers) {
  leased_memory_ += workers * memory_for(spec);
  if (spec.is_memory()) coreless_memory_ += workers * spec.memory;
  std::vector<unsigned> taken;
  while (taken.size() < std::size_t{workers} * spec.cores) {
    const std::size_t missing = spec.cores - taken.size() % spec.cores;
    // Of the NUMA nodes that hold the rest of this worker, a near one and the fullest; or else the
    // emptiest.
    const auto rank = [&](const auto& domain) {
      const auto size = static_cast<std::ptrdiff_t>(domain.second.size());
      return domain.second.size() >= missing ? std::tuple(0, !near_.contains(domain.first), size)
                                             : std::tuple(1, false, -size);
    };
    const auto& cores = std::ranges::min_element(idle_, {}, rank)->second;
    for (std::size_t i = 0; i < missing && !cores.empty(); ++i) {
      taken.push_back(*cores.begin());
      lease(taken.back());
    }
  }
  return taken;
}

void NodeResources::take(const std::vector<unsigned>& cores, Bytes memory, Bytes paused) {
  const std::set<unsigned> distinct(cores.begin(), cores.end());
  const auto is_idle = [this](unsigned core) {
    return core < domains_.size() && idle_[domains_[core]].contains(core);
  };
  if (distinct.size() != cores.size() || !std::ranges::all_of(cores, is_idle) ||
      memory > idle_memory()) {
    fail(ErrorCode::protocol, "the node claims to have lent cores or memory that it does not have");
  }
  take_anyway(cores, memory, paused);
}

void NodeResources::take_anyway(const std::vector<unsigned>& cores, Bytes memory, Bytes paused) {
  for (const unsigned core : cores) lease(core);
  leased_memory_ += memory;
  paused_memory_ += paused;
  if (cores.empty()) coreless_memory_ += memory - paused;
}

void NodeResources::give_back(const std::vector<unsigned>& cores, Bytes memory, Bytes paused) {
  for (const unsigned core : cores) {
    if (--leased_.at(core) == 0) leased_.erase(core);
    free_unless_held(core);
  }
  leased_memory_ -= memory;
  paused_memory_ -= paused;
  if (cores.empty()) coreless_memory_ -= memory - paused;
}

void NodeResources::set_lendable(node::Lendable lendable) {
  lendable_ = std::move(lendable);
  lendable_.withheld.erase(lendable_.withheld.lower_bound(cores()), lendable_.withheld.end());
  lendable_.cores = std::min(lendable_.cores, cores());
  lendable_.memory = std::min(lendable_.memory, limits::kMemoryPerNode);
  lendable_.lendable_memory = std::min(lendable_.lendable_memory, lendable_.memory);
  idle_.clear();
  idle_cores_ = 0;
  for (unsigned core = 0; core < cores(); ++core) free_unless_held(core);
}

}  // namespace fallow::manager
