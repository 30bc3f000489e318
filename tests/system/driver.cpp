// Holds a lease for a test, and does what each line of standard input says.
// Usage: driver CODE [OPTION=VALUE]... Each command is answered by "ok TEXT" or "error CODE TEXT".
#include <fallow/client.hpp>
#include <functional>
#include <iostream>
#include <list>

#include "common/base/affinity.hpp"
#include "common/base/fail.hpp"
#include "common/base/text.hpp"
#include "common/base/units.hpp"

namespace {

using namespace fallow;

/// Takes the text up to the first `separator`.
std::string take(std::string& text, char separator = ' ') {
  std::string word = text.substr(0, text.find(separator));
  text.erase(0, word.size() + 1);
  return word;
}

void set_option(LeaseOptions& options, std::string value) {
  const std::string name = take(value, '=');
  if (name == "workers") options.workers = std::stoi(value);
  if (name == "min_workers") options.min_workers = std::stoi(value);
  if (name == "cores") options.cores_per_worker = std::stoi(value);
  if (name == "memory") options.memory = parse_bytes(value);
  if (name == "wait") options.wait = parse_duration(value);
  if (name == "time_limit") options.time_limit = parse_duration(value);
  if (name == "transport") options.transport = value;
  if (name == "sandbox") options.sandbox = value;
  if (name == "mount") options.mounts.push_back(value);
  if (name == "container") options.container = value;
  if (name == "variant") options.variant = value;
  if (name == "environment") options.environment.push_back(value);
  if (name == "start_timeout") options.start_timeout = parse_duration(value);
  if (name == "account") options.account = value;
  if (name == "partition") options.partition = value;
  if (name == "longest_pause") options.longest_pause = parse_duration(value);
  if (name == "call_length") options.call_length = parse_duration(value);
  if (name == "init") options.init = value;
  if (name == "spread") options.spread = true;
}

class Driver {
 public:
  explicit Driver(const LeaseOptions& options)
      : transport_(options.transport), lease_(Client().lease(options)) {}

  std::string obey(std::string line) {
    const std::string command = take(line);
    if (command == "id") return lease_.id();
    if (command == "workers") return workers();
    if (command == "retries") return std::to_string(options_.retries = std::stoi(line));
    if (command == "repeatable") return (options_.repeatable = line != "no") ? "yes" : "no";
    if (command == "expose") return expose();
    if (command == "group") return call_group(line);
    if (command == "memory") return use_memory(line);
    if (command == "extend") {
      lease_.extend(parse_duration(line));
      return "";
    }
    if (command == "release") {
      lease_.release();
      return "";
    }
    if (command == "submit" || command == "call") {
      const Function function = lease_.function(take(line), options_);
      Submitted& call = calls_.emplace_back(Submitted{line});
      call.reply = function.submit(std::as_bytes(std::span(call.input)));
      if (command == "submit") return "";
      calls_.splice(calls_.begin(), calls_, std::prev(calls_.end()));
    }
    std::list<Submitted> oldest;
    oldest.splice(oldest.end(), calls_, calls_.begin());
    return std::string(oldest.front().reply.get().text());
  }

 private:
  struct Submitted {
    std::string input;
    PendingBuffer reply{};
  };

  [[nodiscard]] std::string workers() const {
    std::vector<std::string> entries;
    for (const WorkerInfo& worker : lease_.workers()) {
      entries.push_back(fmt::format("{}|{}|{}|{}", worker.node, worker.pid, worker.transport,
                                    format_cpus(worker.cpus)));
    }
    return join(entries, " ");
  }

  /// Has a worker reach a Buffer that will outlive the lease.
  std::string expose() {
    kept_ = lease_.buffer(kMiB);
    return std::to_string(lease_.function("invert")(kept_).size());
  }

  [[nodiscard]] std::string call_group(std::string line) const {
    const Function function = lease_.function(take(line), options_);
    std::vector<std::string> replies;
    for (const Buffer& reply : function.call_group(line)) replies.emplace_back(reply.text());
    return join(replies, ", ");
  }

  std::string use_memory(std::string line) {
    const std::string verb = take(line);
    if (verb == "lease") {
      MemoryOptions options{.size = parse_bytes(take(line)), .wait = 1s, .transport = transport_};
      if (!line.empty()) options.parts = std::stoi(take(line));
      if (!line.empty()) options.headroom = parse_bytes(line);
      memory_.reset();
      lease_.attach(memory_.emplace(Client().lease_memory(options)));
    }
    const Memory& memory = memory_.value();
    if (verb == "write") memory.write(0, line);
    if (verb == "notice") return std::to_string(to_milliseconds(memory.wait_for_notice().value()));
    if (verb == "read") {
      std::string text(std::stoul(line), ' ');
      memory.read(0, text);
      return text;
    }
    std::vector<std::string> words{memory.id()};
    for (const WorkerInfo& store : memory.stores()) words.push_back(std::to_string(store.pid));
    return join(words, " ");
  }

  std::string transport_;
  Lease lease_;
  std::optional<Memory> memory_;
  CallOptions options_;
  Buffer kept_;
  std::list<Submitted> calls_;
};

bool answer(const std::function<std::string()>& step) {
  std::string line;
  try {
    line = "ok " + step();
  } catch (const Error& error) {
    line = fmt::format("error {} {}", static_cast<int>(error.code()), error.what());
  }
  std::cout << printable(line) << '\n' << std::flush;
  return line.starts_with("ok");
}

}  // namespace

int main(int argc, char** argv) {
  std::optional<Driver> driver;
  const bool has_lease = answer([&] {
    LeaseOptions options{.code = argv[1]};
    for (int i = 2; i < argc; ++i) set_option(options, argv[i]);
    driver.emplace(options);
    return "";
  });
  for (std::string line; driver && std::getline(std::cin, line);)
    answer([&] { return driver->obey(line); });
  return has_lease ? 0 : 1;
}
