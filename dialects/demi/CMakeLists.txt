demi_add_library(DemiDialect Dialect.cpp Folds.cpp Formulas.cpp Tensor.cpp
  VariableTable.cpp Verifiers.cpp)
demi_tablegen(DemiDialect Ops.td Dialect.h.inc -gen-dialect-decls)
demi_tablegen(DemiDialect Ops.td Dialect.cpp.inc -gen-dialect-defs)
demi_tablegen(DemiDialect Ops.td Enums.h.inc -gen-enum-decls)
demi_tablegen(DemiDialect Ops.td Enums.cpp.inc -gen-enum-defs)
demi_tablegen(DemiDialect Ops.td Ops.h.inc -gen-op-decls)
demi_tablegen(DemiDialect Ops.td Ops.cpp.inc -gen-op-defs)
