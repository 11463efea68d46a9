find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(test_mpi ${sources})
target_include_directories(test_mpi PRIVATE ..)
target_link_libraries(test_mpi PRIVATE ricci::mpi test_support)

# For Open MPI: any number of ranks on this machine alone, as any user, sleeping while they wait.
set(environment RICCI_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache ASAN_OPTIONS=detect_leaks=0 GTEST_FILTER=*
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_oob_tcp_if_include=lo MPIEXEC_TIMEOUT=880)
function(add_mpi_test name)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 RESOURCE_LOCK mpi ENVIRONMENT "${environment}")
endfunction()

set(start ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
foreach(ranks 1 2 3 5)
  add_mpi_test(mpi_${ranks} ${start} ${ranks} $<TARGET_FILE:test_mpi>)
endforeach()
add_mpi_test(example_mpi_heat ${start} 3 $<TARGET_FILE:example_mpi_heat>)
add_mpi_test(mpi_cli bash ${CMAKE_CURRENT_SOURCE_DIR}/cli.sh $<TARGET_FILE:ricci_cli> $<TARGET_FILE:ricci_mpi_cli> ${start})
