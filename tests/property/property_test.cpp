// Random programs must give on every device what they give on `reference`.
//
// RICCI_PROPERTY_COUNT programs run, with seeds from RICCI_PROPERTY_SEED on, and with up to RICCI_PROPERTY_POINTS
// points each. Each is a test of its own, so GTEST_TOTAL_SHARDS and GTEST_SHARD_INDEX share them out.
#include <cstdlib>

#include "property/programs.hpp"
#include "support/arrays.hpp"
#include "support/devices.hpp"

namespace {

std::int64_t setting(const char* name, std::int64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atoll(text) : otherwise;
}

struct Outcome {
  std::optional<ri::ErrorKind> error;
  std::string message;
  /// The result, and then all the storage behind each argument, so that a stray write shows.
  std::vector<ri::Array> arrays;
};

Outcome run(const property::RandomProgram& program, ri::Device device) {
  Outcome outcome;
  ri::Arguments arguments;
  for (const property::Operand& operand : program.operands) {
    outcome.arrays.push_back(device == ri::cpu() ? operand.storage.copy() : operand.storage.to(device).copy());
    arguments.emplace_back(operand.name, operand.view_of(outcome.arrays.back()));
  }
  try {
    outcome.arrays.insert(outcome.arrays.begin(), ri::eval(program.text, arguments));
  } catch (const ri::Error& error) {
    return {error.kind(), error.what(), {}};
  }
  return outcome;
}

// A sum of n terms may be off by n roundings of its type's accumulator, and one of the type itself.
double tolerance(const property::RandomProgram& program, ri::DType type) {
  if (program.exact) return 0;
  const double unit = type == ri::float64 || type == ri::complex128 ? 0x1p-53 : 0x1p-24;
  return unit * (32 + static_cast<double>(program.terms)) + (type == ri::bfloat16  ? 0x1p-7
                                                             : type == ri::float16 ? 0x1p-10
                                                                                   : 0);
}

class RandomPrograms : public testing::TestWithParam<std::int64_t> {};

const std::int64_t first_seed = setting("RICCI_PROPERTY_SEED", 0);
INSTANTIATE_TEST_SUITE_P(Seed, RandomPrograms,
                         testing::Range(first_seed, first_seed + setting("RICCI_PROPERTY_COUNT", 100)),
                         testing::PrintToStringParamName());

TEST_P(RandomPrograms, AgreeWithReference) {
  const auto program =
      property::random_program(static_cast<std::uint64_t>(GetParam()), setting("RICCI_PROPERTY_POINTS", 1 << 18));
  SCOPED_TRACE(program.describe());
  const Outcome want = run(program, ri::reference());
  // Only an empty axis can be at fault.
  ASSERT_TRUE(!want.error || want.message.find("empty axis") != std::string::npos ||
              want.message.find("of nothing") != std::string::npos)
      << want.message;
  for (const ri::Device device : support::test_devices()) {
    if (device == ri::reference()) continue;
    const Outcome got = run(program, device);
    ASSERT_EQ(got.error, want.error) << device << ": " << got.message;
    for (std::size_t k = 0; k < want.arrays.size(); ++k) {
      EXPECT_TRUE(support::arrays_match(got.arrays[k], want.arrays[k], tolerance(program, want.arrays[k].dtype()), 1))
          << device << (k == 0 ? ": the result" : ": the storage of " + program.operands[k - 1].name);
    }
  }
}

}  // namespace
