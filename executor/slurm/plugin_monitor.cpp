#include "executor/slurm/plugin_monitor.hpp"

#include <unistd.h>

#include "common/node/slurm_plugin.hpp"

namespace fallow::executor {
namespace {

constexpr Duration kCheckEvery = 1s;
/// No step starts while slurmd is away, so the workers may stay through its restart.
constexpr Duration kRestartWithin = 5s;

}  // namespace

PluginMonitor::PluginMonitor(std::string hook_folder, EventLoop& loop, Task on_change)
    : hook_folder_(std::move(hook_folder)),
      loop_(loop),
      on_change_(std::move(on_change)),
      state_(node::find_plugin(node::default_plugstack()) ? PluginState::missing
                                                          : PluginState::unused) {
  check();
}

bool PluginMonitor::check() {
  timer_ = loop_.after(kCheckEvery, [this] {
    if (check()) on_change_();
  });
  const PluginState before = state_;
  const auto hook = node::hook_of_loaded_plugin(hook_folder_);
  if (hook && access(hook->c_str(), X_OK) == 0) {
    state_ = PluginState::loaded;
    last_seen_ = Clock::now();
  } else if (hook ||
             (state_ == PluginState::loaded && Clock::now() > last_seen_ + kRestartWithin)) {
    state_ = PluginState::missing;
  }
  return state_ != before;
}

}  // namespace fallow::executor
