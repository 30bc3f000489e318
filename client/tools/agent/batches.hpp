#pragma once

#include "client/agent/state_folder.hpp"
#include "client/tools/agent/batch_store.hpp"

namespace fallow::agent {

/// Keeps a runner going for each batch that has not ended. A runner is the `fallow` command that
/// would have run the batch in the foreground, and it ends with us. Thread-safe.
class Batches : NonMovable {
 public:
  /// `on_short` runs while a batch waits for its first worker.
  Batches(Journal& journal, StateFolder folder, std::string owner_file,
          std::function<void()> on_short);

  void carry_on();
  /// Returns once the runners have ended. The next agent goes on with their batches.
  void stop();

  std::string submit(const Submit& request);
  std::vector<BatchStatus> list();
  BatchStatus get(const GetBatch& request);
  void change(const ChangeBatch& request);
  std::vector<Item> read(const ReadItems& request);
  /// Of the batches that are being worked on.
  std::size_t count_active();

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Entry {
    BatchStore::Id id = 0;
    BatchStatus status{};
    bool has_thread = false;
    bool is_cancelled = false;
    bool is_retried = false;  ///< Until its next runner starts.
    bool is_due = false;      ///< It need not wait any longer for its next try.
    pid_t runner = 0;
  };

  std::shared_ptr<Entry> find(const std::string& name) const;
  void start(const std::shared_ptr<Entry>& entry);
  void supervise(Entry& entry, Lock& lock);
  /// Returns what `run_once` does, and whether the batch's cluster is a passing one.
  std::pair<int, bool> try_once(Entry& entry, Lock& lock);
  /// Returns the runner's status as waitpid gives it.
  int run_once(Entry& entry);
  void on_record(Entry& entry, const Record& record, Time began);
  void end(Entry& entry, Lock& lock, BatchState state, int exit_status);
  bool end_runners(Lock& lock, const std::vector<std::shared_ptr<Entry>>& entries);
  void move_to(const Cluster& cluster, Entry& entry, bool is_asked_for);
  void retry(const std::shared_ptr<Entry>& entry, const Cluster& cluster);

  BatchStore store_;
  StateFolder folder_;
  std::string owner_file_;
  std::function<void()> on_short_;
  std::mutex commands_;  ///< One at a time changes which batches there are, or restarts one.
  std::mutex mutex_;
  std::condition_variable change_;
  std::map<std::string, std::shared_ptr<Entry>> entries_;
  std::size_t runners_ = 0;
  bool is_stopping_ = false;
};

}  // namespace fallow::agent
