#pragma once

#include "client/agent/messages.hpp"
#include "common/base/handle.hpp"

namespace fallow::agent {

/// What the agent that owns a state folder leaves there. Every release keeps these fields.
struct Owner {
  static constexpr std::uint64_t kReleased = UINT64_MAX;

  std::uint64_t heartbeat = 0;  ///< It is first, and written in place.
  std::uint32_t protocol = kProtocol;
  std::string host{};
  std::string boot{};
  std::string pid_namespace{};
  std::int32_t pid = 0;
  std::uint64_t start_time = 0;
  std::string socket{};  ///< An abstract name.
  std::vector<std::string> addresses{};
  std::uint16_t port = 0;
  std::string secret{};
  std::uint64_t generation = 0;  ///< From its file's name.

  void fields(auto& visit) {
    visit(heartbeat, protocol, host, boot, pid_namespace, pid, start_time, socket, addresses, port,
          secret);
  }

  /// With no way to reach it yet.
  static Owner this_process();
  /// Whether it is certain that it writes no more.
  [[nodiscard]] bool has_exited() const;
};

/// The agent's part of $FALLOW_STATE. docs/agent.md has its layout.
class FALLOW_API StateFolder {
 public:
  StateFolder();

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Throws unless it is then ours alone.
  void make() const;

  [[nodiscard]] std::string files(const std::string& name) const {
    return path_ + "/files/" + name;
  }
  [[nodiscard]] std::string file_of(const BatchInfo& batch, std::uint64_t item, Part part) const;

  /// Throws if the item's file in the user's folder is no longer its own.
  void check_output(const BatchInfo& batch, const Item& item) const;

  /// Of the entries named PREFIX.N, in ascending order.
  [[nodiscard]] std::vector<std::uint64_t> generations(std::string_view prefix) const;
  [[nodiscard]] std::string entry(std::string_view prefix, std::uint64_t generation) const;
  /// The latest. Its generation is 0 if there has been none.
  [[nodiscard]] Owner owner() const;

 private:
  std::string path_;
};

/// The name of an item's file in its folder.
std::string file_name_of(std::uint64_t item, Part part);

/// A digest of a file's size and of its two ends. Empty if it cannot be read.
std::string stamp_of(const std::string& path);

/// The folder of a batch or a function that the agent has not accepted yet.
class FALLOW_API Draft : NonMovable {
 public:
  Draft();
  ~Draft();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::string& path() const { return path_; }

  /// Puts its files on disk.
  void sync() const;
  /// Otherwise the folder goes with this.
  void set_kept(bool stays) { stays_ = stays; }

 private:
  std::string name_;
  std::string path_;
  bool stays_ = false;
};

}  // namespace fallow::agent
