#include "common/node/features.hpp"

#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <set>

#include "common/base/capture.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/image/libraries.hpp"
#include "common/node/wasm_tools.hpp"

namespace fallow::node {
namespace {

namespace fs = std::filesystem;

constexpr Duration kProgramAnswersWithin = 20s;
constexpr unsigned kNewestClang = 40;
constexpr unsigned kOldestClang = 10;

struct Software {
  const char* feature;
  const char* file;
};
/// A library counts only if code can be built against it.
constexpr auto kSoftware = std::to_array<Software>({{"cc", "cc"},
                                                    {"c++", "c++"},
                                                    {"fortran", "gfortran"},
                                                    {"cmake", "cmake"},
                                                    {"make", "make"},
                                                    {"nvcc", "nvcc"},
                                                    {"hipcc", "hipcc"},
                                                    {"icpx", "icpx"},
                                                    {"mpi", "mpicc"},
                                                    {"blas", "libblas.so"},
                                                    {"openblas", "libopenblas.so"},
                                                    {"blis", "libblis.so"},
                                                    {"mkl", "libmkl_rt.so"},
                                                    {"lapack", "liblapack.so"},
                                                    {"fftw3", "libfftw3.so"},
                                                    {"opencl", "libOpenCL.so"}});

constexpr std::array kLibraryPaths{"LIBRARY_PATH", "LD_LIBRARY_PATH"};
constexpr std::array kPrefixPaths{"CMAKE_PREFIX_PATH", "MKLROOT", "CUDA_HOME"};
constexpr std::array kOtherPaths{"CPATH", "PKG_CONFIG_PATH"};

bool is_instruction_set(const std::string& flag) {
  constexpr std::array kPrefixes{"sse",     "ssse3", "avx",    "amx",    "fma", "f16c",  "bmi",
                                 "abm",     "movbe", "popcnt", "cx16",   "aes", "vaes",  "pclmul",
                                 "vpclmul", "sha",   "gfni",   "adx",    "xop", "asimd", "sve",
                                 "sme",     "bf16",  "i8mm",   "atomics"};
  return std::ranges::any_of(kPrefixes,
                             [&](const char* prefix) { return flag.starts_with(prefix); });
}

/// Not CPUID, which also has what the kernel has switched off.
void add_cpu(image::Features& features) {
  std::map<std::string, std::string> fields;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();)
    fields[std::string(trim(line.substr(0, line.find(':'))))] =
        trim(line.substr(line.find(':') + 1));
  for (const std::string& flag : split(fields["flags"] + " " + fields["Features"], ' ')) {
    if (is_instruction_set(flag)) features[flag];
    if (flag == "pni") features["sse3"];
  }
  utsname names{};
  uname(&names);
  features["arch"] = names.machine;
  std::vector<std::string> model{fields["vendor_id"], fields["cpu family"], fields["model"],
                                 fields["CPU implementer"], fields["CPU part"]};
  std::erase(model, "");
  features["kind"] = features["cpu"] = model.empty() ? names.machine : lower(join(model, "-"));
}

/// Empty if it fails.
std::string ask_program(const std::vector<std::string>& words, const Environment& environment) {
  try {
    return words.front().empty() ? "" : output_of({words, environment}, kProgramAnswersWithin);
  } catch (const Error&) {
    return "";
  }
}

std::string version_after(const std::string& text, const std::string& word) {
  const std::size_t found = text.find(word);
  if (found == std::string::npos) return "";
  const std::string rest = text.substr(found + word.size());
  return rest.substr(0, rest.find_first_not_of("0123456789."));
}

void add_gpus(image::Features& features, const Environment& environment) {
  std::set<std::string> capabilities;
  std::set<std::string> models;
  const std::string listing =
      ask_program({find_program("nvidia-smi", environment),
                   "--query-gpu=driver_version,compute_cap,name", "--format=csv,noheader"},
                  environment);
  for (const std::string& line : split(listing, '\n')) {
    const std::vector<std::string> columns = split(line, ',');
    if (columns.size() < 3) continue;
    features["cuda.driver"] = trim(columns[0]);
    capabilities.insert(join(split(trim(columns[1]), '.'), ""));
    models.insert(join(split(lower(trim(columns[2])), ' '), "-"));
  }
  if (access("/dev/kfd", R_OK | W_OK) == 0) features["amdgpu"];
  if (!models.empty() || features.contains("amdgpu"))
    features["gpu"] = join({models.begin(), models.end()}, "+");
  if (models.empty()) return;
  features["cuda.sm"] = join({capabilities.begin(), capabilities.end()}, " ");
  features["kind"] += "+" + features["gpu"];
}

class FeatureProber {
 public:
  FeatureProber(NodeCapabilities& capabilities, const Environment& environment)
      : capabilities_(capabilities), environment_(environment) {
    for (const char* name : {"PATH", "FC"}) keep(name);
    for (const char* name : {"CC", "CXX"}) {
      if (const std::string tool = keep(name).front(); !tool.empty()) find_tool(tool);
    }
    for (const char* name : kOtherPaths) show(keep(name));
    for (const char* name : kLibraryPaths)
      std::ranges::copy(show(keep(name)), std::back_inserter(library_folders_));
    for (const char* name : kPrefixPaths) {
      for (const std::string& prefix : show(keep(name)))
        library_folders_.insert(library_folders_.end(), {prefix + "/lib", prefix + "/lib64"});
    }
  }

