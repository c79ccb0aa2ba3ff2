add_subdirectory(reference)
add_subdirectory(lit)
add_subdirectory(unit)
add_subdirectory(e2e)
