fallow_part(fallow_bare bare/fabric.cpp bare/path.cpp bare/shm.cpp bare/verbs.cpp USES fallow_transport)

add_library(fallow_bench_functions MODULE functions.cpp)
target_link_libraries(fallow_bench_functions PRIVATE fallow_bare)
set_target_properties(fallow_bench_functions PROPERTIES PREFIX "" OUTPUT_NAME bench
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/fallow)

add_executable(fallow-bench latency.cpp main.cpp pairs.cpp report.cpp)
target_link_libraries(fallow-bench PRIVATE
  fallow::client fallow_bare fallow_command_line nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp report.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Og>)
target_compile_definitions(fallow-bench PRIVATE FALLOW_BIN_TO_LIB="${bin_to_lib}")

if(FALLOW_BUILD_TESTS)
  foreach(program idioms images)
    add_executable(${program} ${program}.cpp pairs.cpp)
    target_link_libraries(${program} PRIVATE fallow::client fallow_base)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endforeach()
endif()
