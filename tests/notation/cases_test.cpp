#include "support/cases.hpp"

#include <ricci/kernel.hpp>

#include "support/devices.hpp"

DEVICE_SUITE(NotationCases);

TEST_P(NotationCases, GiveTheirOutputsOrErrors) {
  ASSERT_GT(support::notation_cases().size(), 100U);
  for (const support::NotationCase& one : support::notation_cases()) {
    SCOPED_TRACE(one.id + ": " + one.text);
    try {
      const ri::Kernel kernel(one.text, {.outputs = one.output_names()});
      const ri::Results results = kernel.with({.device = device()}).run(one.inputs_on(device()));
      EXPECT_EQ(one.error, "");
      for (const auto& [name, want] : one.outputs) EXPECT_TRUE(one.matches(results.at(name), want)) << name;
    } catch (const ri::Error& error) {
      EXPECT_EQ(to_string(error.kind()), one.error) << error.what();
      EXPECT_NE(error.message().find('^'), std::string::npos) << "no caret in " << error.what();
    }
  }
}
