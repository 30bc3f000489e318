#pragma once

#include <fallow/error.hpp>
#include <functional>
#include <memory>
#include <optional>

#include "common/base/handle.hpp"

/// gRPC streams as the rest of Fallow sees them: messages in and out on an EventLoop's thread.
namespace fallow::rpc {

/// Destroying it ends the stream, and no handler runs afterwards. It may be destroyed from one.
template <class Out>
class Stream : NonMovable {
 public:
  virtual ~Stream() = default;

  /// Never blocks. After the stream has ended it does nothing.
  virtual void send(Out message) = 0;
  /// How many messages the peer has yet to take.
  [[nodiscard]] virtual std::size_t backlog() const = 0;
  /// After what has been sent: a client says that it has no more, a server ends the stream.
  virtual void close(const std::optional<Error>& error) = 0;
  /// At a server: it no longer counts among its user's open requests.
  virtual void return_permit() {}
};

template <class Out>
using StreamPtr = std::unique_ptr<Stream<Out>>;

template <class In>
struct Handlers {
  /// On a server, what this throws ends the stream with that error, and `on_end` follows.
  std::function<void(In&)> on_message;
  /// A client learns how the stream ended; a server only that the client has no more to say.
  std::function<void(const std::optional<Error>&)> on_end;
};

}  // namespace fallow::rpc
