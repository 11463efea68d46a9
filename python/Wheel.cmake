# A wheel holds the extension, the command, and every library that they need but the C and C++ runtimes.
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
# A wheel cannot hold the links that go with a versioned library, only copies.
set_property(TARGET ricci PROPERTY VERSION)
set_property(TARGET ricci PROPERTY SOVERSION)
# Unlike a RUNPATH, an RPATH also serves the bundled libraries' own dependencies.
target_link_options(ricci PRIVATE LINKER:--disable-new-dtags)

install(TARGETS _core LIBRARY DESTINATION . COMPONENT runtime)
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:ricci> RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+))\\.so")
  file(MAKE_DIRECTORY ${CMAKE_INSTALL_PREFIX}/lib)
  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/lib/${name})
  endforeach()
]] COMPONENT runtime)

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
