# A wheel holds the extension, the command, and every library that they need but the C and C++ runtimes.
# A wheel cannot hold the links that go with a versioned library, only copies.
set_property(TARGET ricci PROPERTY VERSION)
set_property(TARGET ricci PROPERTY SOVERSION)

# The systems that manylinux covers have too old a C++ runtime, so each binary then holds a hidden copy of the compiler's.
option(RICCI_MANYLINUX "Need of the system only what manylinux allows; see scripts/build-wheel" OFF)
if(RICCI_MANYLINUX)
  foreach(target ricci ricci_cli _core)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
    # Its arithmetic helpers, that is. Exceptions must use the system's one unwinder.
    target_link_libraries(${target} PRIVATE -lgcc)
  endforeach()
endif()

find_program(PATCHELF patchelf REQUIRED)
install(TARGETS _core LIBRARY DESTINATION . COMPONENT runtime)
install(CODE "include(\"${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake\")
              bundle_libraries(libraries PATCHELF \"${PATCHELF}\" STRIP \"${CMAKE_STRIP}\"
                               BUILT \"$<TARGET_FILE:ricci>\" \"$<TARGET_FILE:ricci_cli>\"
                               INSTALLED lib/$<TARGET_FILE_NAME:ricci> bin/ricci $<TARGET_FILE_NAME:_core>)"
        COMPONENT runtime)

# The notices of those libraries, and of the headers that the extension is compiled from.
set(notices ${SKBUILD_METADATA_DIR}/licenses)
install(CODE "include(\"${PROJECT_SOURCE_DIR}/cmake/Notices.cmake\")
              install_notices(\"${notices}\" \${libraries})" COMPONENT runtime)

foreach(package nanobind numpy)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "if True:
    from importlib.metadata import files
    found = (f for f in files('${package}') if f.parts[0].endswith('.dist-info') and f.stem == 'LICENSE')
    print(min(found, key=lambda f: len(f.parts)).locate(), end='')" OUTPUT_VARIABLE notice COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${notice} DESTINATION ${notices}/${package} COMPONENT runtime)
endforeach()

# nanobind brings this hash map, whose notice is the comment at its top.
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "#ifndef" length)
string(SUBSTRING "${header}" 0 ${length} notice)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin-map/LICENSE "${notice}")
install(DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/robin-map DESTINATION ${notices} COMPONENT runtime)
