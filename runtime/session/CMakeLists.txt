add_library(DemiSession STATIC
  Batch.cpp
  BatchFeed.cpp
  EntryTable.cpp
  Gradients.cpp
  Session.cpp)
target_link_libraries(DemiSession PUBLIC DemiTrain)
