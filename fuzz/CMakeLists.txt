# Each file is one libFuzzer target. The preset `fuzz` builds them.
file(GLOB fuzzers CONFIGURE_DEPENDS *.cpp)
foreach(source ${fuzzers})
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE ricci::ricci ricci_internals)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

find_package(ZLIB REQUIRED)
target_link_libraries(fuzz_png PRIVATE ZLIB::ZLIB)
