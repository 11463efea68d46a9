# These tests are of the CPU's schedules, so their many kernels are not also compiled for CUDA.
set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT RICCI_TEST_DEVICES=reference)

# The same tests again with the oldest instruction set, and with AVX2 where the host has more.
foreach(isa sse2 avx2)
  add_test(NAME ${name}_${isa} COMMAND ${target} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name}_${isa} PROPERTIES LABELS gtest TIMEOUT 3000 ENVIRONMENT
                       "RICCI_CPU=${isa};RICCI_TEST_DEVICES=reference;RICCI_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel-cache")
endforeach()

get_target_property(library_sources ricci SOURCES)
if(NOT library_sources MATCHES "cpu/absent.cpp")
  target_compile_definitions(${target} PRIVATE RICCI_HAS_CPU_BACKEND)
endif()
