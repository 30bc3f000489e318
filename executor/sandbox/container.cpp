#include "executor/sandbox/container.hpp"

#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "common/base/fail.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"

namespace fallow::executor {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPidFile = "pid";

/// Nothing can be made in a read-only mount. So a folder that lacks the point for a later mount is
/// not mounted whole, but entry by entry.
void expose(Container& below, const std::vector<wire::Mount>& above, const fs::path& source,
            const std::string& target) {
  const auto is_covered = [&](const wire::Mount& mount) { return mount.target == target; };
  const auto lacks_point = [&](const wire::Mount& mount) {
    std::error_code ignored;
    return mount.target.starts_with(target + "/") &&
           !exists(
               fs::symlink_status(source.string() + mount.target.substr(target.size()), ignored));
  };
  const fs::file_status status = fs::symlink_status(source);
  if (!exists(status) || std::ranges::any_of(above, is_covered)) return;
  if (is_symlink(status)) {
    below.links.push_back({fs::read_symlink(source), target});
  } else if (is_directory(status) && (target.empty() || std::ranges::any_of(above, lacks_point))) {
    for (const auto& entry : fs::directory_iterator(source)) {
      const std::string inside = target + "/" + entry.path().filename().string();
      const bool is_the_sandboxes =
          inside == "/proc" || inside == "/dev" || inside == "/sys" || inside == "/tmp";
      // Each mount takes a while, and a root has many empty folders.
      if (!is_the_sandboxes &&
          !(target.empty() && is_directory(entry.symlink_status()) && fs::is_empty(entry)))
        expose(below, above, entry.path(), inside);
    }
  } else {
    below.mounts.push_back({source, target});
  }
}

/// Where `path` leads through the links of the tree at `root`, as if that were the root.
std::string resolve_in(const fs::path& root, const std::string& path) {
  fs::path at = "/";
  std::vector<std::string> left = split(path, '/');
  for (int links = 0; !left.empty();) {
    const fs::path next = (at / left.front()).lexically_normal();
    left.erase(left.begin());
    std::error_code no_link;
    const fs::path target = fs::read_symlink(root / next.relative_path(), no_link);
    if (no_link || ++links > 40) {
      at = next.has_filename() ? next : next.parent_path();
      continue;
    }
    if (target.is_absolute()) at = "/";
    const std::vector<std::string> parts = split(target.string(), '/');
    left.insert(left.begin(), parts.begin(), parts.end());
  }
  return at;
}

void put_below(Container& container, const Container& below) {
  container.mounts.insert(container.mounts.begin(), below.mounts.begin(), below.mounts.end());
  container.links = below.links;
}

void make_point(const wire::Mount& mount, const fs::path& path) {
  if (fs::is_directory(mount.source)) {
    fs::create_directories(path);
  } else {
    write_file(path, "");
  }
}

constexpr const char* kSealed = "sealed";

/// A root with the links, and a point for each mount.
fs::path make_root(const Container& container, const fs::path& bundle) {
  std::string root = bundle / "root";
  fs::create_directories(bundle / kSealed);
  for (const char* folder : {"/proc", "/sys", "/dev", "/tmp"})
    fs::create_directories(root + folder);
  for (const wire::Mount& mount : container.mounts) {
    const auto is_above = [&](const wire::Mount& other) {
      return mount.target.starts_with(other.target + "/");
    };
    if (std::ranges::any_of(container.links, is_above) ||
        std::ranges::any_of(container.mounts, is_above))
      continue;
    make_point(mount, root + mount.target);
  }
  for (const std::string& folder : container.sealed) fs::create_directories(root + folder);
  for (const wire::Mount& link : container.links) {
    fs::create_directories(fs::path(root + link.target).parent_path());
    fs::create_symlink(link.source, root + link.target);
  }
  // The sealed folders are mounted from there, since the sandbox's own /tmp covers the root's.
  fs::rename(root + "/tmp", bundle / kSealed / "tmp");
  fs::create_directory(root + "/tmp");
  return root;
}

std::string csv_field(const std::string& text) {
  return "\"" + join(split(text, '"'), "\"\"") + "\"";
}

/// Neither runtime may move the worker out of its cgroup. runc carries on if it cannot write to
/// them, and crun, which refuses a mix of v1 and v2, if it sees none.
void keep_off_cgroups(bool is_crun) {
  const std::string top = "/sys/fs/cgroup";
  if (is_crun)
    return (void)check_system(mount("none", top.c_str(), "tmpfs", MS_RDONLY, nullptr),
                              "hide " + top);
  std::ifstream mounts("/proc/self/mounts");
  for (std::string line; std::getline(mounts, line);) {
    const std::string point = split(line + " ", ' ')[1];
    struct statvfs status{};
    if (!point.starts_with(top) || statvfs(point.c_str(), &status) != 0) continue;
    const unsigned long kept = status.f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC);
    check_system(
        mount(nullptr, point.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, nullptr),
        "protect " + point);
  }
}

}  // namespace

