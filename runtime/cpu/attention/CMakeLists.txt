target_sources(DemiRuntime PRIVATE
  Attention.cpp
  Avx2.cpp
  Avx512.cpp
  Avx512BF16.cpp
  Rows.cpp
  Task.cpp)
