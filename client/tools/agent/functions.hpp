#pragma once

#include "client/agent/state_folder.hpp"
#include "client/tools/agent/journal.hpp"
#include "client/tools/agent/warm_function.hpp"

namespace fallow::agent {

/// The named functions. Thread-safe.
class Functions : NonMovable {
 public:
  Functions(Journal& journal, StateFolder folder);

  /// Calls that have come before it returns finish with the version that they have found.
  void deploy(const Deploy& request, const WarmFunction::Meanwhile& meanwhile);
  Payload invoke(const std::string& name, Format format, std::string_view input,
                 const Cluster& cluster, const WarmFunction::Meanwhile& meanwhile);
  std::vector<FunctionStatus> list();
  void release_idle(bool at_once);

 private:
  struct Entry {
    std::shared_ptr<Deployed> deployed{};
    std::map<Environment, std::shared_ptr<WarmFunction>> by_cluster{};
    std::uint64_t calls = 0;
  };

  Entry& find(const std::string& name);
  std::shared_ptr<WarmFunction> warm(const std::shared_ptr<Deployed>& deployed,
                                     const Cluster& cluster);

  Journal& journal_;
  StateFolder folder_;
  std::mutex deploying_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::atomic<bool> is_short_{false};
};

}  // namespace fallow::agent