void Container::stand_on(const fs::path& folder) {
  for (wire::Mount& mount : mounts) {
    if (!mount.target.starts_with("/tmp/")) mount.target = resolve_in(folder, mount.target);
  }
  // Of two with one target, the later must stay on top.
  std::multimap<std::string, wire::Mount> by_target;
  for (const wire::Mount& mount : mounts) by_target.emplace(mount.target, mount);
  std::ranges::copy(std::views::values(by_target), mounts.begin());
  Container below;
  expose(below, mounts, folder, "");
  put_below(*this, below);
}

void Container::seal(const std::string& directory) {
  is_read_only = true;
  const auto add = [this](const std::string& path) {
    if (path.starts_with("/tmp/"))
      sealed.insert(path.substr(0, path.find('/', std::size("/tmp/"))));
  };
  add(directory);
  for (const wire::Mount& mount : mounts) add(mount.target);
  for (const wire::Mount& mount : mounts)
    mount.target == "/tmp" ? sealed.clear() : void(sealed.erase(mount.target));
}

void Container::stand_on_node() {
  Container below;
  for (const char* path : {"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives",
                           "/etc/ld.so.cache", "/etc/ld.so.conf", "/etc/ld.so.conf.d"})
    expose(below, mounts, path, path);
  put_below(*this, below);
}

void unshare_as(unsigned uid, unsigned gid, int more_flags) {
  const std::string uid_map = fmt::format("{} {} 1", uid, geteuid());
  const std::string gid_map = fmt::format("{} {} 1", gid, getegid());
  check_system(unshare(CLONE_NEWUSER | more_flags), "make a user namespace");
  write_file("/proc/self/setgroups", "deny");
  write_file("/proc/self/uid_map", uid_map);
  write_file("/proc/self/gid_map", gid_map);
}

Command in_bubblewrap(const Container& container, const std::string& program, bool has_network) {
  std::vector<std::string> words{program, "--die-with-parent", "--dev", "/dev", "--bind", "/proc",
                                 "/proc", "--chdir",           "/tmp"};
  // Root gets no user namespace, and would keep its rights.
  if (geteuid() == 0) append(words, {"--cap-drop", "ALL", "--cap-add", "CAP_IPC_LOCK"});
  if (!has_network) append(words, {"--unshare-net", "--unshare-ipc"});
  append(words, container.scratch.empty()
                    ? std::vector<std::string>{"--tmpfs", "/tmp"}
                    : std::vector<std::string>{"--bind", container.scratch, "/tmp"});
  for (const std::string& folder : container.sealed) append(words, {"--tmpfs", folder});
  for (const wire::Mount& link : container.links)
    append(words, {"--symlink", link.source, link.target});
  for (const wire::Mount& mount : container.mounts)
    append(words, {mount.read_only ? "--ro-bind" : "--bind", mount.source, mount.target});
  for (const std::string& device : container.devices) append(words, {"--dev-bind", device, device});
  for (const std::string& folder : container.sealed) append(words, {"--remount-ro", folder});
  if (container.is_read_only) append(words, {"--remount-ro", "/"});
  // The loader's would act on bwrap itself, and the rest are not for all to read in its arguments.
  Environment environment;
  for (const std::string& entry : container.environment) {
    const std::string name(variable_name(entry));
    if (name.starts_with("LD_")) append(words, {"--setenv", name, value_of({entry}, name)});
    if (!name.starts_with("LD_")) environment.push_back(entry);
  }
  words.emplace_back("--");
  append(words, container.arguments);
  return {words, environment};
}

