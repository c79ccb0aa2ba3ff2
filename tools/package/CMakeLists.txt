# What goes into the wheel and the tarball. These targets link the objects of the ordinary ones
# again, so they are cheap: `packaged` builds them, and each package is a component to install.

add_custom_target(packaged)

# demi_package(<target> <library>...): links it small, with the runtime that all of them share.
function(demi_package target)
  if(NOT target STREQUAL "DemiSharedRuntime")
    # It comes first, so that nothing is taken from the runtime's archives.
    target_link_libraries(${target} PRIVATE DemiSharedRuntime)
  endif()
  # An older libgcc_s has the unwinder, but not the conversions of half floats.
  target_link_libraries(${target} PRIVATE ${ARGN} gcc)
  target_link_options(${target} PRIVATE -fuse-ld=lld
    LINKER:--as-needed,--gc-sections,--icf=all,--strip-all,-z,now)
  set_target_properties(${target} PROPERTIES
    EXCLUDE_FROM_ALL ON
    EXPORT_COMPILE_COMMANDS OFF
    LINKER_LANGUAGE CXX
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lib
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/bin)
  add_dependencies(packaged ${target})
endfunction()

# demi_export_only(<target> <pattern>...)
function(demi_export_only target)
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} CONTENT "{ global: ${ARGN}; local: *; };\n")
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_target_properties(${target} PROPERTIES LINK_DEPENDS ${script})
endfunction()

# demi_install(<component> <install arguments>...)
function(demi_install component)
  install(${ARGN} COMPONENT ${component} EXCLUDE_FROM_ALL)
endfunction()

file(CONFIGURE OUTPUT Empty.cpp CONTENT "")
add_library(DemiSharedRuntime SHARED ${CMAKE_CURRENT_BINARY_DIR}/Empty.cpp)
set(archives DemiCommands DemiRanks DemiSession DemiTrain DemiData DemiRuntime DemiFormat)
demi_package(DemiSharedRuntime ${archives})
list(JOIN archives "," archives)
set_target_properties(DemiSharedRuntime PROPERTIES
  OUTPUT_NAME demi-runtime LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,${archives})
# The namespace's functions, variables, local statics and type information.
demi_export_only(DemiSharedRuntime _ZN4demi* _ZN?4demi* _ZNK?4demi* _ZZN4demi* _ZT?N4demi*)
target_link_options(DemiSharedRuntime PRIVATE LINKER:--no-undefined,-Bsymbolic-functions)

include(Programs.cmake)
include(Tarball.cmake)
if(TARGET DemiPython)
  include(Wheel.cmake)
elseif(SKBUILD)
  message(FATAL_ERROR "The Python package needs nanobind and the headers of Python")
endif()
