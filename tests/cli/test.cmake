find_package(nlohmann_json REQUIRED)
add_dependencies(${target} ricci_cli)
target_link_libraries(${target} PRIVATE nlohmann_json::nlohmann_json)
