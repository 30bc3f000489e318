// The rules are those of NVIDIA's "CUDA Compatibility", and of the PTX manual's release history.
#include "common/image/cuda.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "common/base/fail.hpp"
#include "common/base/text.hpp"

namespace fallow::image {
namespace {

using Version = std::vector<unsigned>;

struct Release {
  std::array<unsigned, 2> cuda;
  unsigned driver;  ///< The first branch that has all of it.
  std::array<unsigned, 2> ptx;
};

constexpr std::array<Release, 24> kReleases{
    {{{10, 0}, 410, {6, 3}}, {{10, 1}, 418, {6, 4}}, {{10, 2}, 440, {6, 5}},
     {{11, 0}, 450, {7, 0}}, {{11, 1}, 455, {7, 1}}, {{11, 2}, 460, {7, 2}},
     {{11, 3}, 465, {7, 3}}, {{11, 4}, 470, {7, 4}}, {{11, 5}, 495, {7, 5}},
     {{11, 6}, 510, {7, 6}}, {{11, 7}, 515, {7, 7}}, {{11, 8}, 520, {7, 8}},
     {{12, 0}, 525, {8, 0}}, {{12, 1}, 530, {8, 1}}, {{12, 2}, 535, {8, 2}},
     {{12, 3}, 545, {8, 3}}, {{12, 4}, 550, {8, 4}}, {{12, 5}, 555, {8, 5}},
     {{12, 6}, 560, {8, 5}}, {{12, 7}, 565, {8, 6}}, {{12, 8}, 570, {8, 7}},
     {{12, 9}, 575, {8, 8}}, {{13, 0}, 580, {9, 0}}, {{13, 1}, 590, {9, 1}}}};

/// The first release that is at least `version`. A later one than we know needs a later driver.
Release release_with(std::array<unsigned, 2> Release::* what, Version version) {
  version.resize(2);
  const std::array wanted{version[0], version[1]};
  const auto* found = std::ranges::find_if(
      kReleases, [&](const Release& release) { return release.*what >= wanted; });
  return found != kReleases.end() ? *found : Release{wanted, kReleases.back().driver + 1, {}};
}

std::string dotted(const Version& version) {
  return fmt::format("{}.{}", version.at(0), version.size() > 1 ? version[1] : 0);
}

unsigned number_of(const std::string& target) {
  return to_number<unsigned>(target.substr(0, target.find_first_of("af"))).value_or(0);
}

/// Machine code runs within its generation, and PTX from its own on. "a" is for one model alone,
/// and "f" for its generation.
bool runs_on(const std::string& target, bool is_ptx, unsigned gpu) {
  const unsigned number = number_of(target);
  if (target.ends_with('a')) return number == gpu;
  return number <= gpu && (number / 10 == gpu / 10 || (is_ptx && !target.ends_with('f')));
}

std::string why_not_on_gpu(const CudaCode& code, unsigned gpu, unsigned driver) {
  const auto any_runs = [&](const std::set<std::string>& targets, bool is_ptx) {
    return std::ranges::any_of(
        targets, [&](const std::string& target) { return runs_on(target, is_ptx, gpu); });
  };
  if (any_runs(code.machine_code, false)) return "";
  if (!any_runs(code.ptx, true))
    return fmt::format(
        "its GPU is sm_{0}, for which there is neither machine code nor PTX in {1}. Build for "
        "sm_{0}",
        gpu, quote(code.as_need()));
  const unsigned needed = code.ptx_version.empty()
                              ? release_with(&Release::cuda, code.runtime).driver
                              : release_with(&Release::ptx, code.ptx_version).driver;
  if (driver >= needed) return "";
  return fmt::format(
      "its GPU is sm_{0} and would need the PTX, which takes driver {1} or later, and its driver "
      "is {2}. Build for sm_{0}",
      gpu, needed, driver);
}

template <class Number>
Number number_at(std::string_view bytes, std::size_t offset) {
  Number number = 0;
  if (offset + sizeof number <= bytes.size())
    std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

void add_fatbin_entries(CudaCode& code, std::string_view entries) {
  constexpr std::uint64_t kForOneModel = 1U << 20;
  constexpr std::uint64_t kForOneGeneration = 1U << 21;
  while (const auto header = number_at<std::uint32_t>(entries, 4)) {
    const bool is_ptx = number_at<std::uint16_t>(entries, 0) == 1;
    const auto flags = number_at<std::uint64_t>(entries, 40);
    std::string target = std::to_string(number_at<std::uint32_t>(entries, 28));
    if ((flags & kForOneModel) != 0) target += 'a';
    if ((flags & kForOneGeneration) != 0) target += 'f';
    (is_ptx ? code.ptx : code.machine_code).insert(target);
    if (is_ptx)
      code.ptx_version = std::max(code.ptx_version, Version{number_at<std::uint16_t>(entries, 26),
                                                            number_at<std::uint16_t>(entries, 24)});
    entries.remove_prefix(std::min<std::uint64_t>(
        entries.size(),
        header + std::min<std::uint64_t>(entries.size(), number_at<std::uint64_t>(entries, 8))));
  }
}

}  // namespace

bool is_cuda_need(std::string_view need) { return lower(split(trim(need), ' ').front()) == "cuda"; }

CudaCode CudaCode::parse(const std::string& need) {
  CudaCode code;
  for (const std::string& word : split(join(split(lower(need), ','), " "), ' ')) {
    const std::string rest = word.substr(word.find('_') + 1);
    if (word.empty() || word == "cuda") continue;
    if (word.starts_with("sm_") && number_of(rest) > 0) {
      code.machine_code.insert(rest);
    } else if (word.starts_with("compute_") && number_of(rest) > 0) {
      code.ptx.insert(rest);
    } else if (!version_in(rest).empty() && (word == rest || word.starts_with("ptx_"))) {
      (word == rest ? code.runtime : code.ptx_version) = version_in(rest);
    } else {
      fail(ErrorCode::invalid_argument,
           "{} has no place in a need such as cuda 12.4 sm_80 compute_90 ptx_8.4", quote(word));
    }
  }
  if (code.runtime.empty() && !(code.machine_code.empty() && code.ptx.empty()))
    fail(ErrorCode::invalid_argument, "{} lacks the runtime's version, as in cuda 12.4 sm_80",
         quote(need));
  return code;
}

CudaCode CudaCode::in_fatbins(std::string_view section) {
  constexpr std::string_view kMagic = "\x50\xed\x55\xba";
  CudaCode code;
  for (std::size_t at = 0; (at = section.find(kMagic)) != std::string_view::npos;) {
    const auto size = number_at<std::uint64_t>(section, at + 8);
    section.remove_prefix(std::min(section.size(), at + 16));
    add_fatbin_entries(code, section.substr(0, size));
    section.remove_prefix(std::min<std::uint64_t>(section.size(), size));
  }
  if (code.ptx_version.empty()) return code;
  const Release release = release_with(&Release::ptx, code.ptx_version);
  if (release.driver <= kReleases.back().driver) code.runtime = {release.cuda[0], release.cuda[1]};
  return code;
}

std::string CudaCode::as_need() const {
  std::string need = runtime.empty() ? "cuda" : "cuda " + dotted(runtime);
  for (const std::string& target : machine_code) need += " sm_" + target;
  for (const std::string& target : ptx) need += " compute_" + target;
  return ptx_version.empty() ? need : need + " ptx_" + dotted(ptx_version);
}

std::string CudaCode::why_not_on(const Features& features) const {
  const auto feature = [&](const char* name) {
    return features.contains(name) ? features.at(name) : "";
  };
  if (version_in(feature("cuda.driver")).empty()) return "it lends no NVIDIA GPU";
  const unsigned driver = version_in(feature("cuda.driver")).front();
  const Version release = runtime.empty() ? version_in(feature("nvcc")) : runtime;
  if (release.empty()) return "";
  // From 11 on, any driver of a major release runs all of its runtimes.
  const unsigned needed =
      release_with(&Release::cuda, release[0] >= 11 ? Version{release[0]} : release).driver;
  if (driver < needed)
    return fmt::format("CUDA {} takes driver {} or later, and its driver is {}", dotted(release),
                       needed, driver);
  const unsigned oldest_gpu = release[0] >= 13 ? 75 : 50;
  for (const std::string& name : split(feature("cuda.sm"), ' ')) {
    const unsigned gpu = number_of(name);
    if (release[0] >= 12 && gpu < oldest_gpu)
      return fmt::format("CUDA {} has dropped its GPU, sm_{}", dotted(release), gpu);
    if (machine_code.empty() && ptx.empty()) continue;
    if (std::string why = why_not_on_gpu(*this, gpu, driver); !why.empty()) return why;
  }
  return "";
}

}  // namespace fallow::image
