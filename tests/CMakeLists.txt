find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)

# Most of a test's compilation goes on headers, which several files then read once.
set(CMAKE_UNITY_BUILD ON)
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
# The MPI tests bring their own `main`.
set_source_files_properties(support/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC ricci::ricci ricci_internals GTest::gtest PRIVATE nlohmann_json::nlohmann_json)
# The work under test is in the library and in generated code, so optimising the tests only slows the build.
target_compile_options(test_support PUBLIC -O0)

# Each folder of *_test.cpp files is one program. Its optional test.cmake can add to ${target}.
file(GLOB test_sources CONFIGURE_DEPENDS */*_test.cpp)
list(TRANSFORM test_sources REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder ${folders})
  cmake_path(GET folder FILENAME name)
  set(target test_${name})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${target} ${sources})
  target_link_libraries(${target} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${target} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS gtest TIMEOUT 3000
                       ENVIRONMENT RICCI_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache)
  include(${folder}/test.cmake OPTIONAL)
endforeach()
