find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
find_library(UTF8PROC_LIBRARY NAMES libutf8proc.a utf8proc REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
# Its licence asks that users can replace it, so it is never linked statically.
find_library(CSV_LIBRARY csv REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/backend/(cpu|cuda)/")

# Settings for all of the library's own sources.
add_library(ricci_internals INTERFACE)
target_include_directories(ricci_internals INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(ricci_internals INTERFACE -fno-semantic-interposition -fvisibility-inlines-hidden -ffp-contract=off)
target_link_libraries(ricci_internals INTERFACE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

add_library(ricci SHARED ${sources})
add_library(ricci::ricci ALIAS ricci)
target_compile_features(ricci PUBLIC cxx_std_20)
target_include_directories(ricci PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(ricci PRIVATE ricci_internals ${UTF8PROC_LIBRARY} ZLIB::ZLIB ${CSV_LIBRARY} PNG::PNG
                                    nlohmann_json::nlohmann_json)
# Only Ricci's symbols are exported, so its LLVM cannot clash with another in the process. It is never unloaded,
# because worker threads and generated code outlive a dlclose, and its statics are never destroyed: see base/loaded.cpp.
target_link_options(ricci PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-Bsymbolic-functions LINKER:--gc-sections LINKER:--build-id LINKER:-z,nodelete
                    LINKER:--wrap=__cxa_atexit)
set_target_properties(ricci PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

set_source_files_properties(runtime/devices.cpp PROPERTIES COMPILE_DEFINITIONS RICCI_VERSION="${PROJECT_VERSION}")
# Unoptimised, these would leave leftovers of their own on the stack that they clear: see host_state.hpp.
set_source_files_properties(frontend/trace/host_state.cpp frontend/trace/replay.cpp frontend/trace/watch.cpp
                            PROPERTIES COMPILE_OPTIONS -O2)

add_subdirectory(backend/cpu)
add_subdirectory(backend/cuda)

if(RICCI_FUZZ)
  target_compile_options(ricci PRIVATE -fsanitize=fuzzer-no-link)
endif()

# With CMAKE_UNITY_BUILD, each folder is compiled as one file.
if(CMAKE_UNITY_BUILD)
  set_target_properties(ricci PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ricci SOURCES)
  foreach(source ${sources})
    cmake_path(RELATIVE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endif()
