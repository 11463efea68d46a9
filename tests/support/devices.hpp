// Runs one test body on every back end that is present. Tests run from the project's root.
//
// RICCI_TEST_DEVICES, such as "reference,cpu" or "cuda", names the devices instead, and each must then work.
// With no GPU and no such list, whatever runs on `reference` is also compiled for CUDA.
#pragma once

#include <gtest/gtest.h>

#include <ricci/device.hpp>
#include <ricci/error.hpp>

namespace ri = ricci;

namespace support {

const std::vector<ri::Device>& test_devices();

class OnEveryDevice : public testing::TestWithParam<ri::Device> {
 protected:
  static ri::Device device() { return GetParam(); }
};

std::string device_suffix(const testing::TestParamInfo<ri::Device>& info);

/// Passes if `action` throws an Error of this kind whose text holds every fragment.
testing::AssertionResult throws(ri::ErrorKind kind, const std::vector<std::string>& fragments,
                                const std::function<void()>& action);

}  // namespace support

/// Declares a suite for TEST_P, whose bodies call `device()`.
#define DEVICE_SUITE(Suite)                       \
  class Suite : public support::OnEveryDevice {}; \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::ValuesIn(support::test_devices()), support::device_suffix)

#define EXPECT_ERROR(kind, expression, ...) \
  EXPECT_TRUE(support::throws(ri::ErrorKind::kind, {__VA_ARGS__}, [&] { static_cast<void>(expression); }))
