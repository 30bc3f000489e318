# It links no library that a worker would not load anyway.
fallow_part(fallow_sandbox sandbox/container.cpp cache/image_cache.cpp worker/enter.cpp worker/sandboxed_launch.cpp
  worker/program.cpp worker/wrapper.cpp
  USES fallow_needs nlohmann_json::nlohmann_json)
add_executable(fallow-worker worker/main.cpp)
target_link_libraries(fallow-worker PRIVATE fallow_worker fallow_sandbox)

fallow_part(fallow_specialize
  tools/specialize/build.cpp tools/specialize/glue.cpp tools/specialize/kit.cpp tools/specialize/module.cpp tools/specialize/unpacker.cpp
  USES fallow_node fallow_sandbox fallow_tar fallow_wasm)
fallow_embed(fallow_specialize executor/tools/specialize/compiled_header.hpp kCompiledHeader ../common/wasm/compiled.h)
add_executable(fallow-specialize tools/specialize/main.cpp)
target_link_libraries(fallow-specialize PRIVATE fallow_specialize)

# It links no MPI: the bridge is compiled on the node, with the site's.
add_executable(fallow-wasm tools/wasm/builds.cpp tools/wasm/main.cpp tools/wasm/program.cpp)
target_link_libraries(fallow-wasm PRIVATE fallow_command_line fallow_specialize)
set(bridge bridge.h collectives.c communicators.c datatypes.c environment.c guest.h handles.c messages.c
           operators.c requests.c topologies.c)
list(TRANSFORM bridge PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/tools/wasm/bridge/)
fallow_embed(fallow-wasm executor/tools/wasm/bridge_sources.hpp kBridgeSources ${bridge})
set(FALLOW_BRIDGE_SOURCES ${bridge} PARENT_SCOPE)

# Apart, so that a prolog loads few libraries.
fallow_part(fallow_cgroups sandbox/cgroups.cpp sandbox/gpus.cpp USES fallow_own_cgroup)

# The parts that need no gRPC.
fallow_part(fallow_executor_core
  allocator/node_allocator.cpp allocator/reclaim_plan.cpp cache/code_cache.cpp grant/environment.cpp config/image_settings.cpp
  process/last_output.cpp process/output.cpp process/output_pipes.cpp cache/layer_fetcher.cpp process/signaling_relay.cpp config/settings.cpp process/warm_pool.cpp process/worker_process.cpp
  process/launcher.cpp process/launcher_main.cpp process/priority.cpp process/worker_pages.cpp
  contention/activity.cpp contention/memory_probe.cpp contention/resctrl.cpp contention/working_sets.cpp
  sandbox/scratch.cpp sandbox/scratch_meter.cpp
  slurm/hook_server.cpp config/job_part.cpp slurm/job_occupancy.cpp
  USES fallow_access fallow_cgroups fallow_config fallow_digest fallow_log fallow_node fallow_transport)

fallow_part(fallow_grant_state grant/grant_state.cpp USES fallow_executor_core fallow_proto)

add_executable(fallow-executor
  contention/throttle.cpp grant/sandbox_request.cpp grant/grant_session.cpp grant/worker_starter.cpp service/main.cpp
  service/manager_client.cpp service/node_metrics.cpp service/scratch_guard.cpp service/service.cpp
  service/unsent_file.cpp slurm/plugin_monitor.cpp slurm/slurm_reclaimer.cpp)
target_link_libraries(fallow-executor PRIVATE fallow_grant_state fallow_daemon fallow_rpc fallow_http)

add_executable(fallow-hook tools/hook/main.cpp)
target_link_libraries(fallow-hook PRIVATE fallow_cgroups fallow_command_line)
fallow_off_hot_path(fallow_cgroups fallow_executor_core fallow_grant_state fallow-executor fallow-hook fallow_sandbox fallow_specialize
                    fallow-specialize fallow-wasm)
