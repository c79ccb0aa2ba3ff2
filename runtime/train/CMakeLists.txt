find_package(nlohmann_json 3 REQUIRED CONFIG)

add_library(DemiTrain STATIC
  BatchPlan.cpp
  Evaluator.cpp
  Samples.cpp
  StepLog.cpp
  Trainer.cpp)
target_link_libraries(DemiTrain
  PUBLIC DemiData DemiRuntime
  PRIVATE nlohmann_json::nlohmann_json)
