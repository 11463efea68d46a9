#pragma once

#include <nlohmann/json.hpp>

#include "support/devices.hpp"
#include "support/files.hpp"

/// Runs the `ricci` beside this program, through a shell, in a new folder.
class Shell {
 public:
  struct Outcome {
    int status;
    std::string out, err;
  };

  /// `before` goes in front of the command: variables, or a pipe.
  Outcome ricci(const std::string& arguments, const std::string& before = "") const;
  /// What it prints with --json, where it must succeed.
  nlohmann::json json(const std::string& arguments) const;
  /// Passes if it exits with `status`, prints no result, and its error holds every fragment.
  testing::AssertionResult fails(int status, const std::string& arguments, const std::vector<std::string>& fragments,
                                 const std::string& before = "") const;

  support::TemporaryFolder folder;
};
