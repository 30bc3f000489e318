find_package(JPEG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(MPI COMPONENTS C)

fallow_part(fallow_measure measure/load.cpp measure/machine.cpp measure/pairs.cpp measure/statistics.cpp USES fallow_base)
fallow_part(fallow_bare bare/path.cpp bare/shm.cpp bare/tcp.cpp USES fallow_transport)
fallow_either(fallow_bare FALLOW_VERBS WITH bare/verbs.cpp measure/verbs_counts.cpp WITHOUT bare/no_verbs.cpp)
fallow_either(fallow_bare FALLOW_FABRIC WITH bare/fabric.cpp WITHOUT bare/no_fabric.cpp)
fallow_part(fallow_grpc_peer peers/grpc.cpp USES fallow_base PkgConfig::grpc)
fallow_part(fallow_workloads
  workloads/black_scholes.cpp workloads/compression.cpp workloads/graphs.cpp workloads/thumbnail.cpp
  USES fallow_base JPEG::JPEG ZLIB::ZLIB)
fallow_part(fallow_report
  report/changes.cpp report/combine.cpp report/csv.cpp report/html.cpp report/json.cpp report/plot.cpp report/report.cpp report/table.cpp
  USES fallow_measure nlohmann_json::nlohmann_json)
fallow_off_hot_path(fallow_report)

# What the workers run: lib/fallow/NAME.so. Each is apart so that it needs few libraries on a node.
function(bench_functions name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" USES)
  add_library(fallow_${name} MODULE ${part_UNPARSED_ARGUMENTS})
  target_include_directories(fallow_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(fallow_${name} PRIVATE fallow::function ${part_USES})
  set_target_properties(fallow_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow)
  install(TARGETS fallow_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/fallow)
  add_dependencies(fallow-bench fallow_${name})
endfunction()

add_executable(fallow-bench
  experiments/calls.cpp experiments/cold.cpp experiments/groups.cpp experiments/idleness.cpp
  experiments/manager.cpp experiments/memory.cpp experiments/peers.cpp experiments/sharing.cpp experiments/spread.cpp
  experiments/task_graphs.cpp experiments/workloads.cpp main.cpp peers/mpi.cpp registry.cpp fixture.cpp bench_run.cpp)
target_link_libraries(fallow-bench PRIVATE
  fallow::client fallow_bare fallow_client_core fallow_command_line fallow_coprocess fallow_grpc_peer fallow_report fallow_workloads)
target_compile_definitions(fallow-bench PRIVATE FALLOW_BIN_TO_LIB="${bin_to_lib}")

string(TOUPPER ${CMAKE_BUILD_TYPE} build_type)
set(flags "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${build_type}}")
if(FALLOW_SANITIZE)
  string(APPEND flags " -O0 -fsanitize=${FALLOW_SANITIZE}")
endif()
set(facts ${CMAKE_CURRENT_BINARY_DIR}/build_facts.cpp)
add_custom_target(fallow_build_facts BYPRODUCTS ${facts} VERBATIM COMMAND ${CMAKE_COMMAND}
  -DOUTPUT=${facts} -DVERSION=${PROJECT_VERSION} "-DFLAGS=${flags}"
  "-DCOMPILER=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" -P ${CMAKE_CURRENT_SOURCE_DIR}/build_facts.cmake)
target_sources(fallow-bench PRIVATE ${facts})
set_source_files_properties(${facts} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(fallow-bench fallow_build_facts)

add_library(fallow_far_ends OBJECT functions/bare.cpp functions/plain.cpp)
target_link_libraries(fallow_far_ends PUBLIC fallow_bare)
bench_functions(bench_plain functions/plain.cpp)
bench_functions(bench functions/probes.cpp functions/ranks.cpp USES fallow_far_ends fallow_measure)
bench_functions(bench_grpc functions/grpc.cpp USES fallow_far_ends fallow_grpc_peer)
bench_functions(bench_workloads functions/workloads.cpp USES fallow_workloads)

configure_file(peers/graphs.py ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow/bench_graphs.py COPYONLY)
install(FILES peers/graphs.py DESTINATION ${CMAKE_INSTALL_LIBDIR}/fallow RENAME bench_graphs.py)

# Apart, since protobuf forbids a second copy of libfallow's messages.
add_executable(fallow-bench-manager peers/manager_main.cpp ../executor/service/unsent_file.cpp ../executor/service/manager_client.cpp)
target_link_libraries(fallow-bench-manager PRIVATE fallow_client_core fallow_executor_core fallow_measure fallow_rpc)
fallow_off_hot_path(fallow-bench-manager)
install(TARGETS fallow-bench fallow-bench-manager)

if(MPI_C_FOUND)
  add_executable(fallow-bench-mpi peers/mpi_main.cpp)
  target_compile_definitions(fallow-bench-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(fallow-bench-mpi PRIVATE fallow_measure MPI::MPI_C)
  set_target_properties(fallow-bench-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS fallow-bench-mpi)
endif()

if(FALLOW_BUILD_TESTS)
  # modules.sh builds it. This is for the warnings and the linter.
  add_library(mpi_pair OBJECT peers/pair.c)
  target_link_libraries(mpi_pair PRIVATE MPI::MPI_C)
  foreach(program idioms images modules)
    add_executable(${program} ${program}.cpp)
    target_link_libraries(${program} PRIVATE fallow::client fallow_coprocess fallow_measure)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
endif()
