#include "common/base/fd.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <vector>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace fallow {

void Fd::reset(int number) noexcept {
  if (number_ >= 0) close(number_);
  number_ = number;
}

EventFd::EventFd() : fd_(check_system(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "make an eventfd")) {}

void EventFd::raise() const noexcept { eventfd_write(fd_.get(), 1); }

void EventFd::clear() const noexcept {
  eventfd_t count = 0;
  eventfd_read(fd_.get(), &count);
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  check_system(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd duplicate(int fd) {
  return Fd(check_system(fcntl(fd, F_DUPFD_CLOEXEC, 3), "duplicate a descriptor"));
}

void set_nonblocking(int fd) {
  check_system(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), "set O_NONBLOCK");
}

Fd make_memfd(const char* name, std::string_view contents) {
  Fd fd(check_system(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "make a memfd"));
  check_system(fchmod(fd.get(), S_IRUSR | S_IWUSR), "restrict a memfd");
  write_all(fd.get(), contents, name);
  return fd;
}

void resize_file(int fd, std::size_t size) {
  // Past this limit the kernel would kill the process with SIGXFSZ, even for a memfd.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (size > limit.rlim_cur) {
    fail(ErrorCode::system,
         "cannot size shared memory to {}: the file size limit is {}. Raise it with `ulimit -f`",
         format_bytes(size), format_bytes(limit.rlim_cur));
  }
  check_system(ftruncate(fd, static_cast<off_t>(size)), "size shared memory");
}

void add_seals(int fd, int seals) { check_system(fcntl(fd, F_ADD_SEALS, seals), "seal a memfd"); }

std::size_t file_size(int fd) {
  struct stat status{};
  check_system(fstat(fd, &status), "read a file's size");
  return static_cast<std::size_t>(status.st_size);
}

std::string path_of(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

void make_folder_for(const std::string& path) {
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(), ignored);
}

void fill_standard_streams() {
  for (int number = 0; number <= STDERR_FILENO; ++number) {
    // Read-only, so that writing to a closed stream still fails.
    if (fcntl(number, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

std::vector<int> open_descriptors() {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  return numbers;
}

void close_from(int first) {
  for (const int number : open_descriptors()) {
    if (number >= first) close(number);
  }
}

void close_on_exec_from(int first) {
  for (const int number : open_descriptors()) {
    if (number >= first) fcntl(number, F_SETFD, FD_CLOEXEC);
  }
}

void signal_on_input(int fd, int signal) {
  const pid_t target = getpgrp() == getpid() ? -getpid() : getpid();
  check_system(fcntl(fd, F_SETOWN, target), "own a descriptor");
  check_system(fcntl(fd, F_SETSIG, signal), "choose a descriptor's signal");
  check_system(fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK), "arm a descriptor");
}

namespace {

std::function<void(const std::string&)> wait_for_space;

bool has_waited_for_space(int number, std::string_view name) {
  if (!wait_for_space || (number != ENOSPC && number != EDQUOT)) return false;
  wait_for_space(fmt::format("cannot write {}: {}", name, errno_text(number)));
  return true;
}

}  // namespace

void on_full_disk(std::function<void(const std::string&)> wait) {
  wait_for_space = std::move(wait);
}

Fd create_file(const std::string& path, int flags, unsigned mode) {
  for (;;) {
    Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, mode));
    if (file) return file;
    const int number = errno;
    if (has_waited_for_space(number, quote(path))) continue;
    errno = number;
    return file;
  }
}

void sync_path(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  // Some file systems cannot do it for a folder.
  if (file && fsync(file.get()) != 0 && errno != EINVAL) fail_errno("write " + quote(path));
}

void write_all(int fd, std::string_view data, std::string_view name) {
  while (!data.empty()) {
    const ssize_t count = write(fd, data.data(), data.size());
    if (count >= 0) {
      data.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      poll_until({&writable, 1}, Clock::now() + kForever);
    } else if (const int number = errno; number != EINTR && !has_waited_for_space(number, name)) {
      fail_errno(fmt::format("write {}", name), number);
    }
  }
}

std::string read_all(int fd, std::size_t limit, std::string_view name) {
  const auto refuse = [&] {
    fail(ErrorCode::limit_exceeded, "{} is larger than the limit of {}", name, format_bytes(limit));
  };
  const std::size_t expected = file_size(fd);
  if (expected > limit) refuse();
  std::string data(expected + 1, '\0');
  for (std::size_t used = 0;;) {
    if (used > limit) refuse();
    if (used == data.size()) data.resize(std::min(std::max(2 * used, 4 * kKiB), limit + 1));
    const ssize_t count = read(fd, &data[used], data.size() - used);
    if (count == 0) {
      data.resize(used);
      return data;
    }
    if (count > 0) {
      used += static_cast<std::size_t>(count);
    } else if (errno == EAGAIN) {
      wait_readable(fd, Clock::now() + kForever);
    } else if (const int number = errno; number != EINTR) {
      fail_errno(fmt::format("read {}", name), number);
    }
  }
}

bool poll_until(std::span<pollfd> fds, Time deadline) {
  for (;;) {
    const timespec left = to_timespec(time_until(deadline));
    const int ready = ppoll(fds.data(), fds.size(), &left, nullptr);
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) fail_errno("poll");
  }
}

bool wait_readable(int fd, Time deadline) {
  pollfd entry{fd, POLLIN, 0};
  return poll_until({&entry, 1}, deadline);
}

namespace {
/// What it was before we raised it, or 0.
std::atomic<rlim_t> first_file_limit{0};
}  // namespace

void raise_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_cur == limit.rlim_max) return;
  first_file_limit = std::exchange(limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::uint64_t users_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur == limit.rlim_max && first_file_limit != 0 ? first_file_limit.load()
                                                                   : limit.rlim_cur;
}

}  // namespace fallow
