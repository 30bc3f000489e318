# Writes OUTPUT, if it has changed, from VERSION, COMPILER and FLAGS. It runs in every build, so
# that the commit is never that of an earlier one.
set(commit "")
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/../.git)
  execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=*
                  WORKING_DIRECTORY ${CMAKE_CURRENT_LIST_DIR}
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT commit)
  set(commit unknown)
endif()
string(STRIP "${FLAGS}" FLAGS)
file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "benchmarks/build_facts.hpp"
fallow::bench::Facts fallow::bench::build_facts() {
  return {{"fallow", "@VERSION@"}, {"commit", "@commit@"}, {"compiler", "@COMPILER@"}, {"flags", R"flags(@FLAGS@)flags"}};
}
]])
