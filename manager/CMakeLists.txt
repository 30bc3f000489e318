fallow_part(fallow_scheduler
  scheduler/user_holdings.cpp scheduler/inventory.cpp scheduler/node_resources.cpp
  scheduler/placement.cpp scheduler/request_queue.cpp scheduler/scheduler.cpp
  scheduler/share_plan.cpp scheduler/share_reclaimer.cpp
  USES fallow_needs)
fallow_part(fallow_usage usage/audit.cpp usage/recorder.cpp usage/store.cpp
  USES fallow_log PkgConfig::sqlite nlohmann_json::nlohmann_json)
fallow_part(fallow_slurm
  slurm/access.cpp slurm/controller.cpp slurm/pilot_autoscaler.cpp slurm/lending.cpp
  slurm/lists.cpp slurm/parse.cpp slurm/parse_jobs.cpp slurm/pilot_jobs.cpp
  USES fallow_config fallow_scheduler fallow_node)

# The page is part of the program, which so serves no file.
foreach(name index.html page.css page.js parts.js pictures.js)
  file(READ web/page/${name} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS web/page/${name})
endforeach()
configure_file(web/assets.hpp.in ${PROJECT_BINARY_DIR}/made/manager/web/assets.hpp @ONLY)
fallow_part(fallow_web_service web/event_log.cpp web/status.cpp web/web_service.cpp
  USES fallow_scheduler fallow_rpc fallow_usage fallow_http)
target_include_directories(fallow_web_service PRIVATE ${PROJECT_BINARY_DIR}/made)

add_executable(fallow-manager
  service/main.cpp service/messages.cpp service/pilots.cpp service/admin_rpc.cpp
  service/slurm_authorizer.cpp service/slurm_monitor.cpp service/service.cpp service/settings.cpp
  service/drains.cpp)
target_link_libraries(fallow-manager PRIVATE
  fallow_slurm fallow_web_service fallow_daemon fallow_manager_rpc)
fallow_off_hot_path(fallow_slurm fallow_usage fallow_web_service fallow-manager)
