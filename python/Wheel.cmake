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
