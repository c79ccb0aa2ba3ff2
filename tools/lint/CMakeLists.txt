# A plugin for clang-tidy, which supplies its symbols.
find_path(DEMI_CLANG_TIDY_INCLUDE_DIR clang-tidy/ClangTidyCheck.h HINTS ${LLVM_INCLUDE_DIRS})
if(DEMI_CLANG_TIDY_INCLUDE_DIR)
  add_library(own-code-only MODULE EXCLUDE_FROM_ALL OwnCodeOnly.cpp)
  target_include_directories(own-code-only SYSTEM PRIVATE ${DEMI_CLANG_TIDY_INCLUDE_DIR})
  target_compile_options(own-code-only PRIVATE -O0)
endif()
