#include "client/tools/agent/batches.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "client/agent/stream.hpp"
#include "common/base/datetime.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::agent {
namespace {

constexpr std::size_t kMostRunners = 64;
constexpr Duration kLongestBetweenTries = 30s;
constexpr Duration kRunnerEndsWithin = 10s;
/// In a row, and with no item finished between them.
constexpr int kMostCrashes = 3;
constexpr int kMostTriesOfAPassingCluster = 3;

Fd open_log(const std::string& path) {
  Fd file = create_file(path, O_APPEND, 0600);
  if (!file) fail_errno("write " + quote(path));
  return file;
}

BatchState state_of(const Activity& activity) {
  if (!activity.obstacle.empty()) return BatchState::paused;
  if (activity.workers == 0) return BatchState::waiting;
  return activity.workers == activity.paused_workers ? BatchState::paused : BatchState::running;
}

}  // namespace

Batches::Batches(Journal& journal, StateFolder folder, std::string owner_file,
                 std::function<void()> on_short)
    : store_(journal),
      folder_(std::move(folder)),
      owner_file_(std::move(owner_file)),
      on_short_(std::move(on_short)) {
  for (const auto& [id, status] : store_.all())
    entries_[status.name] = std::make_shared<Entry>(Entry{id, status});
}

void Batches::carry_on() {
  try {
    store_.sweep();
  } catch (const Error& error) {
    notice(error.what());
  }
  const Lock lock(mutex_);
  for (const auto& [name, entry] : entries_) {
    if (!entry->status.has_ended()) start(entry);
  }
}

std::shared_ptr<Batches::Entry> Batches::find(const std::string& name) const {
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [each, entry] : entries_) names.push_back(each);
  const auto guess = nearest(name, names);
  fail(ErrorCode::invalid_argument, "you have no batch {}. {}", quote(name),
       guess ? fmt::format("Did you mean {}?", quote(*guess)) : "See `fallow batches`");
}

// Running.

void Batches::start(const std::shared_ptr<Entry>& entry) {
  entry->is_due = true;
  change_.notify_all();
  if (entry->has_thread || is_stopping_) return;
  start_thread("fallow-batch", [this, entry] {
    Lock lock(mutex_);
    supervise(*entry, lock);
    entry->has_thread = false;
    change_.notify_all();
  }).detach();
  entry->has_thread = true;
}

std::pair<int, bool> Batches::try_once(Entry& entry, Lock& lock) {
  ++runners_;
  lock.unlock();
  int ending = W_EXITCODE(kTryLater, 0);
  std::optional<std::string> obstacle;
  bool has_passing_cluster = false;
  try {
    has_passing_cluster = Cluster::in(store_.spec(entry.id).surroundings.environment).is_passing();
    ending = run_once(entry);
  } catch (const std::exception& error) {
    obstacle = error.what();
  }
  lock.lock();
  --runners_;
  if (!WIFEXITED(ending)) obstacle = "its runner " + describe_exit(ending);
  entry.status.activity = {.obstacle = obstacle.value_or(entry.status.activity.obstacle)};
  return {ending, has_passing_cluster};
}

void Batches::supervise(Entry& entry, Lock& lock) {
  const auto must_end = [&] { return is_stopping_ || entry.is_cancelled; };
  BatchStatus& status = entry.status;
  for (int tries = 1, crashes = 0;; ++tries) {
    change_.wait(lock, [&] { return runners_ < kMostRunners || must_end(); });
    if (must_end()) break;
    entry.is_due = false;
    const std::uint64_t finished = status.done + status.failed;
    const auto [ending, has_passing_cluster] = try_once(entry, lock);
    if (ending == 0) return end(entry, lock, BatchState::done, 0);
    if (must_end()) break;
    const bool is_later = ending == W_EXITCODE(kTryLater, 0);
    if (WIFEXITED(ending) && !is_later && WEXITSTATUS(ending) != kTryAgain)
      return end(entry, lock, BatchState::failed, WEXITSTATUS(ending));
    if (status.done + status.failed != finished) tries = 1;
    if (tries == 1 || is_later) crashes = 0;
    if (!is_later && ++crashes == kMostCrashes) return end(entry, lock, BatchState::failed, 1);
    status.state = BatchState::paused;
    change_.notify_all();
    // It must not keep the agent for ever. A command that waits for it starts it again.
    if (has_passing_cluster && tries >= kMostTriesOfAPassingCluster && !entry.is_due) return;
    change_.wait_for(lock,
                     std::min<Duration>(250ms * (1 << std::min(tries, 8)), kLongestBetweenTries),
                     [&] { return entry.is_due || must_end(); });
  }
  if (entry.is_cancelled) end(entry, lock, BatchState::cancelled, 128 + SIGINT);
}

