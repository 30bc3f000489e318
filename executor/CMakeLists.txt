add_executable(fallow-worker worker/main.cpp)
target_link_libraries(fallow-worker PRIVATE fallow_runtime)

# The parts that need no gRPC.
fallow_part(fallow_executor_core
  daemon/book.cpp daemon/code_cache.cpp daemon/environment.cpp daemon/output.cpp
  daemon/settings.cpp daemon/spares.cpp daemon/worker_process.cpp
  launcher/launcher.cpp launcher/nursery.cpp
  sandbox/cgroups.cpp sandbox/gpus.cpp sandbox/scratch.cpp
  slurm/hook_door.cpp slurm/job_part.cpp slurm/tenancy.cpp
  USES fallow_access fallow_config fallow_digest fallow_log fallow_node fallow_transport)

add_executable(fallow-executor
  daemon/main.cpp daemon/reclaim.cpp daemon/service.cpp daemon/session.cpp daemon/uplink.cpp
  slurm/steward.cpp)
target_link_libraries(fallow-executor PRIVATE fallow_executor_core fallow_daemon fallow_rpc)

add_executable(fallow-hook hook/main.cpp)
target_link_libraries(fallow-hook PRIVATE fallow_executor_core fallow_command_line)
fallow_off_hot_path(fallow_executor_core fallow-executor fallow-hook)
