#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/support/server_interceptor.h>

#include "common/rpc/grpc_server.hpp"
#include "fallow/v1/manager.grpc.pb.h"

namespace fallow::rpc {
namespace {

namespace hooks = grpc::experimental;

/// Authenticates the callers of gRPC's own services, health and reflection.
class AuthInterceptor final : public hooks::Interceptor {
 public:
  AuthInterceptor(const Authenticator& authenticator, grpc::ServerContextBase& context)
      : authenticator_(authenticator), context_(context) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      try {
        (void)authenticator_.identify(metadata(context_, kAuthorization));
      } catch (const Error& refusal) {
        grpc_call_cancel_with_status(context_.c_call(), GRPC_STATUS_UNAUTHENTICATED, refusal.what(),
                                     nullptr);
      }
    }
    batch->Proceed();
  }

 private:
  const Authenticator& authenticator_;
  grpc::ServerContextBase& context_;
};

class AuthInterceptorFactory final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit AuthInterceptorFactory(const Authenticator& authenticator)
      : authenticator_(authenticator) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    const bool is_ours = std::string_view(call->method()).starts_with("/fallow.");
    return is_ours ? nullptr : new AuthInterceptor(authenticator_, *call->server_context());
  }

 private:
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<Server> serve(ManagerService& service, AdminService& admin,
                              const ServerOptions& options) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> factories;
  factories.push_back(std::make_unique<AuthInterceptorFactory>(options.authenticator));
  builder.experimental().SetInterceptorCreators(std::move(factories));

  using Routes = v1::Manager::AsyncService;
  auto server = std::make_unique<GrpcServer<Routes>>(options, builder);
  server->report_healthy(v1::Manager::service_full_name());
  server->route(&Routes::RequestAcquire, service, &ManagerService::acquire);
  server->route(&Routes::RequestAttach, service, &ManagerService::attach, Limited::unless_node);
  server->route(&Routes::RequestListNodes, admin, &AdminService::list_nodes);
  server->route(&Routes::RequestListLeases, admin, &AdminService::list_leases);
  server->route(&Routes::RequestExtend, admin, &AdminService::extend);
  server->route(&Routes::RequestEndLease, admin, &AdminService::end_lease);
  server->route(&Routes::RequestOpenPage, admin, &AdminService::open_page);
  server->route(&Routes::RequestDrain, admin, &AdminService::drain);
  server->route(&Routes::RequestGetUsage, admin, &AdminService::get_usage);
  return server;
}

}  // namespace fallow::rpc
