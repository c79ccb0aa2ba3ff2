demi_add_unit_test(stand-in-test CublasLtTest.cpp DriverTest.cpp SimulatorTest.cpp)
target_link_libraries(stand-in-test PRIVATE DemiStandIns stand-in-cublasLt)
