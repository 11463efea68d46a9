#include "support/cases.hpp"

#include <fstream>

#include <nlohmann/json.hpp>

namespace support {
namespace {

using Json = nlohmann::ordered_json;

void add_numbers(const Json& item, std::vector<long double>& numbers) {
  if (item.is_array()) {
    for (const Json& part : item) add_numbers(part, numbers);
  } else if (item.is_string()) {
    numbers.push_back(std::stold(item.get<std::string>()));
  } else {
    numbers.push_back(item.is_boolean() ? item.get<bool>() : item.get<long double>());
  }
}

ricci::Array read_array(const Json& described) {
  std::vector<long double> numbers;
  add_numbers(described.at("data"), numbers);
  ricci::Array array = array_of(ricci::parse_dtype(described.at("dtype").get<std::string>()).value(),
                                described.at("shape").get<std::vector<std::int64_t>>(), numbers);
  if (described.contains("origin")) array = array.with_origin(described["origin"].get<std::vector<std::int64_t>>());
  if (described.contains("axes")) array = array.with_axes(described["axes"].get<std::vector<std::string>>());
  return array;
}

ricci::Argument read_argument(const Json& item) {
  if (item.is_object()) return read_array(item);
  if (item.is_boolean()) return item.get<bool>();
  if (item.is_number_integer()) return item.get<std::int64_t>();
  return item.get<double>();
}

ricci::Results read_results(const Json& line, const char* key) {
  ricci::Results results;
  if (!line.contains(key)) return results;
  for (const auto& [name, array] : line[key].items()) results.emplace_back(name, read_array(array));
  return results;
}

NotationCase read_case(const Json& line) {
  NotationCase one;
  one.id = line.at("id");
  one.text = line.at("expr");
  for (const auto& [name, item] : line.at("inputs").items()) one.inputs.emplace_back(name, read_argument(item));
  one.outputs = read_results(line, "outputs");
  one.gradients = read_results(line, "gradients");
  if (line.contains("cotangent")) one.cotangent = read_array(line["cotangent"]);
  one.error = line.value("error", "");
  if (line.contains("rtol")) one.rtol = line["rtol"].get<double>();
  return one;
}

}  // namespace

ricci::Arguments NotationCase::inputs_on(ricci::Device device) const {
  ricci::Arguments moved;
  for (const auto& [name, value] : inputs) {
    const ricci::Array* array = value.array();
    moved.emplace_back(name, array == nullptr
                                 ? value
                                 : ricci::Argument(array->device() == device ? array->copy() : array->to(device)));
  }
  return moved;
}

ricci::Names NotationCase::output_names() const {
  ricci::Names names;
  for (const auto& output : outputs) names.push_back(output.first);
  return names;
}

testing::AssertionResult NotationCase::matches(const ricci::Array& got, const ricci::Array& want) const {
  return arrays_match(got, want, rtol.value_or(default_tolerance(want.dtype())));
}

const std::vector<NotationCase>& notation_cases() {
  static const std::vector<NotationCase> cases = [] {
    std::vector<NotationCase> all;
    std::ifstream file("tests/data/notation.jsonl");
    if (!file) throw std::runtime_error("cannot open tests/data/notation.jsonl: run the tests from the project's root");
    for (std::string line; std::getline(file, line);) all.push_back(read_case(Json::parse(line)));
    return all;
  }();
  return cases;
}

}  // namespace support
