# Each back end adds its own sources.
add_library(DemiRuntime STATIC Launches.cpp Profile.cpp Runtime.cpp Work.cpp)
target_link_libraries(DemiRuntime PUBLIC DemiFormat)
