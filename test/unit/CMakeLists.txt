find_package(Catch2 3 REQUIRED CONFIG)

# demi_add_unit_test(<name> <source>...): a Catch2 executable that CTest runs.
function(demi_add_unit_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  # Optimizing the expansions of Catch2's macros costs more than it saves.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/unit)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(runtime)
add_subdirectory(commands)
add_subdirectory(session)
if(DEMI_SANITIZE)
  return()
endif()
add_subdirectory(compiler)
add_subdirectory(planning)
add_subdirectory(ranks)
if(TARGET DemiStandIns)
  add_subdirectory(standin)
endif()
