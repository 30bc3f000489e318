cmake_minimum_required(VERSION 3.25)
project(fallow VERSION 0.3.0 LANGUAGES C CXX
        DESCRIPTION "Call functions on a cluster's idle cores")

option(FALLOW_BUILD_TESTS "Build the tests" OFF)
option(FALLOW_WERROR "Treat warnings as errors" OFF)
option(FALLOW_PYTHON "Build the Python package" ON)
option(FALLOW_BENCH "Build fallow-bench, which needs libjpeg and zlib" ON)
set(FALLOW_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(manager)
add_subdirectory(executor)
add_subdirectory(client)
add_subdirectory(examples)
if(FALLOW_BENCH OR FALLOW_BUILD_TESTS)
  add_subdirectory(benchmarks)
endif()
include(cmake/Install.cmake)

if(FALLOW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
