demi_add_library(DemiConvert PlaceCasts.cpp RaiseOpset.cpp)
demi_tablegen(DemiConvert Passes.td Passes.h.inc -gen-pass-decls -name Convert)
target_link_libraries(DemiConvert PUBLIC DemiOnnxDialect)
