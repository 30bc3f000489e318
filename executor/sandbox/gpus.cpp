#include "executor/sandbox/gpus.hpp"

#include <fcntl.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <vector>

#include "common/base/fail.hpp"
#include "common/base/fd.hpp"

namespace fallow::executor {
namespace {

bpf_insn instruction(int code, unsigned target, unsigned source, std::size_t offset,
                     unsigned value) {
  bpf_insn made{};
  made.code = static_cast<std::uint8_t>(code);
  made.dst_reg = target & 0xfU;
  made.src_reg = source & 0xfU;
  made.off = static_cast<std::int16_t>(offset);
  made.imm = static_cast<std::int32_t>(value);
  return made;
}

/// Returns 0 for a character device with one of the majors, and 1 for any other.
std::vector<bpf_insn> denial_of(const std::set<unsigned>& majors) {
  constexpr int kLoad = BPF_LDX | BPF_MEM | BPF_W;
  constexpr int kSet = BPF_ALU64 | BPF_MOV;
  std::vector program{
      instruction(kSet, BPF_REG_0, 0, 0, 0),
      instruction(kLoad, BPF_REG_2, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, access_type), 0),
      instruction(BPF_ALU64 | BPF_AND, BPF_REG_2, 0, 0, 0xffff),
      instruction(kLoad, BPF_REG_3, BPF_REG_1, offsetof(bpf_cgroup_dev_ctx, major), 0),
      instruction(BPF_JMP | BPF_JNE, BPF_REG_2, 0, majors.size(), BPF_DEVCG_DEV_CHAR)};
  // Each jumps over the later ones, and over the 1.
  std::size_t left = majors.size();
  for (const unsigned major : majors)
    program.push_back(instruction(BPF_JMP | BPF_JEQ, BPF_REG_3, 0, left--, major));
  program.push_back(instruction(kSet, BPF_REG_0, 0, 0, 1));
  program.push_back(instruction(BPF_JMP | BPF_EXIT, 0, 0, 0, 0));
  return program;
}

int bpf(bpf_cmd command, bpf_attr& attributes) {
  return static_cast<int>(syscall(SYS_bpf, command, &attributes, sizeof attributes));
}

}  // namespace

std::set<unsigned> gpu_majors() {
  // NVIDIA's, DRM's and the accelerators' are fixed, so they hold for a driver that is loaded
  // later.
  std::set<unsigned> majors{195, 226, 261};
  std::ifstream devices("/proc/devices");
  for (std::string line; std::getline(devices, line) && line != "Block devices:";) {
    unsigned major = 0;
    std::string name;
    std::istringstream(line) >> major >> name;
    if (name.starts_with("nvidia") || name == "kfd") majors.insert(major);
  }
  return majors;
}

void deny_devices_by_bpf(const std::filesystem::path& cgroup, const std::set<unsigned>& majors) {
  const auto program = denial_of(majors);
  bpf_attr attributes;
  std::memset(&attributes, 0, sizeof attributes);  // All of the union, which the kernel checks.
  attributes.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  attributes.insn_cnt = static_cast<std::uint32_t>(program.size());
  attributes.insns = reinterpret_cast<std::uintptr_t>(program.data());
  attributes.license = reinterpret_cast<std::uintptr_t>("");
  const Fd loaded(check_system(bpf(BPF_PROG_LOAD, attributes), "load a device filter"));

  const Fd folder(
      check_system(open(cgroup.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC), "open a cgroup"));
  std::memset(&attributes, 0, sizeof attributes);
  attributes.target_fd = static_cast<std::uint32_t>(folder.get());
  attributes.attach_bpf_fd = static_cast<std::uint32_t>(loaded.get());
  attributes.attach_type = BPF_CGROUP_DEVICE;
  attributes.attach_flags = BPF_F_ALLOW_MULTI;  // Beside systemd's or Slurm's, not in their place.
  check_system(bpf(BPF_PROG_ATTACH, attributes), "attach a device filter");
}

}  // namespace fallow::executor
