if(NOT CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES native)
endif()
enable_language(CUDA)

add_executable(bench_cub main.cpp peer.cu)
set_target_properties(bench_cub PROPERTIES CUDA_STANDARD 17)
target_link_libraries(bench_cub PRIVATE ricci::ricci benchmark::benchmark)
