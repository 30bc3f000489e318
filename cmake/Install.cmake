include(CMakePackageConfigHelpers)

install(TARGETS fallow fallow-agent fallow-image fallow-manager fallow-executor fallow-hook fallow-specialize
                fallow-worker fallow-mpicc fallow-mpicxx fallow-wasm)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/fallow/wasm DESTINATION ${CMAKE_INSTALL_LIBDIR}/fallow)
install(TARGETS fallow_probe fallow_tool DESTINATION ${CMAKE_INSTALL_LIBDIR}/fallow)
install(TARGETS fallow_client fallow_function EXPORT fallow)
install(DIRECTORY common/include/ client/include/ TYPE INCLUDE)
install(DIRECTORY proto config examples DESTINATION ${CMAKE_INSTALL_DATADIR}/fallow
        PATTERN proto/CMakeLists.txt EXCLUDE)
install(DIRECTORY docs/ TYPE DOC)
install(FILES CHANGELOG.md TYPE DOC)
install(CODE "
  set(deploy_source [[${PROJECT_SOURCE_DIR}/deploy]])
  set(bindir [[${CMAKE_INSTALL_BINDIR}]])
  set(datadir [[${CMAKE_INSTALL_DATADIR}]])")
install(SCRIPT cmake/InstallDeploy.cmake)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fallow)
install(EXPORT fallow NAMESPACE fallow:: FILE fallowConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(fallowConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fallowConfigVersion.cmake DESTINATION ${package_folder})

file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/fallow.pc.in fallow.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fallow.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
