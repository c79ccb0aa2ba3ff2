# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where demi is unpacked> && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(train LANGUAGES C)

find_package(demi REQUIRED)

add_executable(train train.c)
set_target_properties(train PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(train PRIVATE demi::demi)
