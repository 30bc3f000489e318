# The parts that need no gRPC.
fallow_part(fallow_client_core
  lib/code_file.cpp lib/depot.cpp lib/dialer.cpp lib/image_code.cpp lib/matchmaker.cpp
  lib/own_program.cpp
  lib/plan.cpp lib/private_cluster.cpp lib/renewer.cpp lib/roster.cpp lib/sandbox_plan.cpp lib/settings.cpp
  lib/token.cpp lib/vigil.cpp
  USES fallow_access fallow_config fallow_image fallow_runtime)
target_include_directories(fallow_client_core PUBLIC include)

fallow_part(fallow_keeper
  lib/connection.cpp lib/crew.cpp lib/joining.cpp lib/keeper.cpp lib/lease_state.cpp lib/member.cpp
  lib/notes.cpp lib/partings.cpp lib/start_order.cpp
  USES fallow_client_core fallow_rpc)
add_library(fallow_client_objects OBJECT
  lib/calls.cpp lib/group_call.cpp lib/lease.cpp lib/memory.cpp lib/serving.cpp lib/waiting.cpp)
target_link_libraries(fallow_client_objects PUBLIC fallow_keeper)

add_library(fallow_client SHARED lib/c_api.cpp)
add_library(fallow::client ALIAS fallow_client)
target_link_libraries(fallow_client PRIVATE fallow_client_objects PUBLIC fallow::function)
target_include_directories(fallow_client INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(fallow_client INTERFACE cxx_std_20)
# It is never unloaded: gRPC's threads outlive every Client.
target_link_options(fallow_client PRIVATE
  -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/lib/exports.map,-z,nodelete,-Bsymbolic-functions)
# Options grow from one release to the next, so a program keeps the library that it was built with.
set_target_properties(fallow_client PROPERTIES
  OUTPUT_NAME fallow EXPORT_NAME client VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/lib/exports.map)

fallow_part(fallow_cli
  cli/files.cpp cli/interrupts.cpp cli/job_step.cpp cli/lease_options.cpp cli/lines.cpp cli/progress.cpp
  cli/error_relay.cpp cli/results_folder.cpp cli/named_files.cpp cli/run_folder.cpp cli/ssh_host.cpp cli/tool_output.cpp
  USES fallow_client_core fallow_command_line fallow_node)

fallow_part(fallow_mpicc mpicc/compiler.cpp mpicc/options.cpp USES fallow_node)
target_compile_definitions(fallow_mpicc PRIVATE FALLOW_BIN_TO_LIB="${bin_to_lib}")
foreach(compiler fallow-mpicc fallow-mpicxx)
  add_executable(${compiler} mpicc/main.cpp)
  target_compile_definitions(${compiler} PRIVATE FALLOW_IS_CXX=$<IF:$<STREQUAL:${compiler},fallow-mpicxx>,true,false>)
  target_link_libraries(${compiler} PRIVATE fallow_mpicc)
endforeach()
# What they compile against. It has its own copy of the headers, since clang must not see /usr/include.
set(sdk ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow/wasm)
foreach(file include/fstream include/mpi.h include/pthread.h include/stdio.h include/stdlib.h include/unistd.h
             support.c throw.cpp)
  configure_file(mpicc/sdk/${file} ${sdk}/${file} COPYONLY)
endforeach()
# For configure scripts, which look for a function by linking it without its header.
file(READ mpicc/sdk/include/mpi.h mpi_header)
string(REGEX MATCHALL "\nFALLOW_MPI(\\(|_GIVING\\(double, )[A-Za-z_]+" imports "${mpi_header}")
list(TRANSFORM imports REPLACE ".*[( ]" "MPI_")
list(JOIN imports "\n" imports)
file(CONFIGURE OUTPUT ${sdk}/imports.txt CONTENT "${imports}\n")
file(GLOB_RECURSE headers RELATIVE ${PROJECT_SOURCE_DIR}/common ../common/include/*.h ../common/include/*.hpp)
foreach(file ${headers})
  configure_file(../common/${file} ${sdk}/${file} COPYONLY)
endforeach()

add_library(fallow_tool MODULE cli/tool.cpp)
target_link_libraries(fallow_tool PRIVATE fallow_base)
set_target_properties(fallow_tool PROPERTIES PREFIX "" OUTPUT_NAME tool
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow)

add_library(fallow_probe MODULE doctor/probe.c)
target_link_libraries(fallow_probe PRIVATE fallow::function)
target_include_directories(fallow_probe PRIVATE ${PROJECT_SOURCE_DIR})
set_target_properties(fallow_probe PROPERTIES PREFIX "" OUTPUT_NAME doctor
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow)
fallow_part(fallow_doctor
  doctor/calls.cpp doctor/cluster.cpp doctor/findings.cpp doctor/machine.cpp doctor/node.cpp doctor/slurm.cpp
  doctor/wasm.cpp
  USES fallow_client_core fallow_mpicc fallow_rpc)

# It takes the library's objects, not the library: protobuf forbids two copies of a message.
add_executable(fallow
  cli/batch.cpp cli/doctor.cpp cli/guest.cpp cli/image.cpp cli/invoke.cpp cli/listings.cpp cli/local.cpp cli/main.cpp
  cli/map.cpp cli/operations.cpp cli/pilot.cpp cli/reach.cpp cli/run.cpp cli/up.cpp cli/usage.cpp)
add_dependencies(fallow fallow_probe fallow_tool)
target_compile_definitions(fallow PRIVATE FALLOW_BIN_TO_LIB="${bin_to_lib}")
target_link_libraries(fallow PRIVATE
  fallow_client_objects fallow_cli fallow_doctor)

fallow_part(fallow_pack
  pack/binary_kind.cpp pack/bitcode.cpp pack/cmake_syntax.cpp pack/discovery.cpp pack/ir_kind.cpp
  pack/levels.cpp pack/prebuilt.cpp pack/project.cpp pack/script.cpp pack/source_kind.cpp
  pack/sources.cpp pack/stage.cpp pack/switches.cpp pack/units.cpp pack/variants.cpp pack/wasm_kind.cpp
  pack/writer.cpp
  USES fallow_client_core fallow_mpicc fallow_tar)
fallow_embed(fallow_pack client/pack/function_header.hpp kFunctionHeader ../common/include/fallow/function.h)
add_executable(fallow-image
  pack/build_command.cpp pack/discover_command.cpp pack/inspect_command.cpp pack/main.cpp pack/nodes.cpp
  pack/tune_command.cpp)
target_link_libraries(fallow-image PRIVATE fallow_client_objects fallow_cli fallow_pack)
fallow_off_hot_path(fallow_client_core fallow_keeper fallow_cli fallow fallow_doctor fallow_mpicc fallow_pack fallow-image)

if(FALLOW_PYTHON)
  add_subdirectory(python)
endif()
