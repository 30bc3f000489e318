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

set(programs hello monte_carlo poisson word_count)
set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "Leave out MPI's withdrawn C++ bindings")
find_package(MPI COMPONENTS C CXX QUIET)
if(MPI_FOUND)
  list(APPEND programs skewed_mpi)
endif()

foreach(program ${programs})
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE fallow::client)
endforeach()

if(MPI_FOUND)
  target_link_libraries(skewed_mpi PRIVATE MPI::MPI_CXX)
  # It has nothing of Fallow's: build it with fallow-mpicc too.
  add_executable(jacobi_mpi jacobi_mpi.c)
  target_link_libraries(jacobi_mpi PRIVATE MPI::MPI_C m)
  set_target_properties(jacobi_mpi PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()

set_target_properties(text kernels ${programs} PROPERTIES PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
