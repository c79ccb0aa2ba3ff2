demi_add_unit_test(commands-test CheckpointTest.cpp ContentsTest.cpp DataTest.cpp LoopTest.cpp)
target_link_libraries(commands-test PRIVATE DemiTrain DemiTestPrograms)
