// What programs in index notation are given, and what they give back.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <ricci/array.hpp>
#include <ricci/function.hpp>

namespace ricci {

class Argument;

namespace detail {

template <class T>
concept HostScalar = !std::is_base_of_v<Array, T> && (ComplexLike<T> || std::is_convertible_v<const T&, double>);

template <class F>
concept PlainFunction = !std::is_same_v<F, Argument> && !std::is_base_of_v<Array, F> && !HostScalar<F> && Traceable<F>;

/// A borrowed argument, so that a warm call copies no handle.
struct ArgumentView {
  enum class Kind : std::uint8_t { array, list, function, scalar };

  ArgumentView() = default;
  ArgumentView(const Array& one) : kind(Kind::array), arrays(&one), count(1) {}
  ArgumentView(const std::vector<Array>& list) : kind(Kind::list), arrays(list.data()), count(list.size()) {}
  ArgumentView(const Function& callable) : kind(Kind::function), function(&callable) {}
  ArgumentView(Function&&) = delete;  // one made from a lambda would not outlive the view
  ArgumentView(const Argument& argument);

  template <HostScalar T>
  ArgumentView(const T& number) {
    if constexpr (std::is_integral_v<T>) {
      integer = static_cast<std::int64_t>(number);
      type = std::is_same_v<T, bool> ? bool_ : std::is_unsigned_v<T> && integer < 0 ? uint64 : int64;
    } else if constexpr (ComplexLike<T>) {
      type = complex128;
      real = static_cast<double>(number.real());
      imag = static_cast<double>(number.imag());
    } else {
      real = static_cast<double>(number);
    }
  }

  Kind kind = Kind::scalar;
  DType type = float64;  // of a scalar: bool, int64, float64, complex128, or uint64 if int64 cannot hold it
  const Array* arrays = nullptr;
  std::size_t count = 0;
  const Function* function = nullptr;
  std::int64_t integer = 0;
  double real = 0, imag = 0;
};

struct AnyName {
  AnyName(const char* name) : text(name) {}
  AnyName(std::string_view name) : text(name) {}
  AnyName(const std::string& name) : text(name) {}
  std::string_view text;
};

}  // namespace detail

/// An array, a list of equally shaped arrays, a function, or a host bool, integer, float or complex number.
class Argument {
 public:
  Argument(Array array) : array_(std::move(array)) { view_.kind = Kind::array; }
  Argument(std::vector<Array> list) : list_(std::move(list)) { view_.kind = Kind::list; }
  Argument(std::initializer_list<Array> list) : Argument(std::vector<Array>(list)) {}
  Argument(const Function& function) : function_(std::make_shared<const Function>(function)) { view_ = *function_; }
  template <detail::PlainFunction F>
  Argument(const F& function) : Argument(Function(function)) {}
  template <detail::HostScalar T>
  Argument(const T& number) : view_(number) {}

  /// Null unless it is one array.
  const Array* array() const { return view_.kind == Kind::array ? &array_ : nullptr; }

 private:
  friend struct detail::ArgumentView;
  using Kind = detail::ArgumentView::Kind;

  detail::ArgumentView view_;
  Array array_;
  std::vector<Array> list_;
  std::shared_ptr<const Function> function_;
};

inline detail::ArgumentView::ArgumentView(const Argument& argument)
    : ArgumentView(argument.view_.kind == Kind::array  ? ArgumentView(argument.array_)
                   : argument.view_.kind == Kind::list ? ArgumentView(argument.list_)
                                                       : argument.view_) {}

struct NamedArgument {
  NamedArgument(detail::AnyName its_name, Argument its_value) : name(its_name.text), value(std::move(its_value)) {}
  std::string name;
  Argument value;
};

/// Such as `{{"A", a}, {"c", 2.5}}`, or any container of pairs.
class Arguments : public std::vector<NamedArgument> {
 public:
  Arguments() = default;
  Arguments(std::initializer_list<NamedArgument> arguments) : std::vector<NamedArgument>(arguments) {}

  template <class Pairs>
    requires std::is_constructible_v<Argument, const typename Pairs::value_type::second_type&>
  Arguments(const Pairs& pairs) {
    for (const auto& [name, value] : pairs) emplace_back(name, value);
  }
};

/// Arrays by name, in the order in which they were asked for.
class Results : public std::vector<std::pair<std::string, Array>> {
 public:
  /// A name that it lacks is a `name` error.
  const Array& at(std::string_view name) const;
  bool contains(std::string_view name) const;
};

/// Such as `{"A", "B"}`, or any container of strings.
class Names : public std::vector<std::string> {
 public:
  Names() = default;
  Names(std::initializer_list<detail::AnyName> names) {
    for (const detail::AnyName& name : names) emplace_back(name.text);
  }

  template <class Strings>
    requires std::is_convertible_v<typename Strings::value_type, std::string_view>
  Names(const Strings& names) : std::vector<std::string>(names.begin(), names.end()) {}
};

}  // namespace ricci
