fallow_part(fallow_agent_client
  agent/agent_client.cpp agent/agent_start.cpp agent/messages.cpp agent/state_client.cpp agent/state_folder.cpp
  agent/stream.cpp agent/submission.cpp
  USES fallow_digest OpenSSL::SSL)
target_include_directories(fallow_agent_client PUBLIC include)
fallow_part(fallow_call
  call/batch.cpp call/call_queue.cpp call/channel.cpp call/dispatcher.cpp call/inflight_calls.cpp call/progress_thread.cpp
  call/retry.cpp call/state_relay.cpp call/thrown.cpp
  USES fallow_agent_client fallow_transport)
fallow_hot_loop(call/channel.cpp)
fallow_part(fallow_image code/image_description.cpp code/image_layout.cpp code/image_registry.cpp
  USES fallow_digest fallow_needs nlohmann_json::nlohmann_json)
fallow_part(fallow_coprocess tools/cli/coprocess.cpp USES fallow_base)

# The parts that need neither gRPC nor protobuf.
fallow_part(fallow_client_core
  api/settings.cpp code/code_file.cpp code/image_code.cpp code/own_program.cpp code/sandbox_spec.cpp
  group/deadlock_detector.cpp group/group_membership.cpp lease/connection_broker.cpp lease/dialer.cpp
  lease/lease_spec.cpp lease/token.cpp lease/worker_output.cpp local/private_cluster.cpp memory/memory_directory.cpp
  USES fallow_access fallow_call fallow_config fallow_image fallow_worker)
target_include_directories(fallow_client_core PUBLIC include)

fallow_part(fallow_lease_state
  lease/grant_state.cpp lease/guest_source.cpp lease/lease_state.cpp lease/lease_term.cpp lease/owner_source.cpp
  lease/start_request.cpp lease/transport_choice.cpp lease/worker_state.cpp
  USES fallow_client_core fallow_messages)
fallow_part(fallow_graph task/actor_log.cpp task/actor_table.cpp task/graph.cpp task/placement.cpp task/suspensions.cpp USES fallow_base)
target_include_directories(fallow_graph PUBLIC include)
fallow_part(fallow_objects
  object/object_directory.cpp object/object_reader.cpp object/object_server.cpp object/object_service.cpp
  object/object_store.cpp
  USES fallow_client_core)
target_include_directories(fallow_objects SYSTEM PRIVATE ${FALLOW_XXHASH_HEADERS})
fallow_part(fallow_tasks task/frame.cpp task/graph_call.cpp task/remote_graph.cpp task/task_host.cpp task/task_runner.cpp USES fallow_graph fallow_objects)
fallow_part(fallow_lease
  api/connection.cpp api/lease_handle.cpp lease/call_watchdog.cpp lease/grant_client.cpp
  lease/lease_controller.cpp lease/worker_channels.cpp
  USES fallow_lease_state fallow_rpc fallow_tasks)
add_library(fallow_client_objects OBJECT
  agent/stored_calls.cpp
  api/calls.cpp api/group_call.cpp api/lease.cpp api/map_window.cpp api/memory.cpp api/named.cpp api/serving.cpp api/waiting.cpp)
target_link_libraries(fallow_client_objects PUBLIC fallow_lease)

