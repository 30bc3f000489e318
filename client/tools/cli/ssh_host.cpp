#include "client/tools/cli/ssh_host.hpp"

#include <filesystem>

#include "common/base/capture.hpp"
#include "common/base/config.hpp"
#include "common/base/filesystem.hpp"
#include "common/base/text.hpp"
#include "common/image/libraries.hpp"
#include "common/rpc/key.hpp"

namespace fallow::cli {
namespace {

constexpr Duration kHostAnswersWithin = 60s;
constexpr int kSshFailed = 255;

/// One command, so that the shell has read all of it before anything else comes on its input.
/// The host's verbs library belongs with its drivers, so ours stands in only for one that is
/// missing. Below a folder such as /tmp, what is at our own path may be another user's.
constexpr const char* kOnHost = R"sh({{
runs() {{ [ "$("$1/fallow-executor" --version 2>&1)" = "fallow-executor {version}" ]; }}
has() {{ [ -n "$(find "$@" 2>/dev/null)" ]; }}
is_safe() {{
  [ "$1" != / ] || return 0
  has "${{1%/*}}/." -prune ! -perm -002 || has "$1" -prune '(' -user 0 -o -user "$(id -u)" ')' || return
  is_safe "$(dirname "$1")"
}}
bin={bin}
is_safe "$bin/fallow-executor" && runs "$bin" || bin=$(dirname "$(command -v fallow-executor || echo /)")
if ! runs "$bin"; then
  copy=$(mktemp -d "${{TMPDIR:-/tmp}}/fallow-up-XXXXXXXX") || exit
  trap 'rm -rf "$copy"' EXIT
  trap exit HUP INT PIPE TERM
  printf '\nfallow-up copy\n'
  read -r size && head -c "$size" | tar -xmf - -C "$copy" || exit
  bin=$copy/bin
  export LD_LIBRARY_PATH="$copy/lib${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
  runs "$bin" || ln "$copy"/verbs/* "$copy/lib"
  runs "$bin" || {{ "$bin/fallow-executor" --version >&2; exit 3; }}
fi
printf '\nfallow-up ready %s\n' "$SSH_CONNECTION"
IFS= read -r {key} && read -r size && config=$(head -c "$size") || exit 0
export {key}
"$bin/fallow-executor" --lifeline 4 --config /dev/fd/3 4<&0 3<<END
$config
END
exit
}}
)sh";

/// A tar of the programs that a node runs, and of their libraries but for the C library.
std::string make_bundle() {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  const auto link = [&](const char* part, const std::string& name, const std::string& target) {
    const fs::path place = fs::path(folder.path()) / part / name;
    fs::create_directories(place.parent_path());
    if (!fs::is_symlink(place)) fs::create_symlink(target, place);
  };
  for (const char* program : {"fallow-executor", "fallow-specialize", "fallow-worker"}) {
    link("bin", program, sibling_program(program));
    for (const auto& [name, path] : image::libraries_of(sibling_program(program), {})) {
      if (path.empty() || image::family_of(name) == image::Family::glibc) continue;
      link(image::is_of_verbs(name) ? "verbs" : "lib", name, path);
    }
  }
  return output_of({{"tar", "-chf", "-", "-C", folder.path(), "bin", "lib", "verbs"}}, 5min);
}

Command log_in(std::vector<std::string> ssh, const std::string& host, int errors) {
  // With no terminal it can ask for no password. The user's own options come first, and so win.
  ssh.insert(ssh.end(), {"-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=15",
                         "--", host, "/bin/sh -s"});
  return {.arguments = std::move(ssh), .fds = {-1, -1, errors}, .own_group = true};
}

}  // namespace

SshHost::SshHost(std::vector<std::string> ssh, const std::string& host, int errors)
    : host_(host), name_(name_in(host)), shell_(log_in(std::move(ssh), host, errors)) {
  const std::filesystem::path executor = sibling_program("fallow-executor");
  shell_.say(fmt::format(fmt::runtime(kOnHost), fmt::arg("version", FALLOW_VERSION),
                         fmt::arg("bin", shell_word(executor.parent_path())),
                         fmt::arg("key", rpc::kKeyVariable)),
             kHostAnswersWithin);
}

std::string SshHost::name_in(const std::string& login) {
  // ssh may put it into a ProxyCommand, which a shell reads.
  const std::size_t odd =
      lower(login).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_:@");
  if (odd != std::string::npos || login.starts_with('-'))
    fail(ErrorCode::invalid_argument, "{} is not a host's name. Write HOST or USER@HOST",
         quote(login));
  return check_name(login.substr(login.rfind('@') + 1), "a host's name");
}

void SshHost::prepare(std::string& bundle) {
  std::vector<std::string> answer = hear();
  if (answer.front() == "copy") {
    if (bundle.empty()) bundle = make_bundle();
    notice(fmt::format("{} lacks Fallow {}, so it gets a copy for now ({})", name_, FALLOW_VERSION,
                       format_bytes(bundle.size())));
    if (!shell_.say(fmt::format("{}\n", bundle.size()), kHostAnswersWithin) ||
        !shell_.say(bundle, kHostAnswersWithin))
      give_up();
    answer = hear();
  }
  if (answer.size() > 1) seen_as_ = answer[1];
}

std::optional<IpAddress> SshHost::our_address() const {
  // Past a jump host, what the host has seen is not ours.
  if (const auto seen = IpAddress::parse(seen_as_); seen && !seen->interface().empty()) return seen;
  try {
    return IpAddress::resolve(name_).source();
  } catch (const Error&) {
    return {};
  }
}

void SshHost::start(const std::string& key, const std::string& config) {
  const std::string whole = fmt::format("name = {}\n{}", toml_string(name_), config);
  if (!shell_.say(fmt::format("{}\n{}\n{}", key, whole.size(), whole), kHostAnswersWithin))
    give_up();
}

void SshHost::check() {
  if (shell_.wait(Clock::now())) give_up();
}

std::vector<std::string> SshHost::hear() {
  const auto line = shell_.hear("fallow-up ", Clock::now() + kHostAnswersWithin);
  if (!line) give_up();
  return split(*line, ' ');
}

void SshHost::give_up() {
  const auto status = shell_.wait(Clock::now() + 2s);
  if (!status)
    fail(ErrorCode::timed_out, "{} gave no answer in {}. Try `ssh {} true`", name_,
         format_duration(kHostAnswersWithin), printable(host_));
  if (shell_status(*status) == kSshFailed)
    fail(ErrorCode::unreachable,
         "ssh could not reach {}. `ssh {} true` must work, and ask for nothing: set up a key",
         name_, printable(host_));
  if (shell_status(*status) == 3)
    fail(ErrorCode::system,
         "this machine's Fallow does not run on {}. Install {} there, in the PATH; or if its /tmp "
         "runs no programs, set TMPDIR there",
         name_, FALLOW_VERSION);
  fail(ErrorCode::system, "the executor on {} {} before it had joined", name_,
       describe_exit(*status));
}

}  // namespace fallow::cli
