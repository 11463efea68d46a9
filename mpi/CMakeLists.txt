# Every command that this machine can build.
add_custom_target(commands DEPENDS ricci_cli)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(NOT MPI_CXX_FOUND)
  message(STATUS "No MPI: ricci::mpi and ricci-mpi are left out")
  return()
endif()
find_package(fmt REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ricci_mpi SHARED ${sources})
add_library(ricci::mpi ALIAS ricci_mpi)
target_link_libraries(ricci_mpi PUBLIC ricci::ricci MPI::MPI_CXX PRIVATE ricci_internals)
# It only plans; the time goes in generated code and in messages.
target_compile_options(ricci_mpi PRIVATE -O1)
# Open MPI's old C++ bindings draw warnings, and nothing here uses them.
target_compile_definitions(ricci_mpi INTERFACE OMPI_SKIP_MPICXX)
set_target_properties(ricci_mpi PROPERTIES EXPORT_NAME mpi VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_executable(ricci_mpi_cli cli/arguments.cpp cli/main.cpp)
target_include_directories(ricci_mpi_cli PRIVATE .)
target_link_libraries(ricci_mpi_cli PRIVATE ricci::mpi ricci_command_line ricci_internals)
target_compile_options(ricci_mpi_cli PRIVATE -O0)
set_target_properties(ricci_mpi_cli PROPERTIES OUTPUT_NAME ricci-mpi)
add_dependencies(commands ricci_mpi_cli)

install(TARGETS ricci_mpi EXPORT ricci-mpi-targets LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
install(TARGETS ricci_mpi_cli COMPONENT runtime)
install(EXPORT ricci-mpi-targets NAMESPACE ricci:: DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/ricci COMPONENT development)

if(RICCI_BENCHMARKS)
  add_executable(bench_mpi_gauss_sum benchmarks/gauss_sum.cpp)
  target_link_libraries(bench_mpi_gauss_sum PRIVATE ricci::mpi)
endif()
if(BUILD_TESTING)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
