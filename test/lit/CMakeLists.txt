find_program(DEMI_LIT lit REQUIRED)
find_program(DEMI_FILECHECK FileCheck REQUIRED
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_INSTALL_PREFIX}/libexec/llvm)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

add_test(NAME lit COMMAND ${DEMI_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR})
