#include <unistd.h>

#include "client/tools/doctor/checks.hpp"
#include "common/base/datetime.hpp"
#include "common/base/text.hpp"
#include "common/rpc/certificates.hpp"
#include "common/rpc/key.hpp"
#include "common/rpc/munge.hpp"

namespace fallow::doctor {
namespace {

constexpr int kRenewWithinDays = 90;
constexpr Duration kHarmlessSkew = 5s;
/// Well short of the five minutes that a MUNGE credential lasts.
constexpr Duration kGraveSkew = 2min;

void check_certificate(Findings& findings, const std::string& path) {
  const char* remedy = "Run `fallow keys` on the manager's machine, and copy cluster.crt here";
  findings.attempt("certificate", remedy, [&] {
    const int days = rpc::days_left(rpc::read_authority(path));
    const std::string message = fmt::format("{} expires in {}", printable(path),
                                            counted(static_cast<std::uint64_t>(days), "day"));
    if (days >= kRenewWithinDays) return findings.ok("certificate", message);
    findings.add({"certificate", Level::warning, message, remedy});
  });
}

void check_munge(Findings& findings, const std::string& socket) {
  findings.attempt("MUNGE", "Start munged", [&] {
    const rpc::MungeIdentity who = rpc::check_credential(rpc::make_credential(socket), socket);
    findings.ok("MUNGE", fmt::format("munged vouches for uid {}", who.uid));
  });
}

/// A node has a key, and perhaps no client.toml. At a site root leases through MUNGE like anybody,
/// with a certificate that `holder` keeps.
client::Settings settings_of(const NodeConfig& node, Fd& holder) {
  client::Settings settings;
  settings.manager = node.manager;
  settings.key_file = node.key_file;
  settings.munge_socket = node.munge_socket;
  const auto key = rpc::read_key(node.key_file);
  if (!key) {
    fail(ErrorCode::bad_config, "there is no key at {}. Copy the manager's there, with mode 600",
         quote(node.key_file));
  }
  if (node.is_site) {
    holder = make_memfd("cluster.crt", rpc::make_authority(*key));
    settings.certificate = path_of(holder.get());
  }
  return settings;
}

Cluster ask_manager(const client::Settings& settings) {
  Cluster cluster{std::make_shared<detail::Connection>(settings)};
  // The first question also pays for the connection.
  cluster.connection->rpc().list_leases();
  const std::int64_t asked = unix_milliseconds();
  cluster.listing = cluster.connection->rpc().list_nodes();
  const std::int64_t theirs = cluster.listing.now_unix_ms();
  if (theirs != 0)
    cluster.clock_lead_ms =
        theirs - std::clamp(theirs, asked, std::max(asked, unix_milliseconds()));
  std::ranges::sort(*cluster.listing.mutable_nodes(), {},
                    [](const auto& node) { return node.contact().name(); });
  return cluster;
}

}  // namespace

Finding judge_clock(std::int64_t lead_ms, const std::string& whose, const std::string& other) {
  const Duration skew = from_milliseconds(static_cast<std::uint64_t>(std::abs(lead_ms)));
  if (skew < kHarmlessSkew)
    return {"clock", Level::ok, fmt::format("{} clock agrees with {}", whose, other)};
  return {"clock", skew < kGraveSkew ? Level::warning : Level::fault,
          fmt::format("{} clock is {} {} {}. Usage is booked to the wrong time, and at five "
                      "minutes MUNGE refuses everybody",
                      whose, format_duration(std::chrono::round<std::chrono::seconds>(skew)),
                      lead_ms > 0 ? "ahead of" : "behind", other),
          "Run chronyd or another NTP client on both, with one source"};
}

std::optional<Cluster> check_manager(Findings& findings, const std::optional<NodeConfig>& node) {
  client::Settings settings;
  Fd certificate;
  findings.attempt("client config", "Fix client.toml",
                   [&] { settings = client::Settings::find(); });
  if (!settings.certificate.empty()) check_certificate(findings, settings.certificate);
  if (node && !findings.attempt("key", "Copy the manager's cluster.key",
                                [&] { settings = settings_of(*node, certificate); }))
    return {};
  if (!settings.certificate.empty()) check_munge(findings, settings.munge_socket);
  // What stops a connection has been said, and would only be said again.
  if (findings.has_fault_in({"client config", "MUNGE"}) ||
      (!node && findings.has_fault_in({"certificate"})))
    return {};

  std::optional<Cluster> cluster;
  if (!findings.attempt("manager", "Check the manager's log",
                        [&] { cluster = ask_manager(settings); }))
    return {};
  if (settings.manager.empty()) {
    findings.add({"manager", Level::note,
                  "none is configured, so the rest is about a private cluster",
                  "To use a cluster, set FALLOW_MANAGER, or `manager` in client.toml"});
  } else {
    findings.ok(
        "manager",
        fmt::format("{} answers, and has {}", settings.manager,
                    counted(static_cast<std::uint64_t>(cluster->listing.nodes_size()), "node")));
  }
  findings.add(judge_clock(cluster->clock_lead_ms, "the manager's", "this machine's"));
  const std::string& release = cluster->listing.release();
  if (release == FALLOW_VERSION) {
    findings.ok("versions", "this Fallow and the manager are " FALLOW_VERSION);
  } else {
    findings.add({"versions", Level::warning,
                  "this Fallow is " FALLOW_VERSION ", and the manager " + release,
                  "They speak one protocol, so they work together. Upgrade the older"});
  }
  const auto is_ours = [&](const auto& it) {
    return it.contact().name() == node->name && !it.contact().address().empty();
  };
  if (node && std::ranges::none_of(cluster->listing.nodes(), is_ours)) {
    findings.add({"executor", Level::fault, "the manager has no executor named " + node->name,
                  "Start fallow-executor here. If it runs, its log says what stops it"});
  }
  return cluster;
}

void check_nodes(Findings& findings, const Cluster& cluster) {
  if (cluster.listing.nodes().empty() && !findings.has_fault_in({"executor"})) {
    findings.add(
        {"executor", Level::warning, "the manager has no nodes",
         "Start fallow-executor on each; a pilot's manager submits them when they are needed"});
  }
  for (const auto& node : cluster.listing.nodes()) {
    const v1::NodeContact& contact = node.contact();
    const auto add = [&](Finding finding) {
      finding.nodes = {contact.name()};
      findings.add(std::move(finding));
    };
    if (contact.address().empty()) {
      add({"executor", Level::warning, "Slurm has it, and it has no executor",
           "Start fallow-executor there; `fallow doctor` there says what stops it"});
      continue;
    }
    if (node.release() == cluster.listing.release()) {
      add({"versions", Level::ok, "the executor is of the manager's release"});
    } else {
      add({"versions", Level::warning,
           fmt::format("the executor is {}, and the manager {}", node.release(),
                       cluster.listing.release()),
           "Upgrade the older, and restart it"});
    }
    add(judge_wasm_tools(contact));
    if (contact.limits() == "rlimits") {
      add({"cgroups", Level::warning,
           "the executor has none, so only affinity and rlimits hold workers",
           "Run it as root, or in a systemd unit with Delegate=yes. Its log says why it has none"});
    } else {
      add({"cgroups", Level::ok, "workers are held by " + contact.limits()});
    }
  }
}

}  // namespace fallow::doctor
