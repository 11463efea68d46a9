find_package(benchmark REQUIRED)

file(GLOB benchmarks CONFIGURE_DEPENDS *.cpp)
foreach(source ${benchmarks})
  cmake_path(GET source STEM name)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE ricci::ricci benchmark::benchmark ${CMAKE_DL_LIBS})
endforeach()

# The standard parallel algorithms get their threads from oneTBB and their vectors from OpenMP's pragmas.
find_package(TBB REQUIRED)
target_link_libraries(bench_folds PRIVATE TBB::tbb)
target_compile_options(bench_folds PRIVATE -O3 -march=native -fopenmp-simd)

option(RICCI_CUB_BENCHMARK "Build the benchmark beside CUB, which needs nvcc" OFF)
if(RICCI_CUB_BENCHMARK)
  add_subdirectory(cub)
endif()
