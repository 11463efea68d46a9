# Each example checks its own result, so each is also a test.
file(GLOB examples CONFIGURE_DEPENDS *.cpp)
foreach(source ${examples})
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE ricci::ricci)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()

file(GLOB projects CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list_file ${projects})
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
