add_executable(demi-opt Main.cpp)
target_link_libraries(demi-opt PRIVATE DemiLibrary DemiOnnx DemiPasses)
