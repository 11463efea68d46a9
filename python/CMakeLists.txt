find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
# Most of its compilation goes on headers, which several files then read once.
set_target_properties(_core PROPERTIES UNITY_BUILD ON)
target_compile_options(_core PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
target_link_libraries(_core PRIVATE ricci::ricci Python::NumPy)
target_compile_definitions(_core PRIVATE RICCI_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  include(Wheel.cmake)
  return()
endif()

# An importable package in the build folder, made of links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/ricci)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ../../bin ${package}/bin SYMBOLIC)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/ricci ricci/*.py)
foreach(module ${modules})
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/ricci/${module} ${package}/${module} SYMBOLIC)
endforeach()

# Each file is a test of its own, so that they run side by side. pytest exits with 5 if it skips a whole file.
file(GLOB tests CONFIGURE_DEPENDS tests/test_*.py)
foreach(test ${tests})
  cmake_path(GET test STEM name)
  string(REGEX REPLACE "^test" "python" name ${name})
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q ${test} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5 ENVIRONMENT PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR})
endforeach()
