// The code that the workers of `fallow run` load.
#include "client/tools/run/worker.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fallow/typed.hpp>
#include <fstream>
#include <thread>

#include "client/agent/agent_start.hpp"
#include "client/tools/run/checkpoint_folder.hpp"
#include "client/tools/run/diverted_output.hpp"
#include "client/tools/run/kept_programs.hpp"
#include "client/tools/run/used_files.hpp"
#include "common/base/datetime.hpp"
#include "common/base/fail.hpp"
#include "common/base/fd.hpp"
#include "common/base/handle.hpp"
#include "common/base/process.hpp"
#include "common/base/procfs.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow::cli {
namespace {

constexpr Duration kTellOfWaitAfter = 10s;
constexpr Duration kExecutorNoticesWithin = 1s;
/// A line that is over sooner tells of its files only in its reply.
constexpr Duration kTellOfReadsEvery = 250ms;
constexpr Duration kLookAtFolderEvery = 100ms;
/// A line that is to get a signal may have only a few times as long until its end.
constexpr Duration kLookForNoticeEvery = 5ms;

/// Frames pass through the executor, which costs a short and silent line a fifth of its time.
constexpr Duration kTellOfStartAfter = 20ms;

/// The running try's, until a frame has told of it.
std::optional<ToolStart> unsent_start;

void write_frame(std::uint64_t task, ToolFrame::Kind kind, std::string_view bytes) {
  const ToolFrame head{task, kind, static_cast<std::uint32_t>(bytes.size())};
  std::string frame(reinterpret_cast<const char*>(&head), sizeof head);
  write_all(STDOUT_FILENO, frame.append(bytes).append("\n"), "the tool's output");
}

void tell_of_start(std::uint64_t task) {
  if (const auto start = std::exchange(unsent_start, std::nullopt))
    write_frame(task, ToolFrame::Kind::begin,
                {reinterpret_cast<const char*>(&*start), sizeof *start});
}

void send_frame(std::uint64_t task, ToolFrame::Kind kind, std::string_view bytes) {
  tell_of_start(task);
  write_frame(task, kind, bytes);
}

bool catches(pid_t pid, int signal) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  std::uint64_t caught = 0;
  for (std::string word; status >> word && word != "SigCgt:";) {
  }
  status >> std::hex >> caught;
  return (caught >> (signal - 1) & 1) != 0;
}

