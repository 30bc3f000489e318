#include "client/code/code_file.hpp"

#include "client/lease/lease_spec.hpp"
#include "common/image/elf.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using client::CodeFile;

TEST(CodeFile, ALibrarysFunctionsAreListedWithoutLoadingIt) {
  EXPECT_THAT(CodeFile::read(functions("probe"), Abi::fallow).functions,
              testing::IsSupersetOf({"echo", "read", "crash"}));
  EXPECT_THAT(CodeFile::read(functions("rfaas"), Abi::rfaas).functions,
              ElementsAre("fill", "increment"));
}

TEST(CodeFile, WhatIsNoLibraryIsRefusedWithTheRemedy) {
  const Folder folder;
  const std::string whole = *CodeFile::read(functions("probe"), Abi::fallow).bytes;
  const auto read = [](const std::string& path) { return CodeFile::read(path, Abi::fallow); };
  EXPECT_FAILS(read(folder / "none.so"), bad_code, "none.so", "No such file");
  EXPECT_FAILS(read(folder / "."), bad_code, "a folder");
  EXPECT_FAILS(read("/dev/zero"), bad_code, "not a regular file");
  EXPECT_FAILS(read(folder.write("a.so", "")), bad_code, "empty", "-shared -fPIC");
  EXPECT_FAILS(read(folder.write("a.c", "int main() {}")), bad_code, "not an ELF file",
               "-shared -fPIC");
  EXPECT_FAILS(read(folder.write("a.so", whole.substr(0, whole.size() / 2))), bad_code,
               "cut short");
  EXPECT_FAILS(read(functions("rfaas")), bad_code, "exports no function", "--abi rfaas");
  std::filesystem::resize_file(folder.write("huge.so", whole), 2 * kGiB);
  EXPECT_FAILS(read(folder / "huge.so"), limit_exceeded, "1 GiB");
}

TEST(CodeFile, ADamagedLibraryIsReadOrRefusedButNeverOverrun) {
  const std::string whole = *CodeFile::read(functions("rfaas"), Abi::rfaas).bytes;
  check_property([&](const std::vector<std::pair<std::uint16_t, char>>& damage) {
    std::string library = whole;
    // The headers are at the two ends.
    for (const auto& [place, byte] : damage) {
      library[place % 2 == 0 ? place / 2U % 1024U : library.size() - 1 - place / 2U % 2048U] = byte;
    }
    try {
      for (const std::string& name : image::exported_functions(library)) {
        RC_ASSERT(library.find(name) != std::string::npos);
      }
    } catch (const Error& error) {
      RC_ASSERT(error.code() == ErrorCode::bad_code);
    }
  });
}

TEST(CodeFile, AnUnknownFunctionListsTheKnownOnes) {
  EXPECT_EQ(client::find_function({"count", "reverse"}, "reverse", "a.so"), 1);
  EXPECT_FAILS(client::find_function({"count", "reverse"}, "revers", "a.so"), unknown_function,
               "'a.so' has no function 'revers'", "Did you mean 'reverse'", "count, reverse");
}

TEST(LeaseSpec, OptionsThatMakeNoSenseAreRefusedByName) {
  const std::string code = functions("probe");
  EXPECT_FAILS(client::LeaseSpec(LeaseOptions{}), invalid_argument, "`code`");
  EXPECT_FAILS(client::LeaseSpec({.code = code, .workers = 0}), invalid_argument, "workers is 0");
  EXPECT_FAILS(client::LeaseSpec({.code = code, .workers = 2, .min_workers = 3}), invalid_argument,
               "min_workers");
  EXPECT_FAILS(client::LeaseSpec({.code = code, .wait = -1s}), invalid_argument, "wait");
  EXPECT_FAILS(client::LeaseSpec({.code = code, .init = std::string(17 * kMiB, 'x')}),
               limit_exceeded, "16 MiB");
  EXPECT_FAILS(client::LeaseSpec({.code = code, .environment = {"NAME"}}), invalid_argument,
               "NAME=value");
}

}  // namespace
}  // namespace fallow::test
