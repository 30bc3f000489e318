fallow_part(fallow_ledger
  ledger/accounts.cpp ledger/inventory.cpp ledger/ledger.cpp ledger/queue.cpp USES fallow_base)
fallow_part(fallow_usage usage/audit.cpp usage/recorder.cpp usage/store.cpp
  USES fallow_log PkgConfig::sqlite nlohmann_json::nlohmann_json)

add_executable(fallow-manager
  service/main.cpp service/messages.cpp service/questions.cpp service/service.cpp
  service/settings.cpp)
target_link_libraries(fallow-manager PRIVATE
  fallow_ledger fallow_usage fallow_daemon fallow_manager_rpc)
fallow_off_hot_path(fallow_usage fallow-manager)
