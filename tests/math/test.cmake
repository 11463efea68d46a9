find_package(nlohmann_json REQUIRED)
find_library(MPFR_LIBRARY mpfr REQUIRED)
target_link_libraries(${target} PRIVATE nlohmann_json::nlohmann_json ${MPFR_LIBRARY})
