# Installs deploy/, whose files name the programs by their full paths. It runs at install time,
# since `cmake --install --prefix` may choose the prefix only then.
get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
cmake_path(ABSOLUTE_PATH bindir BASE_DIRECTORY "${prefix}")
cmake_path(ABSOLUTE_PATH datadir BASE_DIRECTORY "${prefix}")
file(INSTALL "${deploy_source}" DESTINATION "${datadir}/fallow" USE_SOURCE_PERMISSIONS
     REGEX "/deploy/packages$" EXCLUDE)
file(GLOB_RECURSE names RELATIVE "${deploy_source}" "${deploy_source}/*")
list(FILTER names EXCLUDE REGEX "^packages/")
foreach(name ${names})
  file(READ "${deploy_source}/${name}" text)
  string(REPLACE "/opt/fallow/bin" "${bindir}" text "${text}")
  file(WRITE "$ENV{DESTDIR}${datadir}/fallow/deploy/${name}" "${text}")
endforeach()
