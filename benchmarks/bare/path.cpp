#include "benchmarks/bare/path.hpp"

#include "common/base/clock.hpp"
#include "common/base/fail.hpp"

namespace fallow::bench {

std::unique_ptr<PathListener> network_listener(const std::string& transport,
                                               const std::string& address, const Terms& terms) {
  if (transport == "tcp") return tcp_listener(address, terms);
  return transport == "verbs" ? verbs_listener(address, terms)
                              : fabric_listener(transport, address, terms);
}

std::unique_ptr<PathDialer> network_dialer(const std::string& transport, const std::string& address,
                                           const Terms& terms) {
  if (transport == "tcp") return tcp_dialer(address, terms);
  return transport == "verbs" ? verbs_dialer(terms) : fabric_dialer(transport, address, terms);
}

void Watchdog::check() {
  const std::int64_t now = Clock::now().time_since_epoch() / 1s;
  if (since_ == 0) since_ = now;
  if (now - since_ > 20) fail(ErrorCode::unreachable, "the baseline's other end does not answer");
}

}  // namespace fallow::bench
