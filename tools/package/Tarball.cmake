# The component `tarball`: the programs, the C API and its CMake package.

add_library(PackagedC SHARED $<TARGET_OBJECTS:DemiC>)
demi_package(PackagedC)
get_target_property(options DemiC LINK_OPTIONS)
get_target_property(soversion DemiC SOVERSION)
target_link_options(PackagedC PRIVATE ${options} LINKER:--no-undefined)
set_target_properties(PackagedC PROPERTIES OUTPUT_NAME demi SOVERSION ${soversion})

include(CMakePackageConfigHelpers)
write_basic_package_version_file(demi-config-version.cmake COMPATIBILITY SameMajorVersion)
configure_file(demi-config.cmake.in demi-config.cmake @ONLY)

demi_install(tarball DIRECTORY ${PROJECT_SOURCE_DIR}/runtime/c/include/ DESTINATION include)
demi_install(tarball PROGRAMS $<TARGET_FILE:PackagedC> $<TARGET_LINKER_FILE:PackagedC>
  DESTINATION lib)
demi_install(tarball FILES
  ${CMAKE_CURRENT_BINARY_DIR}/demi-config.cmake
  ${CMAKE_CURRENT_BINARY_DIR}/demi-config-version.cmake
  DESTINATION lib/cmake/demi)
demi_install(tarball FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION share/doc/demi)
demi_install_programs(tarball . lib/demi share/doc/demi/third-party)
