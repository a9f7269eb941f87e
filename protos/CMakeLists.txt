# Contracts ship as descriptor sets, which every protobuf release reads; generated code is tied to one.
file(GLOB contracts CONFIGURE_DEPENDS *.proto)
foreach(contract ${contracts})
  get_filename_component(stem ${contract} NAME_WE)
  set(descriptors ${CMAKE_CURRENT_BINARY_DIR}/${stem}.binpb)
  add_custom_command(
    OUTPUT ${descriptors}
    COMMAND Python::Interpreter -m grpc_tools.protoc -I${CMAKE_CURRENT_SOURCE_DIR}
            --include_imports --descriptor_set_out=${descriptors} ${contract}
    DEPENDS ${contracts})
  add_custom_target(${stem}_descriptors ALL DEPENDS ${descriptors})
  install(FILES ${descriptors} DESTINATION doppio/_descriptors)
endforeach()
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/inference.binpb DESTINATION doppio_loadtest)
