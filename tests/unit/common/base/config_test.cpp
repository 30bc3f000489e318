#include "common/base/config.hpp"

#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

struct Sample {
  std::string name = "default";
  int cores = 1;
  Bytes memory = 0;
  Duration limit = 1s;
  std::vector<std::string> transports{};
  std::string key_file{};

  static Sample from(std::string_view text) {
    Config config = Config::parse(text, "/site/a.toml");
    Sample sample;
    config.read("name", sample.name);
    config.read("cores", sample.cores, 1, 64);
    config.read_bytes("memory", sample.memory);
    config.read("leases.limit", sample.limit, 1s);
    config.read("transports", sample.transports);
    config.read_path("key_file", sample.key_file);
    config.finish();
    return sample;
  }
};

TEST(Config, AnEmptyFileLeavesTheDefaults) { EXPECT_EQ(Sample::from("").name, "default"); }

TEST(Config, FilesWorkAsPeopleTypeThem) {
  const Sample sample = Sample::from(
      "\xEF\xBB\xBF# from Windows\r\nname = 17\r\ncores = \"8\"\r\nmemory = '4 gb'\r\n"
      "transports = \"shm, verbs\"\r\nkey_file = 'keys/k'\r\n[leases]\r\nlimit = 12:00:00");
  EXPECT_EQ(sample.name, "17");
  EXPECT_EQ(sample.cores, 8);
  EXPECT_EQ(sample.memory, 4 * kGiB);
  EXPECT_EQ(sample.limit, 12h);
  EXPECT_THAT(sample.transports, ElementsAre("shm", "verbs"));
  EXPECT_EQ(sample.key_file, "/site/keys/k");
}

TEST(Config, ValuesNeedNoQuotes) {
  for (const std::string size : {"4G", "4 GiB", "4096M", "4g  # of 8\r"})
    EXPECT_EQ(Sample::from("memory = " + size + "\n").memory, 4 * kGiB) << size;
  EXPECT_EQ(Sample::from("leases.limit=90s").limit, 90s);
  EXPECT_EQ(Sample::from("leases.limit = 10m").limit, 10min);
  EXPECT_EQ(Sample::from("leases.limit = 1-12:00:00").limit, 36h);
  EXPECT_EQ(Sample::from("leases.limit = 36:00:00").limit, 36h);
  EXPECT_EQ(Sample::from("leases.limit = 10:00").limit, 10min);
  const Sample sample = Sample::from(
      "\xEF\xBB\xBFname = n[01-16]\r\ncores = 08\r\ntransports = [shm, verbs]\r\nkey_file = /a "
      "b/k");
  EXPECT_EQ(sample.name, "n[01-16]");
  EXPECT_EQ(sample.cores, 8);
  EXPECT_THAT(sample.transports, ElementsAre("shm", "verbs"));
  EXPECT_EQ(sample.key_file, "/a b/k");
}

TEST(Config, TwoFilesDifferInTheirValuesAndNotInTheirLayout) {
  const Config one = Config::parse("a = 1\nb = 2\n[t]\nc = 4G", "");
  EXPECT_THAT(one.keys_unlike(Config::parse("\nt.c = '4G'\nb = 3\nd = 1", "")),
              ElementsAre("a", "b", "d"));
}

TEST(Config, AMistakeIsNamedWithItsLineAndItsRemedy) {
  EXPECT_FAILS(Sample::from("\ncorse = 2"), bad_config, "a.toml:2: corse", "Did you mean 'cores'");
  EXPECT_FAILS(Sample::from("limit = '5s'"), bad_config, "Did you mean 'leases.limit'");
  EXPECT_FAILS(Sample::from("cores = 65"), bad_config, "a.toml:1: cores", "from 1 to 64");
  EXPECT_FAILS(Sample::from("name = \u201cn1\u201d"), bad_config, "a.toml:1", "plain quotes");
  EXPECT_FAILS(Sample::from("name = 'n1"), bad_config, "a.toml:1");
  EXPECT_FAILS(Sample::from("name = a\nname = b"), bad_config, "a.toml:2", "redefine");
  EXPECT_FAILS(Sample::from("name = a cores = 2"), bad_config, "a.toml:1");
  EXPECT_FAILS(Sample::from("\r\nmemory = 4 Gigs"), bad_config, "a.toml:2: memory", "not a size");
  EXPECT_FAILS(Sample::from("memory = 4096"), bad_config, "with a unit");
  EXPECT_FAILS(Sample::from("leases.limit = '1ms'"), bad_config, "at least 1 s");
  EXPECT_FAILS(Sample::from("version = 2"), bad_config, "Upgrade Fallow");
  EXPECT_FAILS(Sample::from(std::string_view("\xff\xfen\0", 4)), bad_config, "UTF-8");
  EXPECT_FAILS(Config::load("/no/such.toml"), bad_config, "/no/such.toml", "No such file");
}

TEST(Config, AnyAsciiSurvivesBeingWrittenAsToml) {
  check_property([] {
    const auto text = "<" + *rc::gen::container<std::string>(rc::gen::inRange<char>(1, 127)) + ">";
    RC_ASSERT(Sample::from("name = " + toml_string(text)).name == text);
  });
}

}  // namespace
}  // namespace fallow::test
