#include "common/rpc/grpc_server.hpp"
#include "fallow/v1/executor.grpc.pb.h"

namespace fallow::rpc {

std::unique_ptr<Server> serve(ExecutorService& service, const ServerOptions& options) {
  grpc::ServerBuilder builder;
  using Routes = v1::Executor::AsyncService;
  auto server = std::make_unique<GrpcServer<Routes>>(options, builder);
  server->route(&Routes::RequestHost, service, &ExecutorService::host);
  return server;
}

}  // namespace fallow::rpc
