add_executable(demi Compile.cpp Optimize.cpp Shapes.cpp Train.cpp demi.cpp)
target_link_libraries(demi PRIVATE DemiCommands DemiCompiler)
# It only hands work to the compiler and the runtime.
target_compile_options(demi PRIVATE $<$<CONFIG:Release>:-O0>)
