add_library(fallow_function INTERFACE)
add_library(fallow::function ALIAS fallow_function)
set_target_properties(fallow_function PROPERTIES EXPORT_NAME function)
target_include_directories(fallow_function INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

fallow_part(fallow_base
  base/address.cpp base/affinity.cpp base/calendar.cpp base/capture.cpp base/conversation.cpp
  base/event_loop.cpp base/fail.cpp base/family.cpp base/fd.cpp base/host_list.cpp base/locations.cpp
  base/mapping.cpp base/packet_socket.cpp base/patience.cpp base/process.cpp base/secret.cpp
  base/port_range.cpp base/table.cpp base/text.cpp base/tree.cpp base/units.cpp base/users.cpp
  USES fallow::function fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(fallow_base PUBLIC FALLOW_VERSION="${PROJECT_VERSION}")

# Apart from the base, so that a worker loads none of their libraries.
fallow_part(fallow_config base/config.cpp USES fallow_base tomlplusplus::tomlplusplus)
fallow_part(fallow_digest base/digest.cpp USES fallow_base OpenSSL::Crypto)
fallow_part(fallow_log base/log.cpp USES fallow_base)
target_link_libraries(fallow_log PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json)
fallow_part(fallow_command_line base/command_line.cpp base/synopsis.cpp USES fallow_base CLI11::CLI11)
fallow_part(fallow_daemon base/daemon.cpp base/service_manager.cpp USES fallow_config fallow_log fallow_command_line)

fallow_part(fallow_needs image/choice.cpp image/cuda.cpp image/elf.cpp image/libraries.cpp image/mounts.cpp
  image/needs.cpp  USES fallow_base)
fallow_part(fallow_image image/description.cpp image/layout.cpp image/registry.cpp
  USES fallow_digest fallow_needs nlohmann_json::nlohmann_json)
fallow_part(fallow_tar image/tar.cpp USES fallow_digest PkgConfig::archive)
fallow_part(fallow_own_cgroup node/own_cgroup.cpp USES fallow_base)
fallow_part(fallow_node node/features.cpp node/sandbox_probe.cpp node/slurm_commands.cpp node/topology.cpp node/wasm_tools.cpp
  USES fallow_needs fallow_own_cgroup PkgConfig::hwloc)

fallow_part(fallow_transport
  wire/page.cpp
  transport/arena.cpp transport/devices.cpp transport/exposures.cpp transport/locked_memory.cpp
  transport/network_link.cpp transport/peering.cpp transport/rendezvous.cpp
  transport/shm/doorway.cpp transport/shm/link.cpp transport/shm/rendezvous.cpp
  USES fallow_base)
fallow_either(fallow_transport FALLOW_VERBS
  WITH transport/verbs/connection.cpp transport/verbs/domain.cpp transport/verbs/handshake.cpp
       transport/verbs/link.cpp
  USES PkgConfig::verbs WITHOUT transport/verbs/absent.cpp)
fallow_either(fallow_transport FALLOW_FABRIC
  WITH transport/fabric/endpoint.cpp transport/fabric/library.cpp transport/fabric/link.cpp
       transport/fabric/rendezvous.cpp
  WITHOUT transport/fabric/absent.cpp)
target_include_directories(fallow_transport SYSTEM PUBLIC ${fabric_INCLUDE_DIRS})

fallow_part(fallow_peers
  group/collectives.cpp group/courier.cpp group/network_lane.cpp group/operator.cpp group/rank.cpp
  group/reductions.cpp group/shared_lane.cpp group/signature.cpp group/waiting.cpp
  memory/reach.cpp memory/shelf.cpp memory/store.cpp memory/tap.cpp post/connector.cpp post/post.cpp
  USES fallow_transport)
# So that the reductions' loops are vectorised.
target_compile_options(fallow_peers PRIVATE $<$<CONFIG:Release>:-O3>)

fallow_part(fallow_wasm
  wasm/folders.cpp wasm/function_orders.cpp wasm/functions.cpp wasm/imports.cpp wasm/instance.cpp
  wasm/outline.cpp wasm/wasi.cpp wasm/wasi_files.cpp wasm/wasi_paths.cpp
  USES fallow_base)

fallow_part(fallow_runtime
  runtime/attendant.cpp runtime/call_queue.cpp runtime/channel.cpp runtime/dispatcher.cpp
  runtime/faults.cpp runtime/flights.cpp runtime/hall.cpp runtime/invocation.cpp runtime/library.cpp
  runtime/module.cpp runtime/outreach.cpp runtime/printing.cpp runtime/private_folders.cpp
  runtime/rfaas.cpp runtime/role.cpp runtime/server.cpp
  runtime/worker.cpp
  USES fallow_peers fallow_wasm)
# Pairing up stores costs these loops more instructions than it saves.
set_source_files_properties(runtime/channel.cpp runtime/server.cpp PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
if(NOT FALLOW_VERBS)
  set_source_files_properties(runtime/channel.cpp runtime/server.cpp PROPERTIES COMPILE_DEFINITIONS FALLOW_NO_VERBS)
endif()

# What a daemon's door needs, without gRPC.
fallow_part(fallow_access rpc/certificates.cpp rpc/gate.cpp rpc/key.cpp rpc/target.cpp
  web/settings.cpp web/tokens.cpp
  USES fallow_config OpenSSL::Crypto)
fallow_either(fallow_access FALLOW_MUNGE WITH rpc/munge.cpp USES PkgConfig::munge WITHOUT rpc/no_munge.cpp)
fallow_part(fallow_rpc rpc/client.cpp rpc/executor_server.cpp rpc/image_messages.cpp rpc/slurm_messages.cpp
  USES fallow_access fallow_needs fallow_proto)
fallow_part(fallow_manager_rpc rpc/manager_server.cpp USES fallow_rpc ${FALLOW_GRPC_REFLECTION})

fallow_part(fallow_web web/metrics.cpp web/server.cpp USES fallow_access fallow_log)
target_link_libraries(fallow_web PRIVATE PkgConfig::http ${FALLOW_PROMETHEUS})
target_include_directories(fallow_web SYSTEM PRIVATE ${FALLOW_PROMETHEUS_HEADERS})

fallow_off_hot_path(fallow_config fallow_log fallow_command_line fallow_daemon fallow_node
                    fallow_needs fallow_image fallow_tar fallow_access fallow_rpc fallow_manager_rpc fallow_web)
