find_package(libzip 1.10 QUIET CONFIG)

add_library(DemiData STATIC
  Array.cpp
  Conversion.cpp
  DataFile.cpp
  MappedFile.cpp
  Npy.cpp
  Safetensors.cpp)
target_link_libraries(DemiData PUBLIC DemiFormat PRIVATE nlohmann_json::nlohmann_json)

if(libzip_FOUND)
  target_sources(DemiData PRIVATE Npz.cpp)
  target_link_libraries(DemiData PRIVATE libzip::zip)
else()
  message(STATUS "libzip was not found: .npz files are switched off")
  target_sources(DemiData PRIVATE NoNpz.cpp)
endif()
