# Each back end adds its own sources.
add_library(DemiRuntime STATIC
  Extension.cpp
  HalfCopies.cpp
  Gpus.cpp Launches.cpp
  HostThreads.cpp
  Profile.cpp
  Profiler.cpp
  Roofline.cpp
  Runtime.cpp
  Shards.cpp
  SplitEntry.cpp
  Work.cpp)
target_link_libraries(DemiRuntime PUBLIC DemiFormat)
