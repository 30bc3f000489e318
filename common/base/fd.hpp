#pragma once

#include <poll.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/clock.hpp"

namespace fallow {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }
  int release() { return std::exchange(number_, -1); }
  void reset(int number = -1) noexcept;

 private:
  int number_ = -1;
};

/// A flag that one thread or process raises and another can poll for.
class EventFd {
 public:
  EventFd();
  explicit EventFd(Fd fd) : fd_(std::move(fd)) {}

  [[nodiscard]] int get() const { return fd_.get(); }
  void raise() const noexcept;
  void clear() const noexcept;

 private:
  Fd fd_;
};

struct Pipe {
  Fd read;
  Fd write;
};

Pipe make_pipe();
Fd duplicate(int fd);
void set_nonblocking(int fd);

/// An anonymous file that only its owner may open and that can be sealed.
Fd make_memfd(const char* name, std::string_view contents = {});
void resize_file(int fd, std::size_t size);
void add_seals(int fd, int seals);
std::size_t file_size(int fd);
/// A name under which this process can open `fd`.
std::string path_of(int fd);

/// Makes the folders above `path`, if it can. Opening the file will say if it could not.
void make_folder_for(const std::string& path);

/// Opens /dev/null as any of descriptors 0 to 2 that is closed. Otherwise one of our files would
/// take its number, and messages would be written into that.
void fill_standard_streams();
/// All of this process's. Some may have been closed by the time that it returns.
std::vector<int> open_descriptors();
/// Closes every descriptor from `first` on.
void close_from(int first);
/// Keeps them from the programs that this process starts.
void close_on_exec_from(int first);
/// Has the kernel signal this process, and the group that it leads, when `fd` becomes readable.
void signal_on_input(int fd, int signal);

/// From now on, `write_all` and `create_file` run this and try again when a disk or a quota is
/// full. It gets the error. Set it before there are threads.
void on_full_disk(std::function<void(const std::string& message)> wait);
/// Opens it for writing. Empty if it cannot, and errno then says why.
Fd create_file(const std::string& path, int flags, unsigned mode = 0666);
/// Returns once the file or folder is on disk. One that is not there needs nothing.
void sync_path(const std::string& path);

void write_all(int fd, std::string_view data, std::string_view name);
/// Reads to the end, and refuses more than `limit` bytes.
std::string read_all(int fd, std::size_t limit, std::string_view name);

/// Like poll(2), except that a signal does not cut it short. Returns whether any is ready.
bool poll_until(std::span<pollfd> fds, Time deadline);
bool wait_readable(int fd, Time deadline);

/// Raises the soft limit on open files to the hard one.
void raise_file_limit();
/// The soft limit that the user has set, which is the one for the programs that we start.
std::uint64_t users_file_limit();

}  // namespace fallow
