# A shared library that knows nothing of CUDA, and a program that uses it on a GPU if there is one.
# This folder also builds alone, against an installed Ricci.
cmake_minimum_required(VERSION 3.25)
project(gpu_optional LANGUAGES CXX)
if(NOT TARGET ricci::ricci)
  find_package(ricci REQUIRED)
endif()

add_library(batched_dot SHARED batched_dot.cpp)
target_link_libraries(batched_dot PUBLIC ricci::ricci)

add_executable(example_gpu_optional main.cpp)
target_link_libraries(example_gpu_optional PRIVATE batched_dot)
add_test(NAME example_gpu_optional COMMAND example_gpu_optional)
