add_subdirectory(demi-opt)
add_subdirectory(demi)
add_subdirectory(lint)
