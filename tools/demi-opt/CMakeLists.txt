add_executable(demi-opt Main.cpp)
target_link_libraries(demi-opt PRIVATE DemiCompiler DemiLibrary DemiOnnx)
