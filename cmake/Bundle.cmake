# Included while a wheel is installed: copies the libraries that Ricci needs into its lib/, under names of their own.
#
# The loader knows a library by its SONAME, so a copy that kept its name would be given to anything in the process that
# asked for that library later, and Ricci would be given any that had been loaded earlier.

# BUILT are the binaries in the build folder, and INSTALLED their copies. Sets `found` to the libraries' own paths.
function(bundle_libraries found)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PATCHELF;STRIP" "BUILT;INSTALLED")
  file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${arg_BUILT} RESOLVED_DEPENDENCIES_VAR libraries
       PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|ricci))\\.so")
  set(${found} ${libraries} PARENT_SCOPE)

  function(patch)
    execute_process(COMMAND ${arg_PATCHELF} ${ARGN} WORKING_DIRECTORY ${CMAKE_INSTALL_PREFIX} COMMAND_ERROR_IS_FATAL ANY)
  endfunction()

  foreach(library ${libraries})
    cmake_path(GET library FILENAME name)
    file(SHA256 ${library} hash)
    string(SUBSTRING ${hash} 0 8 hash)
    string(REPLACE ".so" "-ricci-${hash}.so" own_name ${name})
    file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/lib/${own_name})
    execute_process(COMMAND ${arg_STRIP} ${CMAKE_INSTALL_PREFIX}/lib/${own_name} COMMAND_ERROR_IS_FATAL ANY)
    patch(--set-soname ${own_name} lib/${own_name})
    patch(--set-rpath $ORIGIN lib/${own_name})
    list(APPEND copies lib/${own_name})
    list(APPEND renames --replace-needed ${name} ${own_name})
  endforeach()
  foreach(copy ${copies})
    patch(${renames} ${copy})
  endforeach()
  foreach(binary ${arg_INSTALLED})
    patch(${renames} ${binary})
    # A conda compiler adds its own folder to the search path.
    cmake_path(GET binary PARENT_PATH folder)
    file(RELATIVE_PATH to_libraries /${folder} /lib)
    patch(--set-rpath $ORIGIN/${to_libraries} ${binary})
  endforeach()
endfunction()