add_library(fallow_client SHARED api/c_api.cpp)
add_library(fallow::client ALIAS fallow_client)
target_link_libraries(fallow_client PRIVATE fallow_client_objects PUBLIC fallow::function)
target_include_directories(fallow_client INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(fallow_client INTERFACE cxx_std_20)
# It is never unloaded: gRPC's threads outlive every Client.
target_link_options(fallow_client PRIVATE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map,-z,nodelete,-Bsymbolic-functions)
# Options grow from one release to the next, so a program keeps the library that it was built with.
set_target_properties(fallow_client PROPERTIES
  OUTPUT_NAME fallow EXPORT_NAME client VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)

fallow_part(fallow_file_use tools/run/file_use.cpp tools/run/kept_programs.cpp USES fallow_base)
fallow_part(fallow_csv tools/run/csv_reader.cpp USES fallow_base)
target_include_directories(fallow_csv SYSTEM PRIVATE ${FALLOW_BOOST_HEADERS})
fallow_part(fallow_cli
  tools/cli/files.cpp tools/cli/interrupts.cpp tools/cli/item_printer.cpp tools/cli/kept_code.cpp tools/cli/job_step.cpp tools/cli/lease_options.cpp tools/cli/lines.cpp tools/cli/progress.cpp
  tools/cli/error_relay.cpp tools/cli/results_folder.cpp tools/cli/ssh_host.cpp
  tools/run/resume_check.cpp tools/run/run_folder.cpp tools/run/tool_output.cpp tools/run/use_records.cpp
  tools/run/array_spec.cpp tools/run/command_template.cpp tools/run/input_table.cpp tools/run/items.cpp tools/run/job_log.cpp
  tools/run/variables.cpp
  USES fallow_client_core fallow_command_line fallow_coprocess fallow_csv fallow_file_use fallow_node)

fallow_part(fallow_mpicc tools/mpicc/compiler.cpp tools/mpicc/options.cpp USES fallow_node)
target_compile_definitions(fallow_mpicc PRIVATE FALLOW_BIN_TO_LIB="${bin_to_lib}")
foreach(compiler fallow-mpicc fallow-mpicxx)
  add_executable(${compiler} tools/mpicc/main.cpp)
  target_compile_definitions(${compiler} PRIVATE FALLOW_IS_CXX=$<IF:$<STREQUAL:${compiler},fallow-mpicxx>,true,false>)
  target_link_libraries(${compiler} PRIVATE fallow_mpicc)
endforeach()
# What they compile against. It has its own copy of the headers, since clang must not see /usr/include.
set(sdk ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow/wasm)
foreach(file include/fstream include/mpi.h include/pthread.h include/stdio.h include/stdlib.h include/unistd.h
             numbers.cpp support.c throw.cpp)
  configure_file(tools/mpicc/sdk/${file} ${sdk}/${file} COPYONLY)
endforeach()
# For configure scripts, which look for a function by linking it without its header.
file(READ tools/mpicc/sdk/include/mpi.h mpi_header)
string(REGEX MATCHALL "\nFALLOW_MPI(\\(|_GIVING\\(double, )[A-Za-z_]+" imports "${mpi_header}")
list(TRANSFORM imports REPLACE ".*[( ]" "MPI_")
list(JOIN imports "\n" imports)
file(CONFIGURE OUTPUT ${sdk}/imports.txt CONTENT "${imports}\n")
file(GLOB_RECURSE headers RELATIVE ${PROJECT_SOURCE_DIR}/common ../common/include/*.h ../common/include/*.hpp)
foreach(file ${headers})
  configure_file(../common/${file} ${sdk}/${file} COPYONLY)
endforeach()

fallow_part(fallow_used_files tools/run/module_searches.cpp tools/run/used_files.cpp USES fallow_file_use)
string(COMPARE EQUAL "${CMAKE_SYSTEM_PROCESSOR}" x86_64 is_x86_64)
fallow_either(fallow_used_files is_x86_64
  WITH tools/run/restart_tracer.cpp tools/run/seccomp_file_watch.cpp tools/run/system_calls.cpp
  WITHOUT tools/run/no_file_watch.cpp)
add_library(fallow_tool MODULE tools/run/checkpoint_folder.cpp tools/run/line_folder.cpp tools/run/diverted_output.cpp
            tools/run/worker.cpp)
target_link_libraries(fallow_tool PRIVATE fallow_used_files)
set_target_properties(fallow_tool PROPERTIES PREFIX "" OUTPUT_NAME tool
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow)

add_library(fallow_probe MODULE tools/doctor/probe.c)
target_link_libraries(fallow_probe PRIVATE fallow::function)
target_include_directories(fallow_probe PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(fallow_probe PROPERTIES PREFIX "" OUTPUT_NAME doctor
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow)
fallow_part(fallow_doctor
  tools/doctor/calls.cpp tools/doctor/cluster.cpp tools/doctor/findings.cpp tools/doctor/machine.cpp tools/doctor/node.cpp tools/doctor/slurm.cpp
  tools/doctor/slurm_plugin.cpp
  tools/doctor/wasm.cpp
  USES fallow_client_core fallow_mpicc fallow_rpc)

# It takes the library's objects, not the library: protobuf forbids two copies of a message.
add_executable(fallow
  tools/cli/batch.cpp tools/cli/doctor.cpp tools/cli/user_command.cpp tools/cli/other_programs.cpp tools/cli/invoke.cpp tools/cli/listings.cpp tools/cli/local.cpp tools/cli/main.cpp
  tools/cli/map.cpp tools/cli/operations.cpp tools/cli/pilot.cpp tools/cli/cluster_network.cpp tools/cli/run.cpp tools/cli/up.cpp tools/cli/usage.cpp
  tools/cli/batch_commands.cpp tools/cli/batch_journal.cpp tools/cli/batch_logs.cpp tools/cli/detach.cpp
  tools/cli/function_commands.cpp tools/cli/state_commands.cpp tools/cli/stored_batch.cpp)
set_target_properties(fallow PROPERTIES STATIC_GRPC ON)
add_dependencies(fallow fallow-agent fallow_probe fallow_tool)
target_compile_definitions(fallow PRIVATE FALLOW_BIN_TO_LIB="${bin_to_lib}")
target_link_libraries(fallow PRIVATE
  fallow_client_objects fallow_cli fallow_doctor)

add_executable(fallow-agent
  tools/agent/async_calls.cpp tools/agent/batch_store.cpp tools/agent/batches.cpp tools/agent/functions.cpp
  tools/agent/http_endpoint.cpp tools/agent/journal.cpp tools/agent/main.cpp tools/agent/ownership.cpp
  tools/agent/serve_command.cpp tools/agent/server.cpp tools/agent/state_loop.cpp tools/agent/state_store.cpp tools/agent/warm_function.cpp)
target_link_libraries(fallow-agent PRIVATE fallow_client_objects fallow_command_line PkgConfig::http PkgConfig::sqlite)

fallow_part(fallow_pack
  tools/image/binary_kind.cpp tools/image/bitcode.cpp tools/image/cmake_syntax.cpp tools/image/discovery.cpp tools/image/ir_kind.cpp
  tools/image/levels.cpp tools/image/prebuilt.cpp tools/image/project.cpp tools/image/script.cpp tools/image/source_kind.cpp
  tools/image/sources.cpp tools/image/stage.cpp tools/image/switches.cpp tools/image/units.cpp tools/image/variants.cpp tools/image/wasm_kind.cpp
  tools/image/writer.cpp
  USES fallow_client_core fallow_mpicc fallow_tar)
fallow_embed(fallow_pack client/tools/image/function_header.hpp kFunctionHeader ../common/include/fallow/function.h)
add_executable(fallow-image
  tools/image/build_command.cpp tools/image/discover_command.cpp tools/image/inspect_command.cpp tools/image/main.cpp tools/image/nodes.cpp
  tools/image/tune_command.cpp)
target_link_libraries(fallow-image PRIVATE fallow_client_objects fallow_cli fallow_pack)
fallow_off_hot_path(fallow_image fallow_client_core fallow_lease_state fallow_lease fallow_objects
                    fallow_cli fallow fallow_doctor fallow_mpicc fallow_pack fallow-image)

if(FALLOW_PYTHON)
  add_subdirectory(python)
endif()
