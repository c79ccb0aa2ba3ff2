demi_add_library(DemiReference Array.cpp Attention.cpp Composites.cpp Interpreter.cpp
  LibraryCalls.cpp Primitives.cpp)
target_link_libraries(DemiReference PUBLIC DemiDialect)
