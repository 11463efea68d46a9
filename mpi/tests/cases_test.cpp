// The notation's own cases, with their arrays split in several ways. They run on `reference`, which compiles nothing.
#include "support/cases.hpp"
#include "support.hpp"

namespace {

using namespace support;

enum class Way : std::uint8_t { first_axes, last_axes, first_array, last_array, nothing };

ri::mpi::Arguments split(const ri::Arguments& inputs, Way way) {
  ri::mpi::Arguments all;
  for (const auto& [name, value] : inputs) {
    const ri::Array* array = value.array();
    const bool chosen = way == Way::first_array  ? all.empty()
                        : way == Way::last_array ? all.size() + 1 == inputs.size()
                                                 : way != Way::nothing;
    if (chosen && array != nullptr && array->rank() > 0) {
      all.emplace_back(name, shard(*array, way == Way::last_axes ? array->rank() - 1 : 0));
    } else {
      all.emplace_back(name, value);
    }
  }
  return all;
}

class Cases : public testing::TestWithParam<Way> {};

TEST_P(Cases, GiveTheirResultsOrTheirErrors) {
  if (world().size() != 3) GTEST_SKIP() << "it is long, and three ranks give uneven and empty parts";
  for (const NotationCase& one : notation_cases()) {
    SCOPED_TRACE(one.id + ": " + one.text);
    try {
      const ri::Kernel kernel(one.text, {.outputs = one.output_names()});
      const std::vector<ri::mpi::Sharded> results =
          ri::mpi::run(kernel.with({.device = ri::reference()}), split(one.inputs_on(ri::reference()), GetParam()));
      EXPECT_EQ(one.error, "");
      for (std::size_t k = 0; k < one.outputs.size(); ++k) {
        EXPECT_TRUE(one.matches(results[k].gather(), one.outputs[k].second));
      }
    } catch (const ri::Error& error) {
      if (one.text.find("serial") != std::string::npos && error.message().starts_with("the program cannot be split"))
        continue;
      EXPECT_EQ(to_string(error.kind()), one.error) << error.what();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Split, Cases,
                         testing::Values(Way::first_axes, Way::last_axes, Way::first_array, Way::last_array,
                                         Way::nothing));

}  // namespace
