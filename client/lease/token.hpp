#pragma once

#include <string>
#include <vector>

#include "common/base/clock.hpp"

namespace fallow::client {

/// What a guest must know of a shared lease.
struct Token {
  std::string id;
  std::string secret;
  std::string code;  ///< Its name.
  std::vector<std::string> functions;
  /// Of the program whose lambdas the lease runs. Empty for any other code.
  std::string fingerprint;
  std::string transport;
  int workers = 0;
  int max_queued = 0;
  Duration wait{};
  Duration start_timeout{};

  void fields(auto& visit) {
    visit(id, secret, code, functions, fingerprint, transport, workers, max_queued, wait,
          start_timeout);
  }

  [[nodiscard]] std::string text() const;
  /// Blanks and zero bytes around it, as in a buffer of a fixed size, do no harm.
  static Token parse(std::string_view text);
};

}  // namespace fallow::client
