#include "common/image/choice.hpp"

#include "common/image/cuda.hpp"
#include "tests/support/property.hpp"

namespace fallow::test {
namespace {

using namespace image;

TEST(Needs, EachFormIsMetOrExplained) {
  const Features node{{"avx2", ""}, {"clang", "19.1"}, {"arch", "x86_64"}};
  EXPECT_EQ(why_unmet({"avx2", "clang>=19", "clang>=9.2", "arch=X86_64"}, node), "");
  EXPECT_EQ(why_unmet({"clang>=19.10", "sve", "sve"}, node),
            "its clang is 19.1, and 19.10 or later is needed; it lacks sve");
  EXPECT_THAT(why_unmet({"x86-64-v4"}, node),
              AllOf(HasSubstr("sse4_2, avx, bmi1"), HasSubstr("avx512vl")));
  EXPECT_EQ(check_need(" Clang >= 19 "), "clang>=19");
  for (const char* wrong :
       {"", "a b", "=1", "clang>=", "clang>=new", "clang>19", "cuda sm_80", "cuda 12 sm80"})
    EXPECT_FAILS(check_need(wrong), invalid_argument) << wrong;
}

TEST(Cuda, TheDriverTheRuntimeTheGpuAndThePtxAllCount) {
  const auto why = [](const char* need, const char* driver, const char* gpus,
                      const char* nvcc = "") {
    return why_unmet({need}, {{"cuda.driver", driver}, {"cuda.sm", gpus}, {"nvcc", nvcc}});
  };
  EXPECT_EQ(why_unmet({"cuda 12.4 sm_80"}, {}), "it lends no NVIDIA GPU");
  EXPECT_EQ(why("cuda 12.8 sm_80", "525.60.13", "80 86"), "");
  EXPECT_THAT(why("cuda 13.0 sm_80", "575.1", "80"), HasSubstr("takes driver 580"));
  EXPECT_THAT(why("cuda 10.2 sm_70", "418.1", "70"), HasSubstr("takes driver 440"));
  for (const char* gpus : {"80", "90", "86 90"})
    EXPECT_THAT(why("cuda 12.4 sm_86", "550", gpus), HasSubstr("neither machine code nor PTX"));
  EXPECT_EQ(why("cuda 12.4 sm_80 compute_80", "550.54", "90"), "");
  EXPECT_THAT(why("cuda 12.4 sm_80 compute_80", "545.1", "90"), HasSubstr("takes driver 550"));
  EXPECT_EQ(why("cuda 12.4 compute_80 ptx_8.0", "525.1", "90"), "");
  EXPECT_NE(why("cuda 12.8 sm_90a compute_90a", "570", "100"), "");
  EXPECT_EQ(why("cuda 12.9 compute_100f", "575", "103"), "");
  EXPECT_NE(why("cuda 12.9 compute_100f", "575", "120"), "");
  EXPECT_THAT(why("cuda", "580", "70", "13.0"), HasSubstr("has dropped its GPU"));
  EXPECT_EQ(why("cuda", "580", "70", "12.9"), "");
}

TEST(Cuda, ALibrarysTargetsAreReadFromItsFatbins) {
  const std::vector<std::uint32_t> words{
      0xba55ed50, 0x00100001, 128, 0, 0x01010002, 64, 0, 0,          0,  0, 0x00010008, 90, 0,
      0,          0x00100011, 0,   0, 0,          0,  0, 0x01010001, 64, 0, 0,          0,  0,
      0x00090000, 90,         0,   0, 0x00008011, 0,  0, 0,          0,  0};
  const std::string_view section(reinterpret_cast<const char*>(words.data()),
                                 words.size() * sizeof words[0]);
  EXPECT_EQ(CudaCode::in_fatbins(section).as_need(), "cuda 13.0 sm_90a compute_90 ptx_9.0");
}

TEST(Choice, ANodeGetsTheFirstThatItCanRunOrWhatIsPreferredAndNeverWhatItCannot) {
  check_property([] {
    const auto some_needs =
        rc::gen::container<Needs>(rc::gen::element<std::string>("a", "b", "c", "d"));
    Features node;
    for (const std::string& name : *rc::gen::resize(6, some_needs)) node[name];
    Point point{"p"};
    for (const char* name : {"1", "2", "3"})
      point.options.push_back({name, *rc::gen::resize(3, some_needs)});
    const std::string preferred = *rc::gen::element<std::string>("none", "2", "3");

    std::vector<std::string> possible;
    for (const Option& option : point.options) {
      if (std::ranges::all_of(option.needs,
                              [&](const std::string& need) { return node.contains(need); }))
        possible.push_back(option.name);
    }
    RC_ASSERT(why_unfit({point}, node).empty() == !possible.empty());
    if (possible.empty()) return;
    RC_ASSERT(choose({point}, node, {{"p", preferred}}).at("p") ==
              (std::ranges::count(possible, preferred) > 0 ? preferred : possible.front()));
  });
}

TEST(Choice, APinMayLeaveOutThePointWhereThatIsClear) {
  const Points points{
      {"simd", {{"avx2"}, {"none"}}}, {"mpi", {{"off"}}}, {"gpu", {{"cuda"}, {"off"}}}};
  EXPECT_EQ(to_text(parse_variant("AVX2, gpu = off", points)), "gpu=off,simd=avx2");
  EXPECT_FAILS(parse_variant("off", points), invalid_argument, "more than one", "mpi=off");
  EXPECT_FAILS(parse_variant("simd=cuda", points), invalid_argument, "no variant");
}

}  // namespace
}  // namespace fallow::test
