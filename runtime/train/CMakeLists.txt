find_package(Threads REQUIRED)

add_library(DemiTrain STATIC
  BatchPlan.cpp
  Evaluator.cpp
  Samples.cpp
  StepLog.cpp
  Trainer.cpp
  Weights.cpp)
target_link_libraries(DemiTrain
  PUBLIC DemiData DemiRuntime
  PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
