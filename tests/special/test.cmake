find_library(MPFR_LIBRARY mpfr REQUIRED)
target_link_libraries(${target} PRIVATE ${MPFR_LIBRARY})
