add_library(example_model SHARED model.cpp)
target_link_libraries(example_model PUBLIC ricci::ricci)

# Neither library knows the other: the program loads this one while it runs.
add_library(example_tuning MODULE tuning.cpp)
target_link_libraries(example_tuning PRIVATE ricci::ricci)

add_executable(example_override_library main.cpp)
target_link_libraries(example_override_library PRIVATE example_model ${CMAKE_DL_LIBS})
add_dependencies(example_override_library example_tuning)
add_test(NAME example_override_library COMMAND example_override_library $<TARGET_FILE:example_tuning>)
