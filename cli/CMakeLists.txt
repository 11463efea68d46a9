find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# Everything but main(), for other programs that take the same arguments.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main.cpp$")
add_library(ricci_command_line STATIC ${sources})
target_include_directories(ricci_command_line PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(ricci_command_line PRIVATE RICCI_VERSION="${PROJECT_VERSION}")
target_link_libraries(ricci_command_line PUBLIC ricci::ricci fmt::fmt PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
# It runs once and takes long to optimise.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(ricci_cli main.cpp)
target_link_libraries(ricci_cli PRIVATE ricci_command_line)
set_target_properties(ricci_cli PROPERTIES OUTPUT_NAME ricci)
install(TARGETS ricci_cli COMPONENT runtime)
