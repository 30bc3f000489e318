#include "tests/support/support.hpp"

#include <sys/stat.h>

#include <cstring>
#include <fstream>
#include <thread>

#include "common/base/process.hpp"
#include "common/base/secret.hpp"
#include "common/base/text.hpp"

namespace fallow::test {
namespace {

MATCHER_P2(FailsWith, code, parts,
           fmt::format("throws error {} with: {}", static_cast<int>(code), join(parts, " | "))) {
  try {
    arg();
    *result_listener << "it threw nothing";
    return false;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    *result_listener << "it threw error " << static_cast<int>(error.code()) << ": " << message;
    const auto is_said = [&](const std::string& part) {
      return message.find(part) != std::string_view::npos;
    };
    return error.code() == code && std::ranges::all_of(parts, is_said);
  }
}

std::uint64_t pattern(std::uint64_t seed, std::size_t offset) {
  return (seed * 0x100000001b3 + offset + 1) * 0x9e3779b97f4a7c15;
}

}  // namespace

testing::Matcher<std::function<void()>> fails(ErrorCode code, std::vector<std::string> parts) {
  return FailsWith(code, std::move(parts));
}

bool eventually(const std::function<bool()>& condition, Duration limit) {
  for (const Time deadline = Clock::now() + limit; !condition(); std::this_thread::sleep_for(2ms)) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

std::string functions(const std::string& name) { return installed_file(name + ".so"); }

void fill(ByteSpan bytes, std::uint64_t seed) {
  std::size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) {
    const std::uint64_t word = pattern(seed, at);
    std::memcpy(&bytes[at], &word, 8);
  }
  const std::uint64_t word = pattern(seed, at);
  if (at < bytes.size()) std::memcpy(&bytes[at], &word, bytes.size() - at);
}

bool is_inverted(ByteView bytes, std::uint64_t seed) {
  std::size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) {
    const std::uint64_t word = ~pattern(seed, at);
    if (std::memcmp(&bytes[at], &word, 8) != 0) return false;
  }
  const std::uint64_t word = ~pattern(seed, at);
  return at == bytes.size() || std::memcmp(&bytes[at], &word, bytes.size() - at) == 0;
}

bool is_all(ByteView bytes, std::byte value) {
  return bytes.empty() ||
         (bytes[0] == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

char state_of(int pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
  return line.empty() ? 'X' : line.at(line.rfind(')') + 2);
}

bool is_alive(int pid) {
  const char state = state_of(pid);
  return state != 'X' && state != 'Z';
}

Duration cpu_time_of(int pid) {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0) {
    fail(ErrorCode::system, "process {} is gone", pid);
  }
  return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
}

Folder::Folder()
    : path_(std::filesystem::temp_directory_path() / ("fallow-test-" + random_hex(6))) {
  std::filesystem::create_directory(path_);
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string Folder::write(const std::string& name, std::string_view contents, int mode) const {
  const std::filesystem::path path = path_ / name;
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << contents;
  chmod(path.c_str(), static_cast<mode_t>(mode));
  return path;
}

}  // namespace fallow::test
