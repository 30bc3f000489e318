set(messages)
foreach(name manager executor image slurm usage)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/fallow/v1/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND ${FALLOW_PROTOC} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=${FALLOW_GRPC_PLUGIN} fallow/v1/${name}.proto
    DEPENDS fallow/v1/${name}.proto)
  list(APPEND messages ${stem}.pb.cc)
endforeach()

fallow_part(fallow_proto ${messages} USES fallow_protobuf)
target_include_directories(fallow_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
# Their file-local names are the same.
set_source_files_properties(${messages} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Apart, so that the state machines and their tests need no gRPC.
fallow_part(fallow_stubs
  ${CMAKE_CURRENT_BINARY_DIR}/fallow/v1/executor.grpc.pb.cc ${CMAKE_CURRENT_BINARY_DIR}/fallow/v1/manager.grpc.pb.cc
  USES fallow_proto fallow_grpc)
target_compile_options(fallow_proto PRIVATE -w)
target_compile_options(fallow_stubs PRIVATE -w)
fallow_off_hot_path(fallow_proto fallow_stubs)
