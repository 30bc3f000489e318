# It links no library that a worker would not load anyway.
fallow_part(fallow_sandbox sandbox/container.cpp specialize/cache.cpp worker/enter.cpp worker/inside.cpp
  worker/program.cpp
  USES fallow_needs nlohmann_json::nlohmann_json)
add_executable(fallow-worker worker/main.cpp)
target_link_libraries(fallow-worker PRIVATE fallow_runtime fallow_sandbox)

fallow_part(fallow_specialize
  specialize/build.cpp specialize/glue.cpp specialize/kit.cpp specialize/module.cpp specialize/unpacker.cpp
  USES fallow_node fallow_sandbox fallow_tar fallow_wasm)
fallow_embed(fallow_specialize executor/specialize/compiled_header.hpp kCompiledHeader ../common/wasm/compiled.h)
add_executable(fallow-specialize specialize/main.cpp)
target_link_libraries(fallow-specialize PRIVATE fallow_specialize)

# It links no MPI: the bridge is compiled on the node, with the site's.
add_executable(fallow-wasm mpi/builds.cpp mpi/main.cpp mpi/program.cpp)
target_link_libraries(fallow-wasm PRIVATE fallow_command_line fallow_specialize)
set(bridge bridge.h collectives.c communicators.c datatypes.c environment.c guest.h handles.c messages.c
           operators.c requests.c topologies.c)
list(TRANSFORM bridge PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/mpi/bridge/)
fallow_embed(fallow-wasm executor/mpi/bridge_sources.hpp kBridgeSources ${bridge})
set(FALLOW_BRIDGE_SOURCES ${bridge} PARENT_SCOPE)

# Apart, so that a prolog loads few libraries.
fallow_part(fallow_cgroups sandbox/cgroups.cpp sandbox/gpus.cpp USES fallow_own_cgroup)

# The parts that need no gRPC.
fallow_part(fallow_executor_core
  daemon/book.cpp daemon/code_cache.cpp daemon/environment.cpp daemon/image_settings.cpp
  daemon/output.cpp daemon/output_pipes.cpp daemon/porter.cpp daemon/relay.cpp daemon/settings.cpp daemon/spares.cpp daemon/worker_process.cpp
  launcher/launcher.cpp launcher/nursery.cpp
  sandbox/scratch.cpp sandbox/scratch_meter.cpp
  slurm/hook_door.cpp slurm/job_part.cpp slurm/tenancy.cpp
  USES fallow_access fallow_cgroups fallow_config fallow_digest fallow_log fallow_node fallow_transport)

add_executable(fallow-executor
  daemon/containment.cpp daemon/entry_order.cpp daemon/guests.cpp daemon/main.cpp daemon/reclaim.cpp
  daemon/scratch_guard.cpp daemon/service.cpp daemon/session.cpp daemon/tally.cpp daemon/unsent_file.cpp
  daemon/uplink.cpp slurm/steward.cpp)
target_link_libraries(fallow-executor PRIVATE fallow_executor_core fallow_daemon fallow_rpc fallow_web)

add_executable(fallow-hook hook/main.cpp)
target_link_libraries(fallow-hook PRIVATE fallow_cgroups fallow_command_line)
fallow_off_hot_path(fallow_cgroups fallow_executor_core fallow-executor fallow-hook fallow_sandbox fallow_specialize
                    fallow-specialize fallow-wasm)
