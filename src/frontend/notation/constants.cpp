#include "frontend/notation/constants.hpp"

#include "frontend/math/constants.hpp"

namespace ricci::notation {
namespace {

struct Plain {
  std::string_view name;
  Value value;
};

constexpr Plain plain_constants[] = {{"im", Value(detail::host_floats(detail::Form::complex, 0, 1))},
                                     {"Inf", std::numeric_limits<double>::infinity()},
                                     {"NaN", std::numeric_limits<double>::quiet_NaN()},
                                     {"true", true},
                                     {"false", false},
                                     {"inf", std::numeric_limits<double>::infinity()},
                                     {"nan", std::numeric_limits<double>::quiet_NaN()},
                                     {"True", true},
                                     {"False", false}};

}  // namespace

std::optional<Value> find_constant(std::string_view name) {
  for (const Plain& constant : plain_constants) {
    if (constant.name == name) return detail::literal(constant.value);
  }
  for (const auto& constant : detail::math::named_constants) {
    if (constant.name == name) return constant.value.operator Value();
  }
  return std::nullopt;
}

std::vector<std::string> constant_names() {
  std::vector<std::string> names;
  for (const Plain& constant : plain_constants) names.emplace_back(constant.name);
  for (const auto& constant : detail::math::named_constants) names.emplace_back(constant.name);
  return names;
}

}  // namespace ricci::notation
