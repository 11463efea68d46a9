#pragma once

#include "support/devices.hpp"

namespace faults {

/// Runs one of programs/scenarios.cpp in a new process, with an empty kernel cache and these `variables` ("A=1 B=2").
/// Passes if it exits with 0 in good time, having printed every fragment.
testing::AssertionResult passes(const std::string& scenario, ri::Device device, const std::string& variables = "",
                                const std::vector<std::string>& fragments = {});

/// The same for cuda:0, with programs/mock_cuda.cpp in place of NVIDIA's libraries.
testing::AssertionResult passes_on_mock(const std::string& scenario, const std::string& variables,
                                        const std::vector<std::string>& fragments = {});

}  // namespace faults
