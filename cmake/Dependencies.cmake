find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

find_package(PkgConfig REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)
pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(verbs REQUIRED IMPORTED_TARGET libibverbs librdmacm)
# Only its headers: the library is loaded when a lease needs it.
pkg_check_modules(fabric REQUIRED libfabric)

find_library(FALLOW_GRPC_REFLECTION grpc++_reflection HINTS ${grpc_LIBRARY_DIRS} REQUIRED)
find_program(FALLOW_PROTOC protoc REQUIRED)
find_program(FALLOW_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
