# `demi` and `demi-run`, and the step that makes an installed tree self-contained.

# lld registers every target of LLVM for link-time optimization, which demi never asks of it. These
# definitions keep out all but the two that demi compiles for.
set(unused ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused NVPTX X86)
set(definitions)
foreach(part AsmParser AsmPrinter Target TargetInfo TargetMC)
  foreach(target IN LISTS unused)
    string(APPEND definitions "void LLVMInitialize${target}${part}(void) {}\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT UnusedTargets.c CONTENT "${definitions}")

add_executable(packaged-demi $<TARGET_OBJECTS:demi> ${CMAKE_CURRENT_BINARY_DIR}/UnusedTargets.c)
# The packages' own targets lead to the shared LLVM, so these are plain files.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
demi_package(packaged-demi DemiCompiler ${archives})
set_target_properties(packaged-demi PROPERTIES OUTPUT_NAME demi DEMI_STATIC_LLVM ON)

add_executable(packaged-demi-run $<TARGET_OBJECTS:demi-run>)
demi_package(packaged-demi-run)
set_target_properties(packaged-demi-run PROPERTIES OUTPUT_NAME demi-run)

find_package(Python 3.10 QUIET COMPONENTS Interpreter)
cmake_path(GET LLVM_LIBRARY_DIR PARENT_PATH environment)

# demi_install_programs(<component> <root> <folder for libraries> <folder for licences>
#                       [<folder of libraries that are opened on demand>...])
# It bundles what has been installed so far, so it comes last.
function(demi_install_programs component root libraries licenses)
  cmake_path(SET programs NORMALIZE ${root}/bin)
  demi_install(${component}
    PROGRAMS $<TARGET_FILE:packaged-demi> $<TARGET_FILE:packaged-demi-run>
    DESTINATION ${programs})
  list(JOIN ARGN " " on_demand)
  demi_install(${component} CODE "
    set(root \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${root}\")
    execute_process(COMMAND_ERROR_IS_FATAL ANY
      COMMAND [[${Python_EXECUTABLE}]] -B [[${CMAKE_CURRENT_SOURCE_DIR}/vendor.py]] \"\${root}\"
        --libraries ${libraries} --on-demand ${on_demand} --licenses ${licenses}
        --environment [[${environment}]] --nvtx [[${DEMI_NVTX_INCLUDE_DIR}]]
        --cudnn-frontend [[${DEMI_CUDNN_FRONTEND_INCLUDE_DIR}]])")
endfunction()
