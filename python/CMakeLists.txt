find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS Development.SABIModule)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind 2.10 QUIET CONFIG)
endif()
if(NOT nanobind_FOUND)
  message(STATUS "The Python package is left out: it needs Python's headers and nanobind")
  return()
endif()

# The domain keeps its types apart from those of other extensions, such as onnx's.
nanobind_add_module(DemiPython STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NB_DOMAIN demi
  bindings/Module.cpp)
target_link_libraries(DemiPython PRIVATE DemiCommands DemiSession)
target_compile_definitions(DemiPython PRIVATE DEMI_VERSION="${PROJECT_VERSION}")
target_link_options(DemiPython PRIVATE LINKER:--exclude-libs,ALL)
set(package ${CMAKE_CURRENT_BINARY_DIR}/demi)
set_target_properties(DemiPython PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

# Links make the package importable from this folder, with no build after an edit.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/demi
  demi/*.py demi/*.pyi demi/py.typed demi/_torch)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/demi/${source} ${package}/${source} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
add_custom_target(demi-python ALL DEPENDS DemiPython demi)
