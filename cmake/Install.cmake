include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ricci)
install(TARGETS ricci EXPORT ricci-targets LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ricci TYPE INCLUDE COMPONENT development)
install(EXPORT ricci-targets NAMESPACE ricci:: DESTINATION ${package_dir} COMPONENT development)

write_basic_package_version_file(ricci-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/ricci-config.cmake ${PROJECT_BINARY_DIR}/ricci-config-version.cmake
        DESTINATION ${package_dir} COMPONENT development)

# Paths are relative to the .pc file, so that `cmake --install --prefix` and moving the copy both work.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/ricci.pc.in ricci.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ricci.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)

# Code of these is compiled into the library or the command: see docs/licences.md. A wheel adds to them.
find_file(XXHASH_HEADER xxhash.h REQUIRED)
set(compiled_in ${XXHASH_HEADER} ${UTF8PROC_LIBRARY} ${fmt_DIR} ${CLI11_DIR} ${nlohmann_json_DIR})
if(SLEEF_LIBRARY)
  list(APPEND compiled_in ${LLVM_CONFIG} ${TBB_DIR} ${SLEEF_LIBRARY} ${HIGHWAY_SORT_LIBRARY})
endif()
set(notices ${CMAKE_INSTALL_DOCDIR}/third-party)
if(SKBUILD)
  set(notices ${SKBUILD_METADATA_DIR}/licenses)
endif()
install(CODE "include(\"${CMAKE_CURRENT_LIST_DIR}/Notices.cmake\")
              install_notices(\"${notices}\" \"${compiled_in}\")" COMPONENT runtime)
