#include "common/image/libraries.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include "common/base/capture.hpp"
#include "common/base/text.hpp"

namespace fallow::image {

bool is_of_verbs(std::string_view soname) {
  return soname.starts_with("libibverbs.") || soname.starts_with("librdmacm.") ||
         soname.starts_with("libnl-");
}

std::vector<std::string> members_of(Family family) {
  switch (family) {
    case Family::glibc:
      return {"libc.so.6",  "libm.so.6",      "libmvec.so.1", "libpthread.so.0", "libdl.so.2",
              "librt.so.1", "libresolv.so.2", "libutil.so.1", "libanl.so.1"};
    case Family::cxx: return {"libstdc++.so.6", "libgcc_s.so.1"};
    case Family::gpu_driver:
      return {"libcuda.so.1", "libnvidia-ml.so.1", "libnvidia-ptxjitcompiler.so.1",
              "libnvidia-nvvm.so.4"};
    default: return {};
  }
}

Family family_of(std::string_view soname) {
  if (soname.starts_with("ld-linux") || soname.starts_with("ld64.so")) return Family::glibc;
  for (const Family family : {Family::glibc, Family::cxx, Family::gpu_driver}) {
    if (std::ranges::count(members_of(family), soname) > 0) return family;
  }
  return Family::other;
}

std::map<std::string, std::string> parse_ldd(std::string_view text) {
  std::map<std::string, std::string> paths;
  for (const std::string& line : split(text, '\n')) {
    const std::string entry(trim(line.substr(0, line.rfind(" (0x"))));
    const std::size_t arrow = entry.find(" => ");
    const std::string name = entry.substr(0, arrow);
    const std::string path = arrow == std::string::npos ? entry : entry.substr(arrow + 4);
    if (path.find('/') != std::string::npos) paths[name.substr(name.rfind('/') + 1)] = path;
    if (path == "not found") paths[name] = "";
  }
  return paths;
}

std::map<std::string, std::string> libraries_of(const std::string& program,
                                                const std::vector<std::string>& more) {
  Command trace{{program}};
  set_variable(trace.environment, "LD_TRACE_LOADED_OBJECTS=1");
  set_variable(trace.environment, "LD_PRELOAD=" + join(more, ":"));
  return parse_ldd(output_of(trace, 1min));
}

std::vector<std::string> usual_library_folders() {
  utsname names{};
  uname(&names);
  const std::string multiarch = std::string("/") + names.machine + "-linux-gnu";
  return {
      "/usr/local/lib64", "/usr/local/lib", "/lib" + multiarch, "/usr/lib" + multiarch, "/lib64",
      "/usr/lib64",       "/lib",           "/usr/lib"};
}

}  // namespace fallow::image
