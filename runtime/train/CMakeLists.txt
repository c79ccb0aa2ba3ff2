find_package(Threads REQUIRED)

add_library(DemiTrain STATIC
  BatchPlan.cpp
  CheckpointFolder.cpp
  Checkpointer.cpp
  Contents.cpp
  DataFeed.cpp
  Diagnosis.cpp
  Evaluator.cpp
  Recompiler.cpp
  Reference.cpp
  Samples.cpp
  ScaleFit.cpp
  StepLog.cpp
  StepRunner.cpp
  Trace.cpp
  Trainer.cpp
  Weights.cpp)
target_link_libraries(DemiTrain
  PUBLIC DemiData DemiRuntime
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
