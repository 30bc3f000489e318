#include "client/tools/cli/batch_journal.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/call/state_relay.hpp"
#include "client/tools/cli/interrupts.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::cli {
namespace {

/// A commit for each would take a short item a third of its time.
constexpr Duration kCommitEvery = 10ms;
constexpr Duration kReportEvery = 500ms;
constexpr Duration kLongestRound = 1s;
constexpr std::size_t kMostUnsent = 20'000;
constexpr Bytes kMostUnsentBytes = 8 * kMiB;
constexpr std::string_view kCheckpointHeading = "fallow-checkpoint 1\n";

void take_on(const agent::Surroundings& surroundings) {
  if (chdir(surroundings.directory.c_str()) != 0)
    fail(ErrorCode::invalid_argument,
         "cannot enter the batch's directory {}: {}. Bring it back, and run `fallow retry`",
         quote(surroundings.directory), errno_text());
  umask(surroundings.umask);
  for (const auto& [number, soft] : surroundings.limits) {
    const auto resource = static_cast<decltype(RLIMIT_AS)>(number);
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = std::min<rlim_t>(soft, limit.rlim_max);
    setrlimit(resource, &limit);
  }
}

void write_checkpoint(const std::string& path, const BatchJournal::Sections& sections) {
  const std::string draft = path + ".new";
  try {
    const Fd file = create_file(draft, O_TRUNC, 0600);
    if (!file) fail_errno("write " + quote(draft));
    write_all(file.get(), kCheckpointHeading, quote(draft));
    for (const auto& [section, saved] : sections) {
      write_all(file.get(), wire::encode(std::pair(std::uint64_t{section}, saved.bytes.size())),
                quote(draft));
      write_all(file.get(), {reinterpret_cast<const char*>(saved.bytes.data()), saved.bytes.size()},
                quote(draft));
    }
    check_system(fsync(file.get()), "write " + quote(draft));
    check_system(rename(draft.c_str(), path.c_str()), "write " + quote(path));
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

/// The item starts afresh if it is of another version.
BatchJournal::Sections read_checkpoint(const std::string& path) {
  const auto file = std::make_shared<std::string>(read_file(path, SIZE_MAX - 1));
  BatchJournal::Sections sections;
  if (!file->starts_with(kCheckpointHeading)) return sections;
  using Head = std::pair<std::uint64_t, std::uint64_t>;
  for (std::size_t at = kCheckpointHeading.size(); at < file->size();) {
    const auto [section, size] = wire::decode<Head>(std::string_view(*file).substr(at));
    at += sizeof(Head);
    if (size > file->size() - at) return {};
    sections[static_cast<std::uint32_t>(section)] = {
        file, std::as_writable_bytes(std::span(*file)).subspan(at, size)};
    at += size;
  }
  return sections;
}

}  // namespace

BatchJournal* BatchJournal::open() {
  const auto number = to_number<int>(environment_variable(agent::kRunnerVariable).value_or(""));
  if (!number) return nullptr;
  unsetenv(agent::kRunnerVariable);
  fcntl(*number, F_SETFD, FD_CLOEXEC);
  static auto* const journal = new BatchJournal(Fd(*number));
  return journal;
}

BatchJournal::BatchJournal(Fd socket)
    : stream_(std::move(socket)), assignment_(wire::decode<agent::Assignment>(stream_.receive())) {
  take_on(assignment_.spec.surroundings);
  std::error_code absent;
  for (const auto& each : std::filesystem::directory_iterator(folder() + "/checkpoints", absent)) {
    if (const auto number = to_number<std::uint64_t>(each.path().filename().string()))
      found_.insert(*number);
  }
  saved_ = found_;
  on_full_disk([this](const std::string& message) { wait_for_space(message); });
  std::thread sender = start_thread("fallow-journal", [this] { send_until_closed(); });
  sender_ = sender.get_id();
  sender.detach();
  start_thread("fallow-lifeline", [this] {
    // An agent that hangs closes nothing.
    while (!stream_.has_closed(kReportEvery) &&
           (Fd(::open(assignment_.owner_file.c_str(), O_RDONLY | O_CLOEXEC)) ||
            (errno != ENOENT && errno != ESTALE))) {
    }
    _exit(1);
  }).detach();
}

void BatchJournal::wait_for_space(const std::string& message) {
  if (std::this_thread::get_id() == sender_) throw Error(ErrorCode::system, message);
  Lock lock(mutex_);
  obstacle_ = message + ". It goes on when there is space";
  obstacle_until_ = Clock::now() + 2 * kReportEvery;
  lock.unlock();
  std::this_thread::sleep_for(kReportEvery / 2);
  check_interrupt();
}

// On the batch's thread.

void BatchJournal::begin(std::vector<agent::Item> skipped) {
  // In one record, so that it has all of them or has not begun.
  Lock lock(mutex_);
  unsent_.record.begins = true;
  unsent_.record.items = std::move(skipped);
  lock.unlock();
  flush();
}

void BatchJournal::set_lease(std::string id) {
  Lock lock(mutex_);
  unsent_.record.lease = std::move(id);
  lock.unlock();
  flush();
}

void BatchJournal::add(Outcome outcome) {
  const agent::Item& item = outcome.item;
  const Lock lock(mutex_);
  arrived_.erase(item.number);
  unsent_.checkpoints.erase(item.number);
  unsent_.bytes += item.out.size() + item.errors.size() + item.result.size();
  append(unsent_.files, outcome.files);
  unsent_.record.items.push_back(std::move(outcome.item));
  if (unsent_.record.items.size() == 1) to_send_.notify_one();
  if (unsent_.bytes >= kMostUnsentBytes && !std::exchange(is_urgent_, true)) to_send_.notify_one();
}

void BatchJournal::flush() {
  Lock lock(mutex_);
  is_urgent_ = true;
  to_send_.notify_one();
  for (const std::uint64_t round = rounds_begun_ + 1; rounds_done_ < round;) {
    sent_.wait_for(lock, 50ms);
    if (is_refused_) check_interrupt();
  }
}

bool BatchJournal::has_room() {
  const Lock lock(mutex_);
  const bool is_behind =
      rounds_done_ < rounds_begun_ && Clock::now() > round_began_ + kLongestRound;
  return !is_refused_ && !is_behind && unsent_.record.items.size() < kMostUnsent &&
         unsent_.bytes < kMostUnsentBytes && (obstacle_.empty() || Clock::now() > obstacle_until_);
}

void BatchJournal::set_activity(agent::Activity activity) {
  const Lock lock(mutex_);
  if (activity.workers != activity_.workers || activity.printing != activity_.printing) {
    is_urgent_ = true;
    to_send_.notify_one();
  }
  activity_ = std::move(activity);
}

void BatchJournal::check_space(const std::string& place) {
  const std::string path = place + "/.fallow-space";
  try {
    const Fd file = create_file(path, O_TRUNC, 0600);
    if (!file) return;  // That is for those who write there to say.
    write_all(file.get(), random_bytes(64 * kKiB), "in " + quote(place));
    check_system(fsync(file.get()), "write in " + quote(place));
    unlink(path.c_str());
  } catch (const Error& error) {
    unlink(path.c_str());
    throw Error(error.code(), error.what(), Error::Retry::later);
  }
}

void BatchJournal::close(const std::string& obstacle) {
  Lock lock(mutex_);
  obstacle_ = obstacle;
  obstacle_until_ = Time::max();
  lock.unlock();
  flush();
}

std::string BatchJournal::checkpoint_path(std::uint64_t number) const {
  return fmt::format("{}/checkpoints/{}", folder(), number);
}

std::shared_ptr<client::Checkpoints> BatchJournal::checkpoints_for(const agent::Item& item,
                                                                   bool saves) {
  const std::uint64_t number = item.number;
  auto checkpoints = std::make_shared<client::Checkpoints>(
      found_.erase(number) > 0 ? read_checkpoint(checkpoint_path(number)) : Sections());
  checkpoints->state_history = std::make_shared<client::StateHistory>(
      agent::history_of(std::string_view(folder()).substr(folder().rfind('/') + 1), number));
  if (!saves) return checkpoints;
  checkpoints->on_commit = [this, number, index = item.index](const Sections& sections) {
    const Lock lock(mutex_);
    arrived_[number] = {index, sections};
  };
  return checkpoints;
}

void BatchJournal::save_checkpoints(
    const std::function<std::optional<std::vector<std::string>>(std::size_t, const Sections&)>&
        files_for) {
  Lock lock(mutex_);
  for (auto& [number, checkpoint] : std::exchange(arrived_, {})) {
    lock.unlock();
    const auto files = files_for(checkpoint.index, checkpoint.sections);
    lock.lock();
    if (!files) {
      arrived_.emplace(number, std::move(checkpoint));
      continue;
    }
    checkpoint.files = *files;
    unsent_.checkpoints[number] = std::move(checkpoint);
    is_urgent_ = true;
    to_send_.notify_one();
  }
}

// On the sender's thread.

bool BatchJournal::send(agent::Record& record) {
  Lock lock(mutex_);
  record.activity = activity_;
  if (Clock::now() <= obstacle_until_) record.activity.obstacle = obstacle_;
  lock.unlock();
  std::string answer;
  try {
    stream_.send(wire::encode(record));
    answer = stream_.receive();
  } catch (const Error&) {
    _exit(1);
  }
  lock.lock();
  return !(is_refused_ = wire::decode<ErrorCode>(answer) != ErrorCode());
}

void BatchJournal::write(Unsent& unsent) {
  const auto sync_all = [](const std::vector<std::string>& files) {
    std::set<std::string> folders;
    for (const std::string& file : std::set(files.begin(), files.end())) {
      sync_path(file);
      folders.insert(file.substr(0, file.rfind('/') + 1));
    }
    for (const std::string& each : folders) sync_path(each);
  };
  for (const auto& [number, checkpoint] : unsent.checkpoints) {
    try {
      sync_all(checkpoint.files);
      mkdir((folder() + "/checkpoints").c_str(), 0700);
      write_checkpoint(checkpoint_path(number), checkpoint.sections);
      saved_.insert(number);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the one before it stays.
    }
  }
  try {
    sync_all(unsent.files);
  } catch (const Error& error) {
    // What they had is lost, so those items must not count as finished.
    stream_.send(wire::encode(agent::Record{.activity = {.obstacle = error.what()}}));
    _exit(agent::kTryAgain);
  }
  while (!send(unsent.record)) std::this_thread::sleep_for(kReportEvery);
  for (const agent::Item& item : unsent.record.items) {
    if (item.state != agent::ItemState::started && saved_.erase(item.number) > 0)
      unlink(checkpoint_path(item.number).c_str());
  }
}

void BatchJournal::send_until_closed() {
  Lock lock(mutex_);
  for (Time last = Clock::now();; last = Clock::now()) {
    to_send_.wait_until(lock, last + kReportEvery,
                        [this] { return is_urgent_ || !unsent_.record.items.empty(); });
    to_send_.wait_until(lock, last + kCommitEvery, [this] { return is_urgent_; });
    is_urgent_ = false;
    Unsent unsent = std::exchange(unsent_, {});
    ++rounds_begun_;
    round_began_ = Clock::now();
    lock.unlock();
    write(unsent);
    unsent = {};
    lock.lock();
    ++rounds_done_;
    sent_.notify_all();
  }
}

}  // namespace fallow::cli
