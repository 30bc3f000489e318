#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/async_stream.h>

#include "common/rpc/authenticator.hpp"
#include "common/rpc/reactor.hpp"

/// A stream at a daemon's end. Only the servers' adapters include this.
namespace fallow::rpc {

inline std::optional<std::string> metadata(const grpc::ServerContextBase& context,
                                           const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return std::string(found->second.data(), found->second.size());
}

/// Our own code goes in the trailers; gRPC's is the nearest, for other clients.
inline grpc::Status to_status(const std::optional<Error>& error, grpc::ServerContext& context) {
  if (!error) return grpc::Status::OK;
  context.AddTrailingMetadata(kErrorCode, std::to_string(static_cast<int>(error->code())));
  if (error->retry() == Error::Retry::later) context.AddTrailingMetadata(kRetry, "later");
  const auto code = [&] {
    switch (error->code()) {
      case ErrorCode::unauthenticated: return grpc::UNAUTHENTICATED;
      case ErrorCode::forbidden: return grpc::PERMISSION_DENIED;
      case ErrorCode::invalid_argument:
      case ErrorCode::protocol: return grpc::INVALID_ARGUMENT;
      case ErrorCode::no_capacity:
      case ErrorCode::limit_exceeded: return grpc::RESOURCE_EXHAUSTED;
      case ErrorCode::system: return grpc::INTERNAL;
      default: return grpc::FAILED_PRECONDITION;
    }
  }();
  // Trailers hold 8 KiB, and a byte may take three there.
  return {code, std::string(error->what()).substr(0, 2000)};
}

template <class In, class Out>
class ServerStream final : public Duplex<In, Out, grpc::ServerAsyncReaderWriter<Out, In>> {
 public:
  using Wire = grpc::ServerAsyncReaderWriter<Out, In>;
  using Duplex<In, Out, Wire>::Duplex;

  void start() {
    const std::lock_guard lock(this->mutex_);
    this->begin();
  }
  /// Ends it without reading a byte.
  void turn_away(const Error& error) { after_last_write(error); }
  void abandon() override { this->close({}); }
  void return_permit() override { permit.reset(); }
  Wire& wire() override { return wire_; }

  grpc::ServerContext context;
  Authenticator::Permit permit;

 private:
  void deliver(In& message) override {
    try {
      this->handlers.on_message(message);
    } catch (const std::exception& failure) {
      // One client's bad request must not take the daemon down.
      const Error error = as_error(failure);
      this->close(error);
      if (!std::exchange(this->muted, true)) this->handlers.on_end(error);
    }
  }

  void after_last_read() override { this->post_end({}); }
  void after_last_write(const std::optional<Error>& error) override {
    this->is_finished_ = true;
    wire_.Finish(to_status(error, context), this->then([](bool /*ok*/) {}));
  }

  Wire wire_{&context};
};

}  // namespace fallow::rpc
