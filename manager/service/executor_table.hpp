#pragma once

#include <list>

#include "common/rpc/stream.hpp"
#include "fallow/v1/manager.pb.h"

namespace fallow::manager {

/// The executors that are connected, and their streams.
class ExecutorTable {
 public:
  struct Executor {
    rpc::StreamPtr<v1::NodeOrder> stream;
    std::string release;
    v1::NodeContact contact{};  ///< Its name is empty until it has registered.
    std::string instance{};
    bool is_leaving = false;
  };
  using Handle = std::list<Executor>::iterator;

  Handle add(Executor executor) { return all_.insert(all_.end(), std::move(executor)); }
  void add_name(Handle executor) { by_name_[executor->contact.name()] = executor; }
  void remove(Handle executor) {
    by_name_.erase(executor->contact.name());
    all_.erase(executor);
  }

  /// Those that have registered.
  [[nodiscard]] const std::map<std::string, Handle>& by_name() const { return by_name_; }

  /// Does nothing if the node has left.
  void order(const std::string& node, const std::function<void(v1::NodeOrder&)>& compose) const {
    const auto executor = by_name_.find(node);
    if (executor == by_name_.end()) return;
    v1::NodeOrder order;
    compose(order);
    executor->second->stream->send(std::move(order));
  }

 private:
  std::list<Executor> all_;
  std::map<std::string, Handle> by_name_;
};

}  // namespace fallow::manager
