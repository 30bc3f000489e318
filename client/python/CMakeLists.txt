set(FALLOW_PYTHON_PACKAGE ${CMAKE_INSTALL_LIBDIR}/fallow/python/fallow CACHE STRING
    "Where the Python package is installed, from the prefix")
set(package ${PROJECT_BINARY_DIR}/python/fallow)

Python_add_library(fallow_python MODULE WITH_SOABI
  native/agent.cpp native/calls.cpp native/fingerprint.cpp native/memory.cpp native/module.cpp native/operations.cpp native/plain_data.cpp
  native/snapshot.cpp native/tasks.cpp)
target_link_libraries(fallow_python PRIVATE fallow::client fallow_base pybind11::headers)
# pip's package is above the prefix, which lies in it.
cmake_path(SET in_prefix NORMALIZE /package/_prefix/${FALLOW_PYTHON_PACKAGE})
file(RELATIVE_PATH package_to_lib ${in_prefix} /package/_prefix/${CMAKE_INSTALL_LIBDIR})
set_target_properties(fallow_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/${package_to_lib}")

file(GLOB sources CONFIGURE_DEPENDS fallow/*.py fallow/*.pyi fallow/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

install(TARGETS fallow_python DESTINATION ${FALLOW_PYTHON_PACKAGE})
install(FILES ${sources} DESTINATION ${FALLOW_PYTHON_PACKAGE})
# Users cannot write to a site's prefix, so each of their workers would compile the package again.
install(CODE "execute_process(COMMAND \"${Python_EXECUTABLE}\" -m compileall -q --invalidation-mode checked-hash
              -d fallow \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${FALLOW_PYTHON_PACKAGE}\")")
