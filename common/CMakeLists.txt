add_library(fallow_function INTERFACE)
add_library(fallow::function ALIAS fallow_function)
set_target_properties(fallow_function PROPERTIES EXPORT_NAME function)
target_include_directories(fallow_function INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

fallow_part(fallow_base
  base/affinity.cpp base/capture.cpp base/datetime.cpp base/event_loop.cpp base/fail.cpp base/fd.cpp
  base/filesystem.cpp base/locations.cpp base/mapping.cpp base/process.cpp base/procfs.cpp base/secret.cpp
  base/spin_backoff.cpp base/text.cpp base/thread_pool.cpp base/units.cpp base/users.cpp cli/table.cpp
  net/address.cpp net/host_list.cpp net/packet_socket.cpp net/port_range.cpp net/tcp_socket.cpp
  USES fallow::function fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(fallow_base PUBLIC FALLOW_VERSION="${PROJECT_VERSION}")

# Apart from the base, so that a worker loads none of their libraries.
fallow_part(fallow_config base/config.cpp USES fallow_base tomlplusplus::tomlplusplus)
fallow_part(fallow_digest base/digest.cpp USES fallow_base OpenSSL::Crypto)
fallow_part(fallow_log base/log.cpp USES fallow_base)
target_link_libraries(fallow_log PRIVATE spdlog::spdlog nlohmann_json::nlohmann_json)
fallow_part(fallow_command_line cli/command_line.cpp cli/synopsis.cpp USES fallow_base CLI11::CLI11)
fallow_part(fallow_daemon cli/daemon.cpp cli/service_manager.cpp USES fallow_config fallow_log fallow_command_line)

fallow_part(fallow_needs image/choice.cpp image/cuda.cpp image/elf.cpp image/libraries.cpp image/mounts.cpp
  image/needs.cpp  USES fallow_base)
fallow_part(fallow_tar image/tar.cpp USES fallow_digest PkgConfig::archive)
fallow_part(fallow_own_cgroup node/own_cgroup.cpp USES fallow_base)
fallow_part(fallow_node node/features.cpp node/sandbox_probe.cpp node/slurm_commands.cpp node/slurm_plugin.cpp
  node/topology.cpp node/wasm_tools.cpp
  USES fallow_needs fallow_own_cgroup PkgConfig::hwloc)

fallow_part(fallow_transport
  wire/page.cpp
  transport/arena.cpp transport/devices.cpp transport/mr_cache.cpp transport/locked_memory.cpp
  transport/rdma_link.cpp transport/peering.cpp transport/registry.cpp
  transport/shm/unix_listener.cpp transport/shm/link.cpp transport/shm/connect.cpp
  transport/tcp/connect.cpp transport/tcp/connection.cpp transport/tcp/send_queue.cpp
  USES fallow_base)
fallow_either(fallow_transport FALLOW_VERBS
  WITH transport/verbs/connection.cpp transport/verbs/domain.cpp transport/verbs/handshake.cpp
       transport/verbs/link.cpp
  USES PkgConfig::verbs WITHOUT transport/verbs/absent.cpp)
fallow_either(fallow_transport FALLOW_FABRIC
  WITH transport/fabric/endpoint.cpp transport/fabric/library.cpp transport/fabric/link.cpp
       transport/fabric/connect.cpp
  WITHOUT transport/fabric/absent.cpp)
target_include_directories(fallow_transport SYSTEM PUBLIC ${fabric_INCLUDE_DIRS})

fallow_part(fallow_peers
  worker/group/collective_channel.cpp worker/group/message_engine.cpp worker/group/rdma_peer_channel.cpp worker/group/operator.cpp worker/group/rank.cpp
  worker/group/reductions.cpp worker/group/shared_peer_channel.cpp worker/group/signature.cpp worker/group/tcp_peer_channel.cpp worker/group/transfers.cpp
  memory/memory_accessor.cpp memory/memory_segment.cpp memory/store.cpp memory/segment_accessor.cpp memory/segment_server.cpp transport/peer_connector.cpp transport/signaling.cpp
  USES fallow_transport)
# So that the reductions' loops are vectorised.
target_compile_options(fallow_peers PRIVATE $<$<CONFIG:Release>:-O3>)

fallow_part(fallow_wasm
  wasm/file_table.cpp wasm/folders.cpp wasm/functions.cpp wasm/imports.cpp wasm/instance.cpp
  wasm/module_info.cpp wasm/wasi.cpp wasm/wasi_files.cpp wasm/wasi_paths.cpp
  USES fallow_base)

fallow_part(fallow_worker
  worker/backtrace.cpp worker/checkpointer.cpp worker/debugger.cpp worker/exceptions.cpp
  worker/faults.cpp worker/invocation.cpp worker/library.cpp worker/module.cpp worker/peer_services.cpp
  worker/printing.cpp worker/private_folders.cpp worker/process_config.cpp worker/rfaas.cpp worker/server.cpp
  worker/shared_worker_loop.cpp worker/state_user.cpp worker/worker.cpp
  USES fallow_peers fallow_wasm)
fallow_hot_loop(worker/server.cpp)

# What a daemon's authentication needs, without gRPC.
fallow_part(fallow_access rpc/certificates.cpp rpc/authenticator.cpp rpc/key.cpp rpc/target.cpp
  http/settings.cpp http/tokens.cpp
  USES fallow_config OpenSSL::Crypto)
fallow_either(fallow_access FALLOW_MUNGE WITH rpc/munge.cpp USES PkgConfig::munge WITHOUT rpc/no_munge.cpp)
fallow_part(fallow_messages rpc/image_messages.cpp rpc/slurm_messages.cpp USES fallow_needs fallow_proto)
fallow_part(fallow_rpc rpc/client.cpp rpc/executor_server.cpp USES fallow_access fallow_messages fallow_stubs)
fallow_part(fallow_manager_rpc rpc/manager_server.cpp USES fallow_rpc ${FALLOW_GRPC_REFLECTION})

fallow_part(fallow_http http/metrics.cpp http/server.cpp USES fallow_access fallow_log)
target_link_libraries(fallow_http PRIVATE PkgConfig::http ${FALLOW_PROMETHEUS})
target_include_directories(fallow_http SYSTEM PRIVATE ${FALLOW_PROMETHEUS_HEADERS})

fallow_off_hot_path(fallow_config fallow_log fallow_command_line fallow_daemon fallow_node
                    fallow_needs fallow_tar fallow_access fallow_messages fallow_rpc fallow_manager_rpc fallow_http)
