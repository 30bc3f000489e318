#include <fstream>
#include <regex>

#include "manager/slurm/access.hpp"
#include "manager/slurm/lists.hpp"
#include "manager/slurm/parse.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using namespace manager::slurm;

/// What data/record-slurm had each release print.
class EverySlurm : public testing::TestWithParam<const char*> {
 protected:
  static std::string recorded(const std::string& name) {
    std::ostringstream text;
    text << std::ifstream(
                fmt::format("{}/unit/manager/data/slurm-{}/{}", FALLOW_TESTS, GetParam(), name))
                .rdbuf();
    return text.str();
  }

  Snapshot snapshot{parse_setup(recorded("config")), parse_nodes(recorded("nodes")),
                    parse_partitions(recorded("partitions")),
                    parse_reservations(recorded("reservations")),
                    parse_jobs(recorded("jobs"), "seal@")};
};

INSTANTIATE_TEST_SUITE_P(Slurm, EverySlurm, testing::Values("22.05", "24.11", "26.05"));

TEST_P(EverySlurm, TheSameClusterReadsTheSame) {
  EXPECT_EQ(why_unfit(snapshot, {}), "");
  const std::int64_t now = snapshot.jobs.at(0).start;
  const auto nodes = cluster_state(snapshot, {}, now, now);
  const NodeFacts& shared = nodes.at("n1");
  EXPECT_EQ(shared.view.closed, "");
  EXPECT_EQ(shared.view.cores, 4U);
  EXPECT_EQ(shared.view.memory, 3 * kGiB);
  EXPECT_THAT(shared.partitions, ElementsAre("lab", "main"));
  ASSERT_EQ(shared.view.jobs.size(), 2U);
  EXPECT_THAT(shared.view.jobs[0].cores, ElementsAre(0));
  EXPECT_EQ(shared.view.jobs[0].closes, "");
  EXPECT_EQ(shared.view.jobs[1].cores.size(), 2U);
  EXPECT_EQ(shared.view.jobs[1].memory, 200 * kMiB);
  EXPECT_NEAR(static_cast<double>(shared.planned - now), 600, 60);

  EXPECT_THAT(nodes.at("n2").view.jobs.at(0).closes, HasSubstr("exclusively"));
  EXPECT_THAT(nodes.at("n3").view.jobs.at(0).closes, HasSubstr("opted out"));
  EXPECT_EQ(
      cluster_state(snapshot, {.opt_out = "no-fall"}, now, now).at("n3").view.jobs.at(0).closes,
      "");
  EXPECT_THAT(nodes.at("n4").view.closed, HasSubstr("DRAIN"));
  const std::int64_t reserved = nodes.at("n3").planned;
  EXPECT_EQ(cluster_state(snapshot, {}, reserved - 9, reserved - 1).at("n3").view.closed, "");
  EXPECT_THAT(cluster_state(snapshot, {}, reserved - 9, reserved).at("n3").view.closed,
              HasSubstr("later"));
}

TEST_P(EverySlurm, APartitionsAccountsCoverTheirHeirsWhereSlurmsDo) {
  const Accounting accounting = parse_accounting(recorded("associations"), recorded("users"));
  const auto permit = [&](const char* account) {
    return permit_for({0, "root"}, account, "", snapshot, accounting, {});
  };
  EXPECT_EQ(permit("").account, "root");
  EXPECT_THAT(permit("").partitions, ElementsAre("main"));
  EXPECT_EQ(permit("heir").partitions.contains("lab"), std::string(GetParam()) != "22.05");
  EXPECT_FAILS(permit("rich"), forbidden, "heir, root");
}

TEST_P(EverySlurm, APartitionsAccountsCountOnlyWhereSlurmEnforcesThem) {
  const Accounting accounting = parse_accounting(recorded("associations"), recorded("users"));
  snapshot.setup = parse_setup("AccountingStorageEnforce = none\n" + recorded("config"));
  const auto partitions = permit_for({0, "root"}, "", "", snapshot, accounting, {}).partitions;
  EXPECT_EQ(partitions.contains("lab"), std::string(GetParam()) != "22.05");
}

TEST_P(EverySlurm, EveryKindOfExclusiveJobClosesItsNodes) {
  const auto closes = [&](const std::string& pattern, const std::string& words) {
    snapshot.jobs =
        parse_jobs(std::regex_replace(recorded("jobs"), std::regex(pattern), words), "seal@");
    return share_of(snapshot.jobs.at(0), "n1", snapshot, {}).closes;
  };
  for (const std::string kind : {"USER", "MCS", "TOPO"})
    EXPECT_THAT(closes("OverSubscribe=\\w+", "OverSubscribe=" + kind), HasSubstr("exclusively"));
  EXPECT_THAT(closes("CoreSpec=\\*", "CoreSpec=1"), HasSubstr("exclusively"));
  EXPECT_EQ(closes("CoreSpec=\\*", "$&"), "");
}

TEST_P(EverySlurm, FlagsThatLetAStepOvertakeItsPrologAreTrustedOnlyWhereItWaits) {
  const auto may_skip = [](const std::string& flags) {
    return parse_setup("PrologFlags = " + flags + "\n" + recorded("config")).may_skip_prologs;
  };
  for (const char* flags : {"(null)", "Serial", "Alloc,DeferBatch", "Alloc,Contain,DeferBatch"})
    EXPECT_FALSE(may_skip(flags)) << flags;
  for (const char* flags : {"Alloc", "Alloc,Contain", "Alloc,NoHold", "Alloc,DeferBatch,NoHold"})
    EXPECT_EQ(may_skip(flags), GetParam() == std::string("22.05")) << flags;
}

TEST_P(EverySlurm, JobsThatCannotBeSeenAreNeverTakenForIdleCores) {
  EXPECT_FAILS(parse_jobs(recorded("jobs"), "other@"), protocol, "SLURM_TIME_FORMAT");
  EXPECT_TRUE(parse_jobs("No jobs in the system\n", "seal@").empty());
  snapshot.jobs.at(0).parts.clear();
  EXPECT_THAT(share_of(snapshot.jobs[0], "n1", snapshot, {}).closes, HasSubstr("does not say"));
  snapshot.nodes.at("n1").state = "IDLE+OF_THE_FUTURE";
  EXPECT_THAT(cluster_state(snapshot, {}, 0, 0).at("n1").view.closed, HasSubstr("OF_THE_FUTURE"));
}

TEST(SlurmLists, HostsAreExpandedAsSlurmWritesThem) {
  EXPECT_THAT(
      parse_hosts("n[08-10,7],login,r[1-2]-g[0-1]x"),
      ElementsAre("n08", "n09", "n10", "n7", "login", "r1-g0x", "r1-g1x", "r2-g0x", "r2-g1x"));
  EXPECT_TRUE(parse_hosts("(null)").empty());
  for (const char* wrong : {"n[1-", "n[2-1]", "n[a]", "n[]", "n[0-4000000000]"})
    EXPECT_FAILS(parse_hosts(wrong), protocol, "no list");
  EXPECT_THAT(parse_ids("0-2,8"), ElementsAre(0, 1, 2, 8));
}

TEST(SlurmUsers, GroupsMayHaveSpacesInTheirNames) {
  const Identity ann =
      parse_identity(7, "uid=7(ann) gid=1(users) groups=1(users),9,2(domain users)\n");
  EXPECT_EQ(ann.name, "ann");
  EXPECT_THAT(ann.groups, ElementsAre("domain users", "users"));
}

}  // namespace
}  // namespace fallow::test
