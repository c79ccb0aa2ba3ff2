demi_add_unit_test(planning-tests ArenaAllocatorTest.cpp PackingTest.cpp PlacementTest.cpp)
target_link_libraries(planning-tests PRIVATE DemiPasses)
