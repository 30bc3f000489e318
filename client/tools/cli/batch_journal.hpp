#pragma once

#include <condition_variable>
#include <set>

#include "client/agent/stream.hpp"
#include "client/call/checkpoints.hpp"

namespace fallow::cli {

/// What is kept of an item of a detached batch.
struct Outcome {
  agent::Item item{};
  std::vector<std::string> files{};  ///< They are on disk before the journal has the item.
};

/// In the runner of a detached batch, its way to the agent. It writes on a thread of its own, and
/// ends the process when the agent has gone.
class BatchJournal : NonMovable {
 public:
  using Sections = client::Checkpoints::Sections;

  /// Null unless this process is a runner, which then takes on the submitter's directory and
  /// limits. It lasts as long as the process.
  static BatchJournal* open();

  /// As it was when the runner started.
  [[nodiscard]] const agent::Assignment& assignment() const { return assignment_; }
  [[nodiscard]] bool has_begun() const { return !assignment_.states.empty(); }
  [[nodiscard]] const std::string& folder() const { return assignment_.folder; }

  // These two return once it is on disk.
  void begin(std::vector<agent::Item> skipped);
  void set_lease(std::string id);

  void add(Outcome outcome);
  /// Returns once all that was added is on disk. Throws at an interrupt.
  void flush();
  /// False while the disk is full, or far behind.
  bool has_room();
  void set_activity(agent::Activity activity);
  /// Throws if the folder's quota is full, which NFS does not say until a file is closed.
  static void check_space(const std::string& place);
  /// Says why the runner gives up for now, if it does, and flushes.
  void close(const std::string& obstacle);

  [[nodiscard]] bool has_checkpoint(std::uint64_t number) const { return found_.contains(number); }
  /// For the item's call: what it has saved so far, and with `saves` a way back here.
  std::shared_ptr<client::Checkpoints> checkpoints_for(const agent::Item& item, bool saves);
  /// Takes in the checkpoints that have come, if `files_for` gives the files that go with them.
  void save_checkpoints(
      const std::function<std::optional<std::vector<std::string>>(std::size_t, const Sections&)>&
          files_for);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Checkpoint {
    std::size_t index = 0;
    Sections sections{};
    std::vector<std::string> files{};
  };
  struct Unsent {
    agent::Record record{};
    std::vector<std::string> files{};
    std::map<std::uint64_t, Checkpoint> checkpoints{};
    Bytes bytes = 0;
  };

  explicit BatchJournal(Fd socket);

  [[nodiscard]] std::string checkpoint_path(std::uint64_t number) const;
  void wait_for_space(const std::string& message);
  void send_until_closed();
  void write(Unsent& unsent);
  /// Returns whether the agent has stored it.
  bool send(agent::Record& record);

  agent::Stream stream_;
  agent::Assignment assignment_;
  std::set<std::uint64_t> found_;  ///< The items that had checkpoints at the start.
  std::set<std::uint64_t> saved_;  ///< The same now, for the sender.
  std::thread::id sender_;

  std::mutex mutex_;
  std::condition_variable to_send_;
  std::condition_variable sent_;
  Unsent unsent_;
  std::map<std::uint64_t, Checkpoint> arrived_;
  agent::Activity activity_;
  std::string obstacle_;
  Time obstacle_until_{};
  Time round_began_{};
  std::uint64_t rounds_begun_ = 0;
  std::uint64_t rounds_done_ = 0;
  bool is_urgent_ = false;
  bool is_refused_ = false;
};

}  // namespace fallow::cli