int Batches::run_once(Entry& entry) {
  Assignment assignment = store_.assignment(entry.id, entry.status.info.count);
  assignment.folder = folder_.files(entry.status.info.folder);
  assignment.owner_file = owner_file_;
  std::array<int, 2> sockets{};
  check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()), "make a socket");
  Stream stream{Fd(sockets[0])};
  Fd theirs(sockets[1]);
  const Fd out = open_log(assignment.folder + "/stdout");
  const Fd errors = open_log(assignment.folder + "/stderr");
  Command command{{sibling_program("fallow")},
                  assignment.spec.surroundings.environment,
                  {-1, out.get(), errors.get(), theirs.get()},
                  true};
  append(command.arguments, assignment.spec.arguments);
  set_variable(command.environment, std::string(kRunnerVariable) + "=3");
  Child runner(command);
  theirs.reset();
  Lock lock(mutex_);
  entry.runner = runner.pid();
  assignment.is_retry = std::exchange(entry.is_retried, false);
  if (is_stopping_ || entry.is_cancelled) runner.signal(SIGTERM);
  lock.unlock();
  try {
    stream.send(wire::encode(std::exchange(assignment, {})));
    for (const Time began = Clock::now();;) {
      const auto record = wire::decode<Record>(stream.receive());
      std::string answer = encode_answer(Done());
      try {
        on_record(entry, record, began);
      } catch (const Error& error) {
        answer = encode_failure(error);
      }
      stream.send(answer);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the runner has closed its end.
  }
  lock.lock();
  entry.runner = 0;
  lock.unlock();
  return runner.wait(Clock::now() + 1min).value_or(SIGKILL);
}

/// Only this thread changes the counts, so it may read them without the lock.
void Batches::on_record(Entry& entry, const Record& record, Time began) {
  std::pair counts(entry.status.done, entry.status.failed);
  std::optional<Error> failure;
  try {
    if (record.has_changes()) counts = store_.record(entry.id, entry.status, record);
  } catch (const Error& error) {
    failure = error;
  }
  if (record.activity.workers == 0 && record.activity.obstacle.empty() &&
      Clock::now() > began + 500ms)
    on_short_();
  const Lock lock(mutex_);
  std::tie(entry.status.done, entry.status.failed) = counts;
  entry.status.activity = record.activity;
  if (failure) entry.status.activity.obstacle = failure->what();
  entry.status.state = state_of(entry.status.activity);
  change_.notify_all();
  if (failure) throw Error(*failure);
}

void Batches::end(Entry& entry, Lock& lock, BatchState state, int exit_status) {
  BatchStatus ended = entry.status;
  ended.state = state;
  ended.exit_status = exit_status;
  ended.ended_ms = unix_milliseconds();
  if (state != BatchState::failed) ended.activity = {};
  for (;; change_.wait_for(lock, 500ms)) {
    lock.unlock();
    try {
      for (const char* log : {"/stdout", "/stderr"})
        sync_path(folder_.files(ended.info.folder) + log);
      store_.update(entry.id, ended, false);
      lock.lock();
      entry.status = ended;
      return;
    } catch (const Error& error) {
      lock.lock();
      entry.status.state = BatchState::paused;
      entry.status.activity.obstacle = error.what();
      if (is_stopping_) return;
    }
  }
}

bool Batches::end_runners(Lock& lock, const std::vector<std::shared_ptr<Entry>>& entries) {
  change_.notify_all();
  return std::ranges::any_of(std::array{SIGTERM, SIGKILL}, [&](int signal) {
    for (const auto& entry : entries) {
      if (entry->runner != 0) kill(entry->runner, signal);
    }
    return change_.wait_for(lock, kRunnerEndsWithin,
                            [&] { return std::ranges::none_of(entries, &Entry::has_thread); });
  });
}

void Batches::stop() {
  Lock lock(mutex_);
  is_stopping_ = true;
  std::vector<std::shared_ptr<Entry>> all;
  for (const auto& [name, entry] : entries_) all.push_back(entry);
  end_runners(lock, all);
}

// Requests.

std::string Batches::submit(const Submit& request) {
  const Lock command(commands_);
  for (const BatchStatus& each : list()) {
    // An earlier agent had accepted it.
    if (each.info.folder == request.info.folder) return each.name;
  }
  const auto entry = std::make_shared<Entry>();
  entry->status = {.name = request.name, .info = request.info, .submitted_ms = unix_milliseconds()};
  entry->id = store_.add(entry->status, request.spec);
  const Lock lock(mutex_);
  start(entries_[entry->status.name] = entry);
  return entry->status.name;
}