std::int64_t cpu_us_of_children() {
  rusage used{};
  getrusage(RUSAGE_CHILDREN, &used);
  return (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * std::micro::den + used.ru_utime.tv_usec +
         used.ru_stime.tv_usec;
}

/// Turns SIGCHLD and SIGTERM into a descriptor, whichever thread gets them.
class Signals : NonMovable {
 public:
  Signals() {
    struct sigaction action{};
    action.sa_handler = [](int number) {
      const int saved = errno;
      if (number == SIGTERM) is_terminated = true;
      bell().raise();
      errno = saved;
    };
    action.sa_flags = SA_RESTART;
    bell().clear();
    for (const int number : {SIGCHLD, SIGTERM}) sigaction(number, &action, nullptr);
  }
  /// A line that has been told to end has no status: the caller hears why the worker has gone.
  ~Signals() {
    for (const int number : {SIGCHLD, SIGTERM}) (void)std::signal(number, SIG_DFL);
    if (is_terminated) (void)std::raise(SIGTERM);
  }

  static const EventFd& bell() {
    static const EventFd fd;
    return fd;
  }
  static inline std::atomic<bool> is_terminated{false};
};

/// One run of a tool, with all that it starts. The worker is the parent of their orphans.
class Run {
 public:
  Run(std::uint64_t task, std::vector<std::string> words, UsedFiles* files,
      CheckpointFolder& folder, int notice_signal)
      : task_(task),
        words_(std::move(words)),
        files_(files),
        watch_(files == nullptr ? nullptr : FileWatch::get()),
        observer_(std::bind_front(&UsedFiles::add, files)),
        folder_(folder),
        notice_signal_(notice_signal),
        printed_(folder.printed_before()) {
    if (files != nullptr) files->go_on_from(folder.used_before());
    if (files != nullptr && watch_ == nullptr)
      files->add({0, FileAccess::Kind::unseen, "its node cannot watch system calls"});
  }

  /// Returns errno's value if it could not be started.
  int start(std::uint64_t cpu_seconds) {
    // Pipes, since `> /dev/stderr` would empty a file.
    std::array pipes{make_pipe(), make_pipe()};
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, pipes[0].write.get(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&streams, pipes[1].write.get(), STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int refusal = 0;
    const std::vector<char*> arguments = c_array(words_);
    const auto spawn = [&] {
      refusal = posix_spawnp(&pid_, arguments[0], &streams, &attributes, arguments.data(), environ);
    };
    watch_ == nullptr ? spawn() : watch_->spawn(spawn, observer_);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&streams);
    if (rlimit limit{};
        refusal == 0 && cpu_seconds != RLIM_INFINITY && getrlimit(RLIMIT_CPU, &limit) == 0) {
      limit.rlim_cur = std::min<rlim_t>(cpu_seconds, limit.rlim_max);
      prlimit(pid_, RLIMIT_CPU, &limit, nullptr);
    }
    for (std::size_t i = 0; i < pipes.size(); ++i) {
      set_nonblocking(pipes[i].read.get());
      streams_[i] = std::move(pipes[i].read);
    }
    return refusal;
  }

  int wait() {
    bool has_passed_on = false;
    for (bool is_running = true; is_running;) {
      if (Signals::is_terminated && !std::exchange(has_passed_on, true)) {
        tell_of_start(task_);
        tell_of_reads();
        for (const pid_t pid : descendants_of(getpid())) kill(pid, SIGTERM);
      }
      std::array fds{pollfd{streams_[0].get(), POLLIN, 0}, pollfd{streams_[1].get(), POLLIN, 0},
                     pollfd{Signals::bell().get(), POLLIN, 0},
                     pollfd{watch_ == nullptr ? -1 : watch_->fd(), POLLIN, 0}};
      poll_until(fds, std::min({tell_at_, tell_of_reads_at_, look_at_,
                                unsent_start ? began_ + kTellOfStartAfter : Time::max()}));
      if (fds[3].revents != 0) watch_->serve(observer_);
      tell_what_is_due(fds[3].revents != 0);
      if (fds[0].revents != 0 || fds[1].revents != 0) pass_on_output();
      if (Clock::now() >= look_at_) look_at_checkpoints();
      if (fds[2].revents == 0) continue;
      Signals::bell().clear();
      is_running = reap();
    }
    while (pass_on_output()) {
    }
    conclude();
    return status_;
  }

  [[nodiscard]] ToolUsage usage() const {
    return {(Clock::now() - began_) / 1us, cpu_us_of_children() - cpu_us_before_, peak_bytes_};
  }

 private:
  void conclude() {
    if (status_ != 0 || Signals::is_terminated || has_given_notice_) tell_of_reads();
    // One that a signal has killed may have left half a file.
    if ((Signals::is_terminated || has_given_notice_) && WIFEXITED(status_)) save_folder(true);
    // It may have stopped early, whatever its status.
    while (has_given_notice_ && !Signals::is_terminated) std::this_thread::sleep_for(1ms);
  }

  /// Returns whether any process is left.
  bool reap() {
    int status = 0;
    pid_t ended = 0;
    for (rusage used{}; (ended = wait4(-1, &status, WNOHANG | __WALL, &used)) > 0;) {
      peak_bytes_ = std::max<std::int64_t>(peak_bytes_, used.ru_maxrss * 1024);
      if (watch_ != nullptr) watch_->on_wait(ended, status);
      if (ended != pid_ || WIFSTOPPED(status)) continue;
      status_ = status;
      tell_at_ = Clock::now() + kTellOfWaitAfter;
    }
    return ended == 0;
  }

  void look_at_checkpoints() {
    look_at_ = Clock::now() + (notice_signal_ != 0 ? kLookForNoticeEvery : kLookAtFolderEvery);
    if (Signals::is_terminated) return;
    if (Clock::now() >= began_ + kTellOfStartAfter &&
        unlink((folder_.path().string() + agent::kWishForAgent).c_str()) == 0)
      send_frame(task_, ToolFrame::Kind::wants_agent, "");
    const fallow_order advice =
        fallow_detail_ask(detail::running_call(), FALLOW_DETAIL_SHOULD_CHECKPOINT);
    const bool is_ending = advice.tag != 0;
    if (Clock::now() >= look_at_output_at_ || (is_ending && notice_signal_ != 0))
      look_at_output(is_ending);
    if (is_ending && notice_signal_ != 0) give_notice(std::exchange(notice_signal_, 0));
    if (!is_ending && (advice.peer == 0 || Clock::now() < next_save_)) return;
    next_save_ = Clock::now() + kLookAtFolderEvery;
    // The output that goes with the folder.
    pass_on_output();
    save_folder(false);
  }

  void look_at_output(bool is_ending) {
    const Time began = Clock::now();
    const bool has_changed = folder_.look();
    if (is_ending || !folder_.was_empty())
      diverted_.look(folder_.path(), files_, has_changed, is_ending);
    // A large folder takes long to list.
    look_at_output_at_ =
        began + std::max<Duration>(kLookAtFolderEvery, 50 * (Clock::now() - began));
  }

  /// A shell that only waits for the tool would die of it.
  void give_notice(int signal) {
    for (const pid_t pid : descendants_of(getpid())) {
      if (catches(pid, signal) && kill(pid, signal) == 0) has_given_notice_ = true;
    }
    if (!has_given_notice_)
      notice(
          fmt::format("no process of {} handles the signal of --signal", quote(join(words_, " "))));
  }

  /// The line goes on without.
  void save_folder(bool has_line_ended) {
    look_at_output(false);
    if (!diverted_.allows_saving()) return;
    try {
      folder_.save(printed_, files_, has_line_ended);
    } catch (const Error& error) {
      notice(
          fmt::format("cannot save the folder of {}: {}", quote(join(words_, " ")), error.what()));
      next_save_ = Clock::now() + 1min;
    }
  }

  void tell_what_is_due(bool has_used_a_file) {
    const Time now = Clock::now();
    if (has_used_a_file) tell_of_reads_at_ = std::min(tell_of_reads_at_, now + kTellOfReadsEvery);
    if (now >= tell_of_reads_at_) tell_of_reads();
    if (now >= began_ + kTellOfStartAfter) tell_of_start(task_);
    if (now >= tell_at_) tell_of_wait();
  }

  void tell_of_reads() {
    tell_of_reads_at_ = Time::max();
    if (files_ == nullptr) return;
    std::string frame;
    for (const auto& [use, path, names] : files_->take_reads()) {
      frame.append(reinterpret_cast<const char*>(&use), sizeof use).append(path).push_back('\0');
      if (frame.size() > 64 * kKiB)
        send_frame(task_, ToolFrame::Kind::read, std::exchange(frame, ""));
    }
    if (!frame.empty()) send_frame(task_, ToolFrame::Kind::read, frame);
  }

  void tell_of_wait() {
    notice(fmt::format("{} has ended, and its line waits for the processes that it left running",
                       quote(join(words_, " "))));
    tell_at_ = Clock::now() + kForever;
  }

  bool pass_on_output() {
    static std::array<char, 65536> piece;
    bool has_any = false;
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      const ssize_t count = streams_[i] ? read(streams_[i].get(), piece.data(), piece.size()) : -1;
      if (count == 0) streams_[i].reset();
      if (count <= 0) continue;
      send_frame(task_, i == 0 ? ToolFrame::Kind::out : ToolFrame::Kind::errors,
                 {piece.data(), static_cast<std::size_t>(count)});
      printed_[i] += static_cast<std::uint64_t>(count);
      has_any = true;
    }
    return has_any;
  }

  std::uint64_t task_;
  std::vector<std::string> words_;
  UsedFiles* files_;
  FileWatch* watch_;
  FileWatch::Observer observer_;
  CheckpointFolder& folder_;
  int notice_signal_;
  bool has_given_notice_ = false;
  CheckpointFolder::Printed printed_;
  DivertedOutput diverted_;
  Time look_at_{};
  Time look_at_output_at_{};
  Time next_save_{};
  pid_t pid_ = 0;
  int status_ = 0;
  Time began_ = Clock::now();
  std::int64_t cpu_us_before_ = cpu_us_of_children();
  std::int64_t peak_bytes_ = 0;
  std::array<Fd, 2> streams_;
  Time tell_at_ = Clock::now() + kForever;
  Time tell_of_reads_at_ = Time::max();
};

