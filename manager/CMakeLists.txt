fallow_part(fallow_ledger ledger/inventory.cpp ledger/ledger.cpp USES fallow_base)

add_executable(fallow-manager service/main.cpp service/service.cpp service/settings.cpp)
target_link_libraries(fallow-manager PRIVATE fallow_ledger fallow_daemon fallow_manager_rpc)
fallow_off_hot_path(fallow-manager)