std::vector<BatchStatus> Batches::list() {
  const Lock lock(mutex_);
  std::map<BatchStore::Id, const BatchStatus*> by_id;
  for (const auto& [name, entry] : entries_) by_id[entry->id] = &entry->status;
  std::vector<BatchStatus> all;
  for (const auto& [id, status] : by_id) all.push_back(*status);
  return all;
}

std::size_t Batches::count_active() {
  const Lock lock(mutex_);
  return static_cast<std::size_t>(
      std::ranges::count_if(entries_, [](const auto& each) { return each.second->has_thread; }));
}

/// Unasked, work leaves only a cluster that cannot come back.
void Batches::move_to(const Cluster& cluster, Entry& entry, bool is_asked_for) {
  BatchSpec spec = store_.spec(entry.id);
  const Cluster own = Cluster::in(spec.surroundings.environment);
  const bool has_manager = !cluster.manager().empty();
  const bool may_move = is_asked_for ? has_manager || own.is_passing() : own.is_passing();
  if (!may_move || own.variables == cluster.variables) return;
  cluster.put_into(spec.surroundings.environment);
  store_.set_spec(entry.id, spec);
  const Lock lock(mutex_);
  entry.is_due = true;
  change_.notify_all();
}

BatchStatus Batches::get(const GetBatch& request) {
  Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = find(request.name);
  const BatchStatus& status = entry->status;
  if (request.until_finished > 0 && status.state == BatchState::paused && entry->runner == 0) {
    lock.unlock();
    const Lock command(commands_);
    move_to(request.cluster, *entry, false);
    lock.lock();
    if (!entry->has_thread && !status.has_ended()) start(entry);
  }
  change_.wait_for(lock, 200ms, [&] {
    return status.has_ended() || status.done + status.failed >= request.until_finished;
  });
  return status;
}

std::vector<Item> Batches::read(const ReadItems& request) {
  Lock lock(mutex_);
  const BatchStore::Id id = find(request.name)->id;
  lock.unlock();
  return store_.items(id, request);
}

void Batches::retry(const std::shared_ptr<Entry>& entry, const Cluster& cluster) {
  Lock lock(mutex_);
  BatchStatus again = entry->status;
  if (!again.has_ended() && (again.state != BatchState::paused || entry->runner != 0))
    fail(ErrorCode::invalid_argument, "{} has not ended. Wait for it, or cancel it first",
         quote(again.name));
  if (again.state == BatchState::done && again.info.kind == BatchKind::python) return;
  change_.wait(lock, [&] { return !again.has_ended() || !entry->has_thread; });
  lock.unlock();
  move_to(cluster, *entry, true);
  if (again.has_ended()) {
    std::error_code absent;
    const auto size =
        std::filesystem::file_size(folder_.files(again.info.folder) + "/stderr", absent);
    again = {again.name,         again.info, BatchState::queued, again.done, 0, 0,
             again.submitted_ms, 0,          absent ? 0 : size};
    // Inputs are often edited before a retry, and a checkpoint is of the old ones.
    remove_tree(folder_.files(again.info.folder) + "/checkpoints");
    store_.update(entry->id, again, true);
    lock.lock();
    entry->status = again;
    entry->is_cancelled = false;
    entry->is_retried = true;
  } else {
    lock.lock();
  }
  if (!entry->status.has_ended()) start(entry);
}

void Batches::change(const ChangeBatch& request) {
  const Lock command(commands_);
  Lock lock(mutex_);
  const std::shared_ptr<Entry> entry = find(request.name);
  if (request.action == ChangeBatch::Action::cancel) {
    if (entry->status.has_ended()) return;
    entry->is_cancelled = true;
    start(entry);
    if (!end_runners(lock, {entry}))
      fail(ErrorCode::system, "{} has stopped, but {}", quote(request.name),
           entry->status.activity.obstacle);
    if (!entry->status.has_ended())
      fail(ErrorCode::unreachable, "the agent is stopping. Cancel it again");
    return;
  }
  // Whoever has read its last result takes it for ended.
  const BatchStatus& status = entry->status;
  change_.wait_for(lock, kRunnerEndsWithin, [&] {
    return status.has_ended() || status.done + status.failed < status.info.count;
  });
  const bool has_ended = status.has_ended();
  lock.unlock();
  if (request.action == ChangeBatch::Action::retry) return retry(entry, request.cluster);
  if (!has_ended)
    fail(ErrorCode::invalid_argument, "{} has not ended. Cancel it first", quote(request.name));
  store_.remove(entry->id);
  lock.lock();
  entries_.erase(request.name);
  lock.unlock();
  remove_tree(folder_.files(entry->status.info.folder));
  store_.sweep();
}

}  // namespace fallow::agent