/// On the whole node. If one was of this line's processes, the executor is about to end the worker.
std::string kills_for_memory() {
  std::ifstream counts("/proc/vmstat");
  std::string line;
  while (std::getline(counts, line) && !line.starts_with("oom_kill ")) {
  }
  return line;
}

/// The next try runs the batch's copy.
void start_again(const std::string& edited, bool is_repeatable) {
  if (is_repeatable) {
    fallow_order give_up =
        fallow_detail_order(FALLOW_DETAIL_CHECKPOINT, nullptr, nullptr, 0, 0, -1);
    detail::perform_checkpoint_order(give_up);
  }
  fail(ErrorCode::bad_code,
       "{} was edited as the line read it. `fallow retry` runs the batch's copy", quote(edited));
}

ToolReply run_tool(std::uint64_t task, std::uint64_t cpu_seconds, bool watches, int notice_signal,
                   std::vector<std::string> words, const std::vector<std::string>& variables,
                   const std::vector<KeptProgram>& programs, bool is_repeatable) {
  const Signals signals;  // First, since it may end the worker as it goes.
  const ProgramCopies copies(programs, words);
  CheckpointFolder folder;
  setenv(CheckpointFolder::kVariable, folder.path().c_str(), 1);
  for (const std::string& entry : variables) {
    const std::string name(variable_name(entry));
    setenv(name.c_str(), entry.c_str() + name.size() + 1, 1);
  }
  ToolStart start{folder.printed_before(), unix_milliseconds()};
  gethostname(start.node.data(), start.node.size() - 1);
  unsent_start = start;
  const std::string kills = kills_for_memory();
  std::optional<UsedFiles> files;
  if (watches)
    files.emplace(
        words,
        [task](const std::string& path, bool is_removed) {
          send_frame(task, is_removed ? ToolFrame::Kind::removed : ToolFrame::Kind::made, path);
        },
        folder.path());
  Run run(task, words, files ? &*files : nullptr, folder, notice_signal);
  const int refusal = run.start(cpu_seconds);
  if (refusal == 0) {
    const int status = run.wait();
    const ToolUsage usage = run.usage();
    if (const std::string edited = copies.edited_meanwhile();
        !edited.empty() && !Signals::is_terminated) {
      remove_tree(folder.path());
      start_again(edited, is_repeatable);
    }
    if (kills_for_memory() != kills) std::this_thread::sleep_for(kExecutorNoticesWithin);
    auto uses = files && status == 0 ? files->so_far() : std::vector<ReportedUse>();
    return {status, unsent_start, usage, std::move(uses)};
  }
  send_frame(task, ToolFrame::Kind::errors,
             fmt::format("fallow: the node cannot run {}: {}\n", words.at(0), errno_text(refusal)));
  return {(refusal == ENOENT ? 127 : 126) << 8, {}, {}, {}};  // The statuses that a shell gives.
}

}  // namespace
}  // namespace fallow::cli

FALLOW_TYPED_FUNCTION(tool, fallow::cli::run_tool)
