#include "common/base/units.hpp"

#include "common/base/datetime.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

TEST(Units, SizesAreReadAsPeopleWriteThem) {
  for (const char* text : {"4G", "4g", "4GB", "4 GiB", " 4096M ", "4.0gib", "4294967296B"}) {
    EXPECT_EQ(parse_bytes(text), 4 * kGiB) << text;
  }
  EXPECT_EQ(parse_bytes("1.5K"), 1536U);
  EXPECT_EQ(parse_bytes("0"), 0U);
}

TEST(Units, ASizeThatCouldMeanTwoThingsIsRefused) {
  for (const char* text :
       {"", "4096", "-1G", "G", "1,5G", "4 Gbit", "1e3M", "1G 1M", "9999P", "nan"}) {
    EXPECT_FAILS(parse_bytes(text), invalid_argument, "is not a size", "512M");
  }
}

TEST(Units, DurationsAreReadInOurFormAndSlurms) {
  EXPECT_EQ(parse_duration("200us"), 200us);
  EXPECT_EQ(parse_duration("1.5 s"), 1500ms);
  EXPECT_EQ(parse_duration("1h 30m"), 90min);
  EXPECT_EQ(parse_duration("2 Hours"), 2h);
  EXPECT_EQ(parse_duration("10:30"), 630s);
  EXPECT_EQ(parse_duration("12:00:00"), 12h);
  EXPECT_EQ(parse_duration("1-12"), 36h);
  EXPECT_EQ(parse_duration("1-00:00:01"), 24h + 1s);
  for (const char* text : {"", "30", "-5s", "1:2:3:4", "soon", "5 parsecs", "99999999d"}) {
    EXPECT_FAILS(parse_duration(text), invalid_argument, "is not a duration");
  }
}

TEST(Calendar, MomentsAreLocalDatesOrTimesAgo) {
  setenv("TZ", "UTC-2", 1);
  tzset();
  constexpr std::int64_t kNoon = 1'769'860'800;  // 2026-01-31 12:00 UTC.
  EXPECT_EQ(format_utc(kNoon * 1000 + 5), "2026-01-31T12:00:00.005Z");
  EXPECT_EQ(parse_moment("2026-01-31 14:00", 0), kNoon);
  EXPECT_EQ(parse_moment("2026-01-31T14:00:01", 0), kNoon + 1);
  EXPECT_EQ(parse_moment("2026-1-31", 0), kNoon - 14 * 3600);
  EXPECT_EQ(parse_moment("Today", kNoon), kNoon - 14 * 3600);
  EXPECT_EQ(parse_moment("7d", kNoon), kNoon - 7 * 86400);
  for (const char* text : {"01/02/2026", "2026-02-31", "2026-01", "12:00", "26-01-31", "7"}) {
    EXPECT_FAILS(parse_moment(text, kNoon), invalid_argument, "is not a time");
  }
}

TEST(Units, NumbersAreWholeAndInRange) {
  EXPECT_EQ(parse_number("08", 1, 10), 8);
  for (const char* text : {"0", "11", "2.5", "", "3x", "99999999999"}) {
    EXPECT_FAILS(parse_number(text, 1, 10), invalid_argument, "from 1 to 10");
  }
}

TEST(Units, FiguresArePrintedShort) {
  EXPECT_EQ(format_bytes(1), "1 byte");
  EXPECT_EQ(format_bytes(64 * kKiB), "64 KiB");
  EXPECT_EQ(format_bytes(1536 * kMiB), "1.5 GiB");
  EXPECT_EQ(format_duration(1500us), "1.5 ms");
  EXPECT_EQ(format_duration(60s), "60 s");
  EXPECT_EQ(format_duration(24h), "24 h");
}

}  // namespace
}  // namespace fallow::test
