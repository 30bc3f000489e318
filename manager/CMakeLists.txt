fallow_part(fallow_ledger
  ledger/accounts.cpp ledger/inventory.cpp ledger/ledger.cpp ledger/queue.cpp ledger/stock.cpp
  USES fallow_needs)
fallow_part(fallow_usage usage/audit.cpp usage/recorder.cpp usage/store.cpp
  USES fallow_log PkgConfig::sqlite nlohmann_json::nlohmann_json)
fallow_part(fallow_slurm
  slurm/access.cpp slurm/controller.cpp slurm/errands.cpp slurm/fleet.cpp slurm/lending.cpp
  slurm/lists.cpp slurm/parse.cpp slurm/parse_jobs.cpp slurm/pilot_jobs.cpp
  USES fallow_config fallow_ledger fallow_node)

add_executable(fallow-manager
  service/main.cpp service/messages.cpp service/pilots.cpp service/questions.cpp
  service/registrar.cpp service/resident.cpp service/service.cpp service/settings.cpp)
target_link_libraries(fallow-manager PRIVATE
  fallow_slurm fallow_usage fallow_daemon fallow_manager_rpc)
fallow_off_hot_path(fallow_slurm fallow_usage fallow-manager)
# One unit, so that protobuf's headers are read once.
set_target_properties(fallow_slurm fallow-manager PROPERTIES UNITY_BUILD ON)