Command in_apptainer(const Container& container, const std::string& program,
                     const fs::path& bundle) {
  Command command{
      {program, "--silent", "exec", "--userns", "--contain", "--cleanenv", "--no-eval",
       "--no-privs", "--no-home", "--no-mount", "cwd,home,tmp,bind-paths,hostfs", "--pwd", "/tmp"},
      {"PATH=" + environment_variable("PATH").value_or(""), "HOME=" + bundle.string(),
       "APPTAINER_CONFIGDIR=" + bundle.string(), "APPTAINER_TMPDIR=" + bundle.string()}};
  const auto bind = [&](const wire::Mount& mount) {
    append(command.arguments,
           {"--mount",
            fmt::format("type=bind,{},{}{}", csv_field("source=" + mount.source),
                        csv_field("destination=" + mount.target), mount.read_only ? ",ro" : "")});
  };
  // Its own /tmp is small, and it makes no mount points in one.
  const std::string scratch =
      container.scratch.empty() ? (bundle / "tmp").string() : container.scratch;
  fs::create_directories(scratch);
  bind({scratch, "/tmp", false});
  const std::string root = make_root(container, bundle);
  for (const std::string& folder : container.sealed) {
    fs::create_directories(scratch + folder.substr(std::string_view("/tmp").size()));
    bind({(bundle / kSealed).string() + folder, folder});
  }
  for (const wire::Mount& mount : container.mounts) {
    if (mount.target.starts_with("/tmp/"))
      make_point(mount, scratch + mount.target.substr(std::string_view("/tmp").size()));
    if (!mount.target.starts_with("/sys/")) bind(mount);  // It mounts all of that itself.
  }
  for (const std::string& device : container.devices) bind({device, device, false});
  for (const std::string& entry : container.environment)
    command.environment.push_back("APPTAINERENV_" + entry);
  // The root has its mount points, and an overlay may need FUSE. As a flag, this draws a warning.
  if (container.image.empty()) command.environment.emplace_back("APPTAINER_UNDERLAY=1");
  command.arguments.push_back(container.image.empty() ? root : container.image);
  append(command.arguments, container.arguments);
  return command;
}

int run_in_oci_runtime(const Container& container, const std::string& program,
                       const fs::path& bundle, int last_fd) {
  using nlohmann::json;
  json mounts = json::array();
  const auto in_memory = [&](const char* target, const char* mode) {
    mounts.push_back({{"destination", target},
                      {"source", "tmpfs"},
                      {"type", "tmpfs"},
                      {"options", json::array({"nosuid", mode})}});
  };
  const auto bind = [&](const wire::Mount& mount) {
    json options = json::array({"rbind", mount.read_only ? "ro" : "rw"});
    // A user namespace may not drop these.
    struct statvfs status{};
    statvfs(mount.source.c_str(), &status);
    for (const auto& [flag, name] :
         {std::pair(ST_NOSUID, "nosuid"), {ST_NODEV, "nodev"}, {ST_NOEXEC, "noexec"}}) {
      if ((status.f_flag & flag) != 0) options.push_back(name);
    }
    mounts.push_back({{"destination", mount.target},
                      {"source", mount.source},
                      {"type", "bind"},
                      {"options", options}});
  };
  bind({"/proc", "/proc", false});
  in_memory("/dev", "mode=755");
  in_memory("/dev/shm", "mode=1777");
  container.scratch.empty() ? in_memory("/tmp", "mode=1777")
                            : bind({container.scratch, "/tmp", false});
  const std::string root = make_root(container, bundle);
  for (const std::string& folder : container.sealed)
    bind({(bundle / kSealed).string() + folder, folder});
  std::ranges::for_each(container.mounts, bind);
  for (const std::string& device : container.devices) bind({device, device, false});

  // Without this right, the program could not become its user again.
  const json rights = json::array({"CAP_SETFCAP"});
  const json config{
      {"ociVersion", "1.0.2"},
      {"root", {{"path", root}, {"readonly", container.is_read_only}}},
      {"process",
       {{"user", {{"uid", 0}, {"gid", 0}}},
        {"args", container.arguments},
        {"env", container.environment},
        {"cwd", "/tmp"},
        {"noNewPrivileges", true},
        {"capabilities", {{"bounding", rights}, {"permitted", rights}, {"effective", rights}}}}},
      {"mounts", mounts},
      {"linux", {{"namespaces", json::array({{{"type", "mount"}}})}}}};
  write_file(bundle / "config.json", config.dump(-1, ' ', false, json::error_handler_t::replace));

  // runc runs only what is root in its namespace.
  unshare_as(0, 0, CLONE_NEWNS);
  const bool is_crun = fs::path(program).filename() == "crun";
  keep_off_cgroups(is_crun);
  // Attached, the runtime would stay, and outlive the program for as long as any child of that did.
  Child runtime({{program, "--root", bundle / "state",
                  is_crun ? "--cgroup-manager=disabled" : "--rootless=true", "--log",
                  is_crun ? "/dev/stderr" : bundle / "log", "run", "--detach", "--pid-file",
                  bundle / kPidFile, "--bundle", bundle, "--no-new-keyring", "--preserve-fds",
                  std::to_string(last_fd - STDERR_FILENO), bundle.filename()},
                 {}});
  int status = 0;
  waitpid(runtime.pid(), &status, 0);
  runtime.wait(Clock::now());
  const auto pid =
      status == 0 ? to_number<pid_t>(trim(read_file(bundle / kPidFile))) : std::nullopt;
  for (pid_t ended = 0; pid && ended != *pid;)
    ended = check_system(wait(&status), "wait for the container");
  return shell_status(status);
}

}  // namespace fallow::executor
