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

TEST(Config, AMistakeIsNamedWithItsLineAndItsRemedy) {
  EXPECT_FAILS(Sample::from("\ncorse = 2"), bad_config, "a.toml:2: corse", "Did you mean 'cores'");
  EXPECT_FAILS(Sample::from("limit = '5s'"), bad_config, "Did you mean 'leases.limit'");
  EXPECT_FAILS(Sample::from("cores = 65"), bad_config, "a.toml:1: cores", "from 1 to 64");
  EXPECT_FAILS(Sample::from("memory = 4G"), bad_config, "a.toml:1", "need plain quotes");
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
