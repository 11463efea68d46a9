#include <cmath>
#include <complex>

#include <nlohmann/json.hpp>

#include "output.hpp"

namespace ricci::cli {
namespace {

using Json = nlohmann::ordered_json;

template <class T>
Json element_json(T element) {
  if constexpr (std::is_integral_v<T>) {
    return element;
  } else if constexpr (is_complex(dtype_of<T>)) {
    return Json::array({element_json(element.real()), element_json(element.imag())});
  } else {
    const auto number = static_cast<double>(element);
    if (std::isfinite(number)) return number;
    return std::isnan(number) ? "nan" : number > 0 ? "inf" : "-inf";
  }
}

template <class... Ts>
Json data_json(const Array& array) {
  Json data = Json::array();
  const auto append = [&]<class T>(const std::vector<T>& elements) {
    for (const T element : elements) data.push_back(element_json(element));
  };
  ((array.dtype() == dtype_of<Ts> ? append(array.to_vector<Ts>()) : void()), ...);
  return data;
}

Json array_json(const Array& array) {
  using Numbers = const std::vector<std::int64_t>&;
  Json object;
  object["dtype"] = to_string(array.dtype());
  object["shape"] = static_cast<Numbers>(array.shape());
  object["origin"] = static_cast<Numbers>(array.origin());
  object["axes"] = array.axes();
  if (array.dtype() == DType::record) {
    for (const std::string& name : array.field_names()) object["fields"][name] = array_json(array.field(name));
    return object;
  }
  object["data"] =
      data_json<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
                std::uint64_t, Float16, BFloat16, float, double, std::complex<float>, std::complex<double>>(array);
  return object;
}

}  // namespace

std::string to_json(const Results& results) {
  Json all = Json::object();
  for (const auto& [name, array] : results) all[name] = array_json(array);
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ricci::cli
