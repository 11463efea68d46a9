include(${CMAKE_CURRENT_LIST_DIR}/ricci-targets.cmake)

# ricci::mpi is there if it was installed and the user's project can find MPI too.
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/ricci-mpi-targets.cmake AND CMAKE_CXX_COMPILER_LOADED)
  find_package(MPI QUIET COMPONENTS CXX)
  if(TARGET MPI::MPI_CXX)
    include(${CMAKE_CURRENT_LIST_DIR}/ricci-mpi-targets.cmake)
  endif()
endif()
