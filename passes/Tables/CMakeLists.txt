demi_add_library(DemiTables
  CompactGradients.cpp
  GroupLookups.cpp
  Groups.cpp
  Stacker.cpp)
demi_tablegen(DemiTables Passes.td Passes.h.inc -gen-pass-decls -name Tables)
target_link_libraries(DemiTables PUBLIC DemiPasses)
