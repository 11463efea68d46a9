#pragma once

#include <ricci/arguments.hpp>

#include "command_line.hpp"

namespace ricci::cli {

/// Saves or prints the results, as -o and --json ask.
void emit(const Request& request, const Results& results);

/// Whether -o names a folder, which gets a .npy file for each of `count` results.
bool is_folder(const Request& request, std::size_t count);
/// Refuses an -o that could not take them.
void check_destination(const Request& request, std::size_t count);

/// Lists the arrays of a file.
void print_info(const std::string& path);

/// Where -o puts the result `name`, one of `count`. A folder for several is made.
std::string output_path(const Request& request, const std::string& name, std::size_t count);

/// One object with an entry for each result. Floats read back exactly.
std::string to_json(const Results& results);

}  // namespace ricci::cli
