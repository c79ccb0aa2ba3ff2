demi_add_stand_in(cudnn 9 Api.cpp Descriptor.cpp Graph.cpp Interpreter.cpp)
target_link_libraries(stand-in-cudnn PRIVATE DemiCudnnHeaders)
