# A project of its own too: copy this folder, and build it against an installed Fallow.
cmake_minimum_required(VERSION 3.20)
project(fallow_examples LANGUAGES C CXX)
if(NOT TARGET fallow::client)
  find_package(fallow REQUIRED)
endif()

add_library(text MODULE text.c)
target_link_libraries(text PRIVATE fallow::function)

# kernels/ is meant for `fallow image build`. This is the same code as one portable library.
add_library(kernels MODULE kernels/heat.c kernels/matmul.c kernels/nbody.c)
target_link_libraries(kernels PRIVATE fallow::function m)

foreach(program hello word_count)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE fallow::client)
endforeach()

set_target_properties(text kernels hello word_count PROPERTIES PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
