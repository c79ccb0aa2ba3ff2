# The component `wheel`: all of the Python package that is compiled.

set(DEMI_OLDER_PYTHONS "" CACHE STRING
  "Folders such as include/python3.10, of Pythons from before the stable ABI that nanobind needs")

# demi_package_extension(<target> <suffix> <library>...)
function(demi_package_extension target suffix)
  demi_package(${target} ${ARGN})
  demi_export_only(${target} PyInit__native)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX ${suffix})
  demi_install(wheel PROGRAMS $<TARGET_FILE:${target}> DESTINATION demi)
endfunction()

add_library(PackagedPython MODULE $<TARGET_OBJECTS:DemiPython>)
get_target_property(suffix DemiPython SUFFIX)
get_target_property(nanobind DemiPython LINK_LIBRARIES)
list(FILTER nanobind INCLUDE REGEX ^nanobind)
demi_package_extension(PackagedPython ${suffix} ${nanobind})

get_target_property(definitions DemiPython COMPILE_DEFINITIONS)
get_target_property(folder DemiPython SOURCE_DIR)
get_target_property(sources DemiPython SOURCES)
list(TRANSFORM sources PREPEND ${folder}/)
foreach(headers IN LISTS DEMI_OLDER_PYTHONS)
  string(REGEX REPLACE ".*python3\\." 3 version ${headers})
  set(target PackagedPython${version})
  add_library(${target} MODULE ${sources} ${NB_DIR}/src/nb_combined.cpp)
  target_include_directories(${target} SYSTEM PRIVATE
    ${headers} ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include)
  target_compile_definitions(${target} PRIVATE ${definitions} NB_COMPACT_ASSERTIONS)
  target_compile_options(${target} PRIVATE -Os -fno-strict-aliasing -fvisibility=hidden)
  demi_package_extension(${target} .cpython-${version}-x86_64-linux-gnu.so DemiCommands DemiSession)
endforeach()

# NVIDIA's wheels, such as PyTorch brings, serve where they lie.
demi_install_programs(wheel demi lib third-party
  ../../nvidia/cu13/lib ../../nvidia/cudnn/lib ../../nvidia/nccl/lib)
