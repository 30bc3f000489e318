#include "client/tools/image/discovery.hpp"

#include "client/tools/image/sources.hpp"
#include "common/base/text.hpp"
#include "tests/support/support.hpp"

namespace fallow::test {
namespace {

/// Each option as "point=option FLAGS".
std::vector<std::string> discover(const std::string& cmake, const std::string& cache = "") {
  const Folder folder;
  pack::Switches switches;
  switches.add_declared(std::filesystem::path(folder.write("CMakeLists.txt", cmake)).parent_path());
  switches.add_cached(cache);
  std::vector<std::string> found;
  for (const image::Point& point : pack::points_among(switches)) {
    for (const image::Option& option : point.options) {
      found.push_back(point.name + "=" + option.name);
      for (const std::string& word : option.arguments)
        found.back() += word.starts_with("cmake:") ? " " + word.substr(8) : "";
    }
  }
  return found;
}

TEST(Discovery, AProjectsOwnMacrosAndListsAreRead) {
  EXPECT_THAT(discover(R"(my_option_multichoice(MY_SIMD "SIMD level" AUTO
                              AUTO None SSE4.1 AVX_256 AVX2_128 AVX2_256 AVX_512)
                          set(ALL KISS FFTW3)
                          SET_PROPERTY(CACHE FFT PROPERTY STRINGS ${ALL}))"),
              ElementsAre("simd=avx_512 MY_SIMD=AVX_512", "simd=avx2_256 MY_SIMD=AVX2_256",
                          "simd=avx2_128 MY_SIMD=AVX2_128", "simd=avx_256 MY_SIMD=AVX_256",
                          "simd=sse4.1 MY_SIMD=SSE4.1", "simd=none MY_SIMD=None",
                          "fft=fftw3 FFT=FFTW3", "fft=builtin FFT=KISS"));
  EXPECT_THAT(
      discover(R"(set(MY_BLAS AUTO CACHE STRING "Which [OpenBLAS, MKL]"))"),
      ElementsAre("blas=openblas MY_BLAS=OpenBLAS", "blas=mkl MY_BLAS=MKL", "blas=default"));
}

TEST(Discovery, WhatOnlyMentionsAThingIsNoPoint) {
  const char* cmake = R"cmake(
      option(MY_AVX512_VNNI "a b") option(MY_THREAD_MPI "a b") option(MY_CUDA_STREAMS "a b") option(CUDA_MPS_SUPPORT "a b")
      option(BUILD_VECTOR_HIP "a b") option(FFT_MKL_THREADS "a b") option(EXAMPLES_ENABLE_CUDA "a b")
      set(MY_HAVE_MPI ON CACHE BOOL "" FORCE) target_compile_options(mpi PRIVATE "a b")
      # option(USE_CUDA "a b")
      #[[ option(USE_HIP "a b") ]] message("option(USE_MPI)"))cmake";
  EXPECT_THAT(discover(cmake, "MY_HAVE_MPI:BOOL=ON\nMPI_CXX_SKIP_MPICXX:BOOL=OFF\n"), IsEmpty());
}

TEST(Discovery, ABackEndComesWithTheSwitchThatItDependsOn) {
  EXPECT_THAT(
      discover("set_property(CACHE GPU_API PROPERTY STRINGS opencl cuda) option(NO_OPENMP x)",
               "PKG_GPU:BOOL=OFF\n"),
      ElementsAre("gpu=cuda GPU_API=cuda PKG_GPU=ON", "gpu=opencl GPU_API=opencl PKG_GPU=ON",
                  "gpu=off PKG_GPU=OFF", "openmp=on NO_OPENMP=OFF", "openmp=off NO_OPENMP=ON"));
}

TEST(Discovery, FunctionsAreFoundInCodeAndNotInCommentsTextsOrMacros) {
  const auto facts = pack::SourceFacts::of(
      "#define MAKE(x) \\\r\n FALLOW_FUNCTION(x)\r\nchar c = '\"'; FALLOW_FUNCTION (\n one ) {}\n"
      "/* FALLOW_FUNCTION(a) */ const char* s = \"\\\" FALLOW_FUNCTION(b)\"; // "
      "FALLOW_FUNCTION(c)\nFALLOW_FUNCTION(two){}");
  EXPECT_THAT(facts.functions, ElementsAre("one", "two"));
}

}  // namespace
}  // namespace fallow::test
