# Included while installing: copies the licence notices of other people's code from the packages that supplied it.
include(${CMAKE_CURRENT_LIST_DIR}/CondaNotices.cmake)

# Each further argument is a file or folder that the build used. Its package gets a folder in `destination`.
function(install_notices destination)
  cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}")
  foreach(path ${ARGN})
    # A package may list under /lib what is found under /usr/lib.
    file(REAL_PATH ${path} path)
    find_conda_notices(${path} package folder)
    if(package)
      file(INSTALL ${folder}/ DESTINATION "${destination}/${package}" MESSAGE_NEVER)
      continue()
    endif()
    string(REGEX REPLACE "^(/usr)?/" "*/" pattern ${path})
    execute_process(COMMAND dpkg-query --search ${pattern} OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:,]+" package "${owner}")
    set(notice /usr/share/doc/${package}/copyright)
    if(NOT package OR NOT EXISTS ${notice})
      message(WARNING "No Debian package has a notice for ${path}. "
                      "Before you pass this build on, add that notice to ${destination}")
      continue()
    endif()
    # Debian's notices only point to these licences, which ask to be given in full.
    file(READ ${notice} text)
    string(REGEX MATCHALL "/usr/share/common-licenses/(Apache-2\\.0|LGPL-2\\.1)" licences "${text}")
    list(APPEND notice ${licences})
    file(INSTALL ${notice} DESTINATION "${destination}/${package}" MESSAGE_NEVER)
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} PARENT_SCOPE)
endfunction()
