# This folder also builds alone, against an installed Ricci.
cmake_minimum_required(VERSION 3.25)
project(heat LANGUAGES CXX)
if(NOT TARGET ricci::mpi)
  find_package(ricci REQUIRED)
endif()

add_executable(example_mpi_heat heat.cpp)
target_link_libraries(example_mpi_heat PRIVATE ricci::mpi)
