add_test(NAME fold_mistakes
         COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER}
                 -DINCLUDES=${PROJECT_SOURCE_DIR}/include
                 -P ${CMAKE_CURRENT_LIST_DIR}/mistakes/check.cmake)
