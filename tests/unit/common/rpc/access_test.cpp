#include <sys/stat.h>

#include "common/base/text.hpp"
#include "common/net/port_range.hpp"
#include "common/rpc/authenticator.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/target.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(Key, ANewOneIsPrivateAndIsNeverOverwritten) {
  const Folder folder;
  const std::string path = folder / "deep/cluster.key";
  EXPECT_EQ(rpc::read_key(path), std::nullopt);
  ASSERT_TRUE(rpc::make_key(path));
  const auto key = rpc::read_key(path);
  EXPECT_EQ(key.value().size(), 64U);
  EXPECT_FALSE(rpc::make_key(path));
  EXPECT_EQ(rpc::read_key(path), key);
}

TEST(Key, OneThatOthersCanReadIsRefused) {
  const Folder folder;
  for (const int mode : {0640, 0604, 0602}) {
    EXPECT_FAILS(rpc::read_key(folder.write("key", rpc::new_key_text(), mode)), bad_config,
                 "chmod 600");
  }
}

TEST(Key, VersionOneIsReadHoweverAnEditorSavedIt) {
  const Folder folder;
  const std::string key(64, 'a');
  for (const std::string& text : {"fallow-key-v1 " + key,
                                  "\xEF\xBB\xBF"
                                  "fallow-key-v1\r\n" +
                                      key + "\r\n\r\n"}) {
    EXPECT_EQ(rpc::read_key(folder.write("key", text)), key);
  }
  EXPECT_FAILS(rpc::read_key(folder.write("key", "")), bad_config, "holds no Fallow key");
  EXPECT_FAILS(rpc::read_key(folder.write("key", "fallow-key-v1 abc")), bad_config,
               "holds no Fallow key");
  EXPECT_FAILS(rpc::read_key(folder.write("key", "fallow-key-v2 " + key)), bad_config,
               "later release");
}

TEST(Authenticator, OnlyTheKeyOpensAPersonalOne) {
  const rpc::Authenticator authenticator({}, "secret");
  EXPECT_TRUE(authenticator.identify("Bearer secret").holds_key);
  EXPECT_FAILS(authenticator.identify({}), unauthenticated, "no key");
  EXPECT_FAILS(authenticator.identify("Munge MUNGE:x:"), unauthenticated, "personal mode");
  for (const char* wrong : {"", "Bearer ", "Bearer secre", "Bearer secret2", "secret"}) {
    EXPECT_FAILS(authenticator.identify(wrong), unauthenticated, "not this cluster's");
  }
}

TEST(Authenticator, EachUserHasTheirOwnRate) {
  rpc::Authenticator authenticator({.requests_per_second = 10}, "secret");
  const Time start = Clock::now();
  for (int i = 0; i < 20; ++i) authenticator.admit(1, start);
  EXPECT_FAILS(authenticator.admit(1, start), limit_exceeded, "10 requests a second");
  EXPECT_NO_THROW(authenticator.admit(2, start));
  for (int i = 1; i <= 100; ++i) EXPECT_NO_THROW(authenticator.admit(1, start + i * 100ms));
}

TEST(Authenticator, AUserMayKeepOnlySoManyRequestsOpen) {
  rpc::Authenticator authenticator({.open_requests = 2}, "secret");
  std::vector passes{authenticator.admit(1, Clock::now()), authenticator.admit(1, Clock::now())};
  EXPECT_FAILS(authenticator.admit(1, Clock::now()), limit_exceeded, "2 requests open");
  passes.pop_back();
  EXPECT_NO_THROW(authenticator.admit(1, Clock::now()));
}

TEST(Versions, ThereIsOneProtocolAndAMismatchNamesBothReleases) {
  EXPECT_NO_THROW(rpc::check_protocol("1", {}));
  EXPECT_NO_THROW(rpc::check_protocol("2", "9.0.0"));
  EXPECT_FAILS(rpc::check_protocol("1", "0.4.0"), version_mismatch,
               "(Fallow 0.4.0) speaks protocol 1", "(Fallow " FALLOW_VERSION ") speaks 2");
  EXPECT_FAILS(rpc::check_protocol("x", {}), version_mismatch);
  EXPECT_FAILS(rpc::check_protocol({}, {}), version_mismatch, "fallow-protocol");
}

TEST(Certificate, ItIsReadHoweverItWasPastedAndNothingElseIs) {
  const Folder folder;
  const std::string text = rpc::make_authority("key");
  const std::string mailed = "\xEF\xBB\xBF" + join(split(text, '\n'), "\r\n");
  EXPECT_EQ(rpc::read_authority(folder.write("a.crt", mailed)), text);
  EXPECT_EQ(rpc::read_authority(folder.write("a.crt", "Our cluster's:\n\n" + text)), text);
  EXPECT_FAILS(rpc::read_authority(folder.write("a.crt", rpc::new_key_text())), bad_config,
               "holds no certificate");
  EXPECT_FAILS(rpc::read_authority(folder / "none.crt"), bad_config, "none.crt", "No such file");
}

TEST(PortRange, EveryPortIsTriedOnceAndNoOther) {
  std::multiset<int> tried;
  const auto refuse = [&](int port) {
    tried.insert(port);
    fail_errno("bind", EADDRINUSE);
  };
  EXPECT_FAILS(PortRange::parse("65533 - 65535").take_one(refuse), system, "from 65533 to 65535",
               "network.ports");
  EXPECT_THAT(tried, ElementsAre(65533, 65534, 65535));
  for (const char* text : {"80", "5000-4000", "5000-", "a-b"})
    EXPECT_FAILS(PortRange::parse(text), invalid_argument);
}

TEST(Target, AddressesAreReadAsPeopleWriteThem) {
  EXPECT_EQ(rpc::parse_target(" head-1.example "), "head-1.example:7470");
  EXPECT_EQ(rpc::parse_target("127.0.0.1:80"), "127.0.0.1:80");
  EXPECT_EQ(rpc::parse_target("::1"), "[::1]:7470");
  EXPECT_EQ(rpc::parse_target("[::1]:80"), "[::1]:80");
  EXPECT_EQ(rpc::parse_target("/run/f.sock"), "unix:/run/f.sock");
  EXPECT_EQ(rpc::parse_target("unix:///run/f.sock"), "unix:/run/f.sock");
  for (const char* text : {"", "host:port", "host:70000", "http://host", "a b", "7470"}) {
    EXPECT_FAILS(rpc::parse_target(text), invalid_argument, "HOST:PORT");
  }
  EXPECT_FAILS(rpc::parse_target("/" + std::string(200, 'x')), invalid_argument, "at most 107");
}

TEST(Target, ASocketIsClaimedOnce) {
  const Folder folder;
  const std::string target = "unix:" + folder / "m.sock";
  const rpc::TargetClaim first(target);
  EXPECT_FAILS(rpc::TargetClaim(target), system, "another daemon");
  EXPECT_FAILS(rpc::TargetClaim("unix:" + folder.write("notes.txt", "mine")), system,
               "a file of that name");
}

}  // namespace
}  // namespace fallow::test
