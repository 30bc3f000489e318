set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Each target is one unit, since most of a file's time goes into other projects' headers.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The build tree has the shape of an installed prefix, so programs find each other in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

find_program(FALLOW_CCACHE ccache)
if(FALLOW_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With relative paths, a second checkout, such as pip's, finds what the first has compiled.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${FALLOW_CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wconversion -fstack-protector-strong)
add_link_options(-Wl,--as-needed,-z,relro,-z,now)
if(FALLOW_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 sees overlaps and uninitialised values inside std::string and std::variant.
  add_compile_options(-Wshadow=local -Wno-restrict -Wno-maybe-uninitialized)
  # It takes each file of a unit for a header.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()

if(FALLOW_SANITIZE)
  add_compile_options(-O0 -g1 -fsanitize=${FALLOW_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${FALLOW_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # The fences that TSan cannot follow order one process against another.
    add_compile_options(-Wno-tsan)
  endif()
endif()

# A static library of Fallow's own: fallow_part(NAME SOURCES... [USES TARGETS...]).
function(fallow_part name)
  cmake_parse_arguments(PARSE_ARGV 1 part "" "" USES)
  add_library(${name} STATIC ${part_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${part_USES})
endfunction()

# What differs if OPTION leaves a library out:
# fallow_either(NAME OPTION WITH SOURCES... [USES TARGETS...] WITHOUT SOURCES...).
function(fallow_either name option)
  cmake_parse_arguments(PARSE_ARGV 2 part "" "" "WITH;USES;WITHOUT")
  if(${option})
    target_sources(${name} PRIVATE ${part_WITH})
    target_link_libraries(${name} PUBLIC ${part_USES})
    # Built with the tests, so that they stay sound and are linted.
    if(FALLOW_BUILD_TESTS AND NOT FALLOW_SANITIZE)
      add_library(${name}_no_${option} OBJECT ${part_WITHOUT})
      target_link_libraries(${name}_no_${option} PRIVATE ${name})
    endif()
  else()
    target_sources(${name} PRIVATE ${part_WITHOUT})
  endif()
endfunction()

# A library of functions, as a user would build one: FOLDER/NAME.so in the build tree.
function(fallow_functions name folder)
  add_library(${folder}_${name} MODULE ${ARGN})
  target_link_libraries(${folder}_${name} PRIVATE fallow::function)
  set_target_properties(${folder}_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
endfunction()

# For code that only talks to daemons, where the optimiser would double the time of a build.
function(fallow_off_hot_path)
  foreach(target ${ARGN})
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-Og>)
  endforeach()
endfunction()

# For a file that has a loop for each kind of link.
function(fallow_hot_loop file)
  # Pairing up stores costs these loops more instructions than it saves.
  set_source_files_properties(${file} PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
  if(NOT FALLOW_VERBS)
    set_source_files_properties(${file} PROPERTIES COMPILE_DEFINITIONS FALLOW_NO_VERBS)
  endif()
endfunction()

# Makes the header PATH, in which NAME is an array of each file's name and text:
# fallow_embed(TARGET PATH NAME FILES...).
function(fallow_embed target path name)
  set(entries "")
  foreach(file ${ARGN})
    get_filename_component(file ${file} ABSOLUTE)
    get_filename_component(short ${file} NAME)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    string(APPEND entries "{\"${short}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.hpp.in ${PROJECT_BINARY_DIR}/made/${path} @ONLY)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/made)
endfunction()
