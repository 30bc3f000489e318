// The part of a GrantSession that gets workers into a sandbox, with their image.
#include <sys/resource.h>

#include "executor/grant/entry_order.hpp"
#include "executor/grant/grant_session.hpp"

namespace fallow::executor {

void GrantSession::plan_entry(const v1::HostRequest::Start& start) {
  const Settings& settings = facilities_.settings;
  enter_ = entry_order(start, settings, grant_.cores_per_worker());
  if (!enter_) return;
  const LauncherConfig& config = facilities_.launcher.config();
  enter_->cache =
      config.scratch.exist() ? config.scratch.cache_for(grant_.user) : settings.images.cache;
  enter_->directory = role_.directory;
  role_.fresh_start = false;
  load_.memory = grant_.memory_per_worker;
  load_.folders = enter_->mounts;
  for (wire::Mount& folder : load_.folders) {
    if (enter_->sandbox != "process") folder.source = folder.target;
  }
}

void GrantSession::plan_private_folders(const v1::HostRequest::Start& start) {
  const LauncherConfig& config = facilities_.launcher.config();
  if (!config.scratch.exist() || !facilities_.settings.has_private_tmp) return;
  private_folder_ = facilities_.launcher.hold_private_folder(grant_.user, grant_.lease);
  std::vector<std::string> named{start.directory(), start.code_path(), start.sandbox().container(),
                                 config.program, config.scratch.base()};
  for (const auto& mount : start.sandbox().mounts()) named.push_back(mount.source());
  for (const std::string& entry : start.environment()) {
    for (const std::string& part : split(entry.substr(entry.find('=') + 1), ':')) {
      if (part.starts_with("/tmp/") || part.starts_with("/var/tmp/") ||
          part.starts_with("/dev/shm/"))
        named.push_back(part);
    }
  }
  role_.user.private_folders = {*private_folder_, grant_.workers * grant_.memory_per_worker,
                                std::move(named), start.directory()};
}

void GrantSession::contain(std::uint32_t index) {
  const wire::Enter& order = enter_.value();
  // Until it is inside, it runs the node's programs and none of the user's.
  wire::ProcessConfig outside{.cpus = role_.cpus,
                              .environment = facilities_.launcher.config().environment,
                              .directory = "/",
                              .user = role_.user,
                              .data_limit = role_.data_limit,
                              .cache = order.cache};
  // A program's stack is laid out as it starts, and inside a sandbox the worker cannot start again.
  std::ranges::copy_if(role_.limits, std::back_inserter(outside.limits),
                       [](const wire::Limit& limit) { return limit.resource == RLIMIT_STACK; });
  set_variable(
      outside.environment,
      "PATH=" + value_of(facilities_.settings.images.capabilities.build_environment, "PATH"));
  const auto tell_busy = [=, this] {
    has_filled_cache_ = true;
    if (stream_->backlog() > 64 + 16 * workers_.size()) return;
    v1::HostEvent event;
    event.set_preparing(index);
    stream_->send(std::move(event));
  };
  const auto on_want = [=, this](const wire::WantPiece& want) {
    tell_busy();
    v1::HostEvent event;
    event.mutable_want()->set_worker(index);
    event.mutable_want()->set_digest(want.digest);
    event.mutable_want()->set_offset(want.offset);
    stream_->send(std::move(event));
  };
  const auto on_done = [this,
                        leaves_bundles = order.sandbox == "oci" || order.sandbox == "apptainer"] {
    if (std::exchange(has_filled_cache_, false) || leaves_bundles)
      facilities_.launcher.trim_cache_soon();
  };
  porters_[index] = std::make_unique<LayerFetcher>(
      workers_[index]->enter(outside, grant_.memory_per_worker, order), facilities_.loop,
      LayerFetcher::Handlers{on_want, tell_busy, on_done});
}

void GrantSession::hand_over(const v1::LayerPiece& piece) {
  // The worker may have died while this was on its way.
  if (const auto layer_fetcher = porters_.find(piece.worker()); layer_fetcher != porters_.end())
    layer_fetcher->second->hand_over(piece.data());
}

}  // namespace fallow::executor