  bool has_file(const std::string& name) {
    if (!name.starts_with("lib")) return !find_tool(name).empty();
    return std::ranges::any_of(library_folders_, [&](const std::string& folder) {
      return access((folder + "/" + name).c_str(), R_OK) == 0;
    });
  }

  /// $CLANG; or else the newest, since it reads the IR of all the others.
  void add_clang() {
    const std::string given = value_of(environment_, "CLANG");
    std::string path = find_tool(given.empty() ? "clang" : given);
    std::error_code ignored;
    // Running it takes as long as starting an executor does.
    std::string version = version_after(fs::canonical(path, ignored), "llvm-");
    if (version.empty())
      version = version_after(ask_program({path, "--version"}, environment_), "clang version ");
    for (unsigned major = kNewestClang;
         given.empty() && major >= kOldestClang && std::vector{major} > image::version_in(version);
         --major) {
      const std::string found = find_tool(fmt::format("clang-{}", major));
      if (found.empty()) continue;
      path = found;
      version = std::to_string(major);
    }
    if (version.empty()) return;
    capabilities_.features["clang"] = version;
    capabilities_.build_environment.push_back("CLANG=" + path);
  }

 private:
  std::vector<std::string> keep(const char* name) {
    const std::string value = value_of(environment_, name);
    if (!value.empty()) capabilities_.build_environment.push_back(name + ("=" + value));
    return split(value, ':');
  }

  std::vector<std::string> show(std::vector<std::string> folders) {
    std::erase_if(folders, [](const std::string& folder) { return !folder.starts_with('/'); });
    for (const std::string& folder : folders) {
      const bool is_seen = folder == "/" || (folder + "/").starts_with("/usr/") ||
                           std::ranges::count(capabilities_.build_folders, folder) > 0;
      if (!is_seen) capabilities_.build_folders.push_back(folder);
    }
    return folders;
  }

  std::string find_tool(const std::string& name) {
    std::string path = find_program(name, environment_);
    std::error_code ignored;
    if (!path.empty())
      show(
          {fs::path(path).parent_path(), fs::canonical(path, ignored).parent_path().parent_path()});
    return path;
  }

  NodeCapabilities& capabilities_;
  const Environment& environment_;
  std::vector<std::string> library_folders_ = image::usual_library_folders();
};

}  // namespace

bool has_user_namespaces() {
  for (const char* path :
       {"/proc/sys/user/max_user_namespaces", "/proc/sys/kernel/unprivileged_userns_clone"}) {
    if (int value = 1; std::ifstream(path) >> value && value == 0) return false;
  }
  return true;
}

image::Features software_among(const std::function<bool(const std::string& name)>& has_file) {
  image::Features features;
  for (const auto& [feature, file] : kSoftware) {
    if (has_file(file)) features[feature];
  }
  return features;
}

bool is_software(const std::string& need) {
  return std::ranges::any_of(kSoftware,
                             [&](const Software& software) { return need == software.feature; });
}

NodeCapabilities NodeCapabilities::discover(const Environment& environment, bool with_gpus) {
  NodeCapabilities capabilities;
  FeatureProber surveyor(capabilities, environment);
  capabilities.features =
      software_among([&](const std::string& name) { return surveyor.has_file(name); });
  surveyor.add_clang();
  const WasmTools wasm = WasmTools::find(environment);
  if (!wasm.simde.empty()) capabilities.features["simde"];
  if (!wasm.wasm2c.empty()) {
    capabilities.features["wasm2c"];
    capabilities.build_environment.push_back("WASM2C=" + wasm.wasm2c);
  }
  capabilities.features["glibc"] = gnu_get_libc_version();
  add_cpu(capabilities.features);
  if (with_gpus) add_gpus(capabilities.features, environment);
  if (capabilities.features.contains("nvcc") && capabilities.features.contains("cuda.driver"))
    capabilities.features["nvcc"] = version_after(
        ask_program({find_program("nvcc", environment), "--version"}, environment), "release ");

  for (const auto& [sandbox, program] : {std::pair("bubblewrap", "bwrap"),
                                         {"oci", "crun"},
                                         {"oci", "runc"},
                                         {"apptainer", "apptainer"}}) {
    const std::string path = find_program(program, environment);
    if (!path.empty() && has_user_namespaces()) capabilities.sandboxes.emplace(sandbox, path);
  }
  if (capabilities.sandboxes.contains("bubblewrap")) capabilities.features["bwrap"];
  return capabilities;
}

}  // namespace fallow::node
