find_package(benchmark REQUIRED)

file(GLOB benchmarks CONFIGURE_DEPENDS *.cpp)
foreach(source ${benchmarks})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE ricci::ricci benchmark::benchmark ${CMAKE_DL_LIBS})
endforeach()
