#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"
#include "common/base/handle.hpp"
#include "common/base/mapping.hpp"
#include "common/base/units.hpp"

namespace fallow::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// Matches a callable that throws an Error with this code, whose message has all of `parts`.
testing::Matcher<std::function<void()>> fails(ErrorCode code, std::vector<std::string> parts = {});

#define EXPECT_FAILS(statement, code, ...)                                  \
  EXPECT_THAT(std::function<void()>([&] { static_cast<void>(statement); }), \
              ::fallow::test::fails(::fallow::ErrorCode::code, {__VA_ARGS__}))

/// Polls until the condition holds. The deadline is for a guest on a busy host.
bool eventually(const std::function<bool()>& condition, Duration limit = 60s);

/// A library from tests/functions.
std::string functions(const std::string& name);

inline ByteView bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Fills with a pattern that depends on the seed and on the place.
void fill(ByteSpan bytes, std::uint64_t seed);
/// Whether `bytes` are that pattern with every bit flipped, as probe's `invert` gives it.
bool is_inverted(ByteView bytes, std::uint64_t seed);
bool is_all(ByteView bytes, std::byte value);

bool is_alive(int pid);
/// As /proc gives it: 'R' is running and 'S' asleep.
char state_of(int pid);
/// The CPU time that the process has used.
Duration cpu_time_of(int pid);

/// A folder that goes with the test.
class Folder : NonMovable {
 public:
  Folder();
  ~Folder();

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }
  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view contents, int mode = 0600) const;

 private:
  std::filesystem::path path_;
};

}  // namespace fallow::test
