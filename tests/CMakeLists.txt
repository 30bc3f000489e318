find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(rigs ${CMAKE_CURRENT_SOURCE_DIR}/rigs)

fallow_functions(drill tests functions/drill.cpp)
fallow_functions(probe tests functions/probe.cpp)
fallow_functions(rfaas tests functions/rfaas.c)
fallow_functions(typed tests functions/typed.cpp)

fallow_part(fallow_test_support support/support.cpp USES fallow_base GTest::gmock GTest::gtest_main)

fallow_part(fallow_simulation unit/manager/simulation.cpp USES fallow_executor_core fallow_scheduler)
fallow_part(fallow_fuzz_targets fuzz/channels.cpp fuzz/targets.cpp
  USES fallow_client_core fallow_executor_core fallow_slurm)
target_compile_options(fallow_fuzz_targets PRIVATE -O0)
if(FALLOW_SANITIZE MATCHES "fuzzer")
  add_executable(fuzz fuzz/main.cpp)
  target_link_libraries(fuzz PRIVATE fallow_fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()

# fallow_test(NAME SOURCES... USES TARGETS...)
function(fallow_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" USES)
  add_executable(${name} ${test_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE fallow_test_support ${test_USES})
  target_compile_options(${name} PRIVATE -O0)
  add_dependencies(${name} tests_probe tests_rfaas)
endfunction()

fallow_test(common_test
  unit/common/base/config_test.cpp unit/common/base/event_loop_test.cpp unit/common/net/host_list_test.cpp
  unit/common/net/packet_socket_test.cpp
  unit/common/base/text_test.cpp unit/common/base/units_test.cpp unit/common/rpc/access_test.cpp
  unit/common/transport/arena_test.cpp unit/common/transport/tcp_test.cpp unit/common/wasm/folders_test.cpp unit/common/wire/codec_test.cpp
  unit/common/wire/page_test.cpp
  USES fallow_access fallow_config fallow_transport fallow_wasm rapidcheck)
fallow_test(parts_test
  unit/client/call_test.cpp unit/client/code_file_test.cpp unit/client/settings_test.cpp unit/client/deadlock_detector_test.cpp unit/executor/node_allocator_test.cpp
  unit/executor/code_cache_test.cpp unit/executor/environment_test.cpp unit/executor/output_test.cpp unit/executor/settings_test.cpp
  unit/executor/contention_test.cpp unit/executor/job_occupancy_test.cpp fuzz/finds_test.cpp unit/manager/pilot_autoscaler_test.cpp unit/manager/scheduler_test.cpp
  unit/manager/simulation_test.cpp unit/manager/slurm_test.cpp unit/manager/usage_test.cpp
  USES fallow_executor_core fallow_fuzz_targets fallow_simulation fallow_usage rapidcheck)
fallow_test(image_test
  unit/client/discovery_test.cpp unit/common/image/choice_test.cpp unit/executor/image_cache_test.cpp
  USES fallow_pack fallow_specialize rapidcheck)
fallow_test(items_test unit/client/items_test.cpp USES fallow_cli)
fallow_test(bench_test unit/benchmarks/report_test.cpp unit/benchmarks/statistics_test.cpp unit/benchmarks/workloads_test.cpp
  USES fallow_report fallow_workloads)
set(schedules 3000)
if(FALLOW_SANITIZE)
  set(schedules 100)  # Each is thirty times as slow.
endif()
target_compile_definitions(parts_test PRIVATE
  FALLOW_TESTS="${CMAKE_CURRENT_SOURCE_DIR}" FALLOW_SCHEDULES=${schedules})
# It has one thread, and TSan would find nothing.
if(NOT FALLOW_SANITIZE STREQUAL "thread")
  fallow_test(simulation_test unit/simulation/graph_simulation_test.cpp unit/simulation/lease_simulation_test.cpp
    unit/client/placement_test.cpp
    USES fallow_grant_state fallow_graph fallow_lease_state fallow_scheduler)
  math(EXPR schedules "${schedules} / 3")
  target_compile_definitions(simulation_test PRIVATE FALLOW_SCHEDULES=${schedules})
  target_compile_options(simulation_test PRIVATE $<$<CONFIG:Release>:-Og>)
  set(simulation simulation_test)
endif()
fallow_test(transport_test
  integration/dispatcher_test.cpp integration/payload_test.cpp
  integration/contract_test.cpp integration/handshake_test.cpp integration/bare_worker.cpp
  USES fallow_call fallow_peers)
add_dependencies(transport_test fallow-worker)

# What the sanitizers run: everything that needs no gRPC, whose Debian build they cannot see into.
set(core bench_test common_test image_test items_test parts_test transport_test ${simulation})
add_custom_target(core_tests DEPENDS ${core})
foreach(test ${core})
  gtest_discover_tests(${test} DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 120 LABELS core)
endforeach()

# The guest boots once for each of these, and runs the suites. `./dev test-release` runs the long ones.
function(fallow_guest_test name label)
  add_test(NAME Guest.${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND ${rigs}/with-rdma tests/vm/run-suites ${PROJECT_BINARY_DIR} ${ARGN})
  set_tests_properties(Guest.${name} PROPERTIES LABELS "${label};guest" TIMEOUT 2460
                       ENVIRONMENT "WITH_RDMA_MEMORY=6G;WITH_RDMA_TIMEOUT=2400")
endfunction()
if(FALLOW_SANITIZE)
  fallow_guest_test(Transports long sanitized)
else()
  fallow_guest_test(Quick system quick)
  set_tests_properties(Guest.Quick PROPERTIES COST 1000)
  fallow_guest_test(Suites long transports api idioms groups locked-memory faults)
  set_tests_properties(Guest.Suites PROPERTIES FIXTURES_REQUIRED drilled)
  # It needs the daemons, which core_tests leaves out.
  fallow_guest_test(Bench long bench long)
endif()

fallow_test(cgroups_test integration/cgroups_test.cpp USES fallow_cgroups)
add_test(NAME Cgroups COMMAND cgroups_test)

fallow_test(api_test integration/api/api_calls_test.cpp integration/api/api_lease_test.cpp USES fallow::client)
fallow_test(idioms_test
  integration/api/batch_test.cpp integration/api/checkpoint_test.cpp integration/api/exception_test.cpp
  integration/api/group_test.cpp integration/api/idioms_main.cpp integration/api/map_test.cpp integration/api/memory_test.cpp
  integration/api/shared_test.cpp integration/api/task_test.cpp integration/api/typed_test.cpp USES fallow::client)
add_dependencies(idioms_test tests_typed)
foreach(transport shm tcp fabric)
  foreach(suite Api Idioms)
    string(TOLOWER ${suite}_test program)
    add_test(NAME ${suite}.${transport}
             COMMAND fallow local --nodes 2 --cores 2 --memory 16G --transport ${transport} -- $<TARGET_FILE:${program}>
                     --gtest_filter=-*AHotOne*)
    set_tests_properties(${suite}.${transport} PROPERTIES TIMEOUT 600)
  endforeach()
  # A worker polls only on a core that nobody else wants.
  add_test(NAME Polling.${transport} COMMAND fallow local --transport ${transport} -- $<TARGET_FILE:api_test> --gtest_filter=*AHotOne*)
  set_tests_properties(Polling.${transport} PROPERTIES TIMEOUT 300 RUN_SERIAL ON LABELS alone)
endforeach()
# What a checkpoint holds is the same over every transport, and takes long to test.
set(left_out_over_tcp --ignore-glob=*/test_checkpoint_state.py)
foreach(transport shm tcp fabric)
  add_test(NAME Python.${transport}
           COMMAND fallow local --nodes 2 --cores 2 --memory 16G --transport ${transport} --
                   ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider ${left_out_over_${transport}}
                   ${CMAKE_CURRENT_SOURCE_DIR}/integration/python)
  set_tests_properties(Python.${transport} PROPERTIES TIMEOUT 600 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONDONTWRITEBYTECODE=1;FALLOW_PROBE=${CMAKE_CURRENT_BINARY_DIR}/probe.so")
endforeach()
find_package(MPI REQUIRED COMPONENTS C)
add_executable(drill_mpi system/programs/drill_mpi.cpp)
target_compile_definitions(drill_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_include_directories(drill_mpi PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(drill_mpi PRIVATE fallow::function MPI::MPI_C)
# What is compiled only on a node, or for Wasm. These are for the warnings and the linter.
add_library(mpi_bridge OBJECT ${FALLOW_BRIDGE_SOURCES})
add_library(mpi_mishaps OBJECT system/programs/mishaps.c)
add_library(mpi_tour OBJECT
  system/programs/tour/collectives.c system/programs/tour/communicators.c system/programs/tour/datatypes.c
  system/programs/tour/main.c system/programs/tour/messages.c)
add_library(wasm_hazards OBJECT system/programs/hazards.c)
add_library(wasm_support OBJECT ../client/tools/mpicc/sdk/support.c)
foreach(target mpi_bridge mpi_mishaps mpi_tour wasm_hazards)
  target_link_libraries(${target} PRIVATE fallow::function MPI::MPI_C)
endforeach()
set(same_as_mpi ${CMAKE_CURRENT_SOURCE_DIR}/system/same-as-mpi)
add_test(NAME Collectives.OpenMPI COMMAND ${same_as_mpi} record ${PROJECT_BINARY_DIR})
set_tests_properties(Collectives.OpenMPI PROPERTIES FIXTURES_SETUP drilled TIMEOUT 300)
foreach(transport shm tcp fabric)
  add_test(NAME Collectives.${transport}
           COMMAND fallow local --nodes 2 --cores 5 --memory 16G --transport ${transport} --
                   ${same_as_mpi} check ${PROJECT_BINARY_DIR})
endforeach()
set_tests_properties(Collectives.shm Collectives.tcp Collectives.fabric PROPERTIES TIMEOUT 300 FIXTURES_REQUIRED drilled)
set_tests_properties(Python.fabric Collectives.fabric PROPERTIES LABELS long)

# For the tests in system/ that pytest runs.
foreach(program chaos_load driver harvest_load)
  add_executable(${program} system/${program}.cpp)
  target_link_libraries(${program} PRIVATE fallow::client fallow_base)
  target_compile_options(${program} PRIVATE -Og)
endforeach()
add_executable(batch_job system/batch_job.cpp)
target_link_libraries(batch_job PRIVATE fallow_base)
# pytest builds it against an installed prefix. This is for the linter.
add_library(c_caller OBJECT system/programs/caller.c)
target_link_libraries(c_caller PRIVATE fallow::client)
