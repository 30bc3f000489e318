#pragma once

#include <fallow/error.hpp>
#include <optional>
#include <variant>

#include "manager/ledger/inventory.hpp"

namespace fallow::manager {

/// Names a request for as long as it is open. Later requests have higher tickets.
enum class Ticket : std::uint64_t {};
enum class GrantId : std::uint64_t {};

struct LeaseName {
  std::string user;
  std::string id;
  std::string label{};
};

struct Request {
  LeaseName lease;
  Shape shape{};
  unsigned workers = 1;
  unsigned min_workers = 1;
  Duration time_limit{};  ///< 0 asks for the longest.
  Duration wait{};
  bool refill = false;
};

/// What one grant holds on one node.
struct Holding {
  GrantId id{};
  LeaseName lease;
  unsigned workers = 0;
  std::vector<unsigned> cores;
  Bytes memory_per_worker = 0;
  Time ends;

  [[nodiscard]] Bytes memory() const { return workers * memory_per_worker; }
};

struct Registration {
  std::string name;
  std::vector<unsigned> core_domains;
  Bytes memory = 0;
  std::vector<Holding> holdings{};
};

struct Waiting {
  std::string reason;
};
struct Begun {
  Duration time_limit;
};
struct Offer {
  std::string node;
  Holding holding;
};
/// Nothing more will be granted.
struct Refused {
  Error error;
};

struct Decision {
  Ticket ticket;
  std::variant<Waiting, Begun, Offer, Refused> what;
};
using Decisions = std::vector<Decision>;

struct LeaseSummary {
  LeaseName name;
  unsigned workers = 0;
  unsigned waiting_workers = 0;
  unsigned cores = 0;
  Bytes memory = 0;
  std::set<std::string> nodes;
  Time ends;
  std::string reason;
};

/// Who holds which cores. Events and a clock go in, decisions come out. Not thread-safe.
///
/// An offered core is taken until its node reports that the grant has ended, or leaves; the
/// manager never times an offer out itself, so it cannot disagree with the node.
class Ledger {
 public:
  /// Grant ids count up from `first_grant`, which must differ from one run to the next.
  Ledger(Duration longest_lease, GrantId first_grant)
      : longest_lease_(longest_lease), next_grant_(static_cast<std::uint64_t>(first_grant)) {}

  /// Replaces any node of that name. Throws, and changes nothing, if the figures do not add up.
  Decisions on_register(const Registration& node, Time now);
  void on_node_lost(const std::string& node);
  Decisions on_grant_ended(const std::string& node, GrantId grant, Time now);

  Decisions on_request(Ticket ticket, const Request& request, Time now);
  void on_withdraw(Ticket ticket);
  Decisions on_tick(Time now);
  /// When `on_tick` next has something to do.
  [[nodiscard]] std::optional<Time> next_deadline() const;

  [[nodiscard]] const Inventory& inventory() const { return inventory_; }
  [[nodiscard]] std::vector<LeaseSummary> leases() const;

 private:
  struct Open {
    Request request;
    unsigned missing = 0;
    bool begun = false;
    Time deadline;  ///< For min_workers; once begun, the lease's end.
  };

  [[nodiscard]] std::optional<Error> vet(const Request& request) const;
  [[nodiscard]] std::string why_waiting(const Open& open) const;
  void try_grant(Ticket ticket, Time now, Decisions& decisions);
  Decisions grant_waiting(Time now);
  void set_deadline(Ticket ticket, Time deadline);

  Duration longest_lease_;
  std::uint64_t next_grant_;
  Inventory inventory_;
  std::map<std::string, std::map<GrantId, Holding>> holdings_;  ///< By node.
  std::map<Ticket, Open> open_;
  std::set<std::pair<Time, Ticket>> deadlines_;
};

}  // namespace fallow::manager
