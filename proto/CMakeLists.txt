set(messages)
set(stubs)
foreach(name manager executor image slurm usage)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/fallow/v1/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND ${FALLOW_PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=${FALLOW_GRPC_PLUGIN} fallow/v1/${name}.proto
    DEPENDS fallow/v1/${name}.proto)
  list(APPEND messages ${stem}.pb.cc)
  list(APPEND stubs ${stem}.grpc.pb.cc)
endforeach()

fallow_part(fallow_proto ${messages} ${stubs} USES PkgConfig::grpc PkgConfig::protobuf)
target_include_directories(fallow_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(fallow_proto PRIVATE -w)
# Their file-local names are the same.
set_source_files_properties(${messages} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
fallow_off_hot_path(fallow_proto)
