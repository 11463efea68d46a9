// What a Value holds, and the little arithmetic on it that must work at compile time.
#pragma once

#include <cstdint>
#include <type_traits>

#include <ricci/dtype.hpp>

namespace ricci::detail {

enum class Form : std::uint8_t {
  // Host numbers, which belong to no trace.
  integer,       // or a bool
  real,          //
  complex,       // its real and imaginary parts
  irrational,    // the nearest double and the nearest float
  by_precision,  // what it is as a double and as a float, such as epsilon
  // Traced numbers.
  node,  // one, or two for a complex number or a promoted integer
  twin,  // computed from `by_precision` numbers: a float64 node to meet doubles, and one to meet floats
  // Values made of Values.
  dual,
  record,
  array,
  tuple,
};

union Word {
  std::int64_t integer = 0;
  double real;
  const void* pointer;
};

/// The wider type that C++ would have computed an integer in. A weak one is `to_long` if it stands for a 64-bit
/// integer, and `from_index` if it comes from an index of the notation, which must fit whatever it meets.
enum class Promoted : std::uint8_t { no, from_index, to_int, to_long };

/// How many traced functions are running on this thread, one inside another.
extern constinit thread_local std::uint16_t trace_depth;

/// The depth at which an object was made. A copy is a new object, and assignment leaves it where it is.
class Home {
 public:
  constexpr Home() : depth_(std::is_constant_evaluated() ? 0 : trace_depth) {}
  constexpr Home(const Home&) : Home() {}
  constexpr Home& operator=(const Home&) { return *this; }

  /// Whether it was made outside the traced function that is running.
  constexpr bool is_outer() const { return !std::is_constant_evaluated() && depth_ < trace_depth; }

 private:
  std::uint16_t depth_;
};

/// Set while a function's paths are being merged, which needs to know the Values that exist at each branch.
extern constinit thread_local bool watches_values;

/// Keeps the Value that holds it on this thread's list of those, for as long as it lives.
class Watch {
 public:
  constexpr Watch() {
    if (!std::is_constant_evaluated() && watches_values) begin();
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  constexpr ~Watch() {
    if (is_listed_) end();
  }

 private:
  void begin();
  void end() noexcept;

  bool is_listed_ = false;
};

struct ValueData {
  Word first{}, second{};
  Form form = Form::integer;
  DType dtype = int64;
  bool weak : 1 = true;
  /// A host number that is compiled into kernels, rather than passed to them.
  bool literal : 1 = false;
  /// It was written as a C++ integer or, in a division, as an `ri::cast`, and not as `T(n)`.
  bool bare : 1 = false;
  /// A signed integer here, which C++ may have computed as an unsigned one.
  bool may_be_unsigned : 1 = false;
  Promoted promoted = Promoted::no;
  /// Of an irrational: the sign of its true value less the nearest double, and less the nearest float.
  std::int8_t side64 = 0, side32 = 0;
  /// Of a `by_precision` number: -1 or 1 if an integer meets it as its own least or greatest.
  std::int8_t bound = 0;
  std::uint32_t scope = 0;  // the run of a function that made it
  std::uint32_t place = 0;  // where it was loaded from; 0 if it was not
};

enum class Operator : std::uint8_t {
  add,
  subtract,
  multiply,
  divide,  // as C++ does
  remainder,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  less,
  less_equal,
  equal,
  not_equal,
  min,
  max,
};

constexpr ValueData host_integer(std::int64_t number, DType type = int64) {
  return {.first{.integer = number}, .dtype = type};
}

constexpr ValueData host_floats(Form form, double first, double second = 0) {
  return {.first{.real = first},
          .second{.real = second},
          .form = form,
          .dtype = form == Form::complex ? complex128 : float64};
}

/// A real host number, as it meets a double or, with `single`, a float.
constexpr double host_real(const ValueData& number, bool single = false) {
  if (number.form != Form::integer)
    return single && number.form == Form::by_precision ? number.second.real : number.first.real;
  return number.dtype == uint64 ? static_cast<double>(static_cast<std::uint64_t>(number.first.integer))
                                : static_cast<double>(number.first.integer);
}

template <class T>
constexpr T host_result(Operator op, T a, T b) {
  return op == Operator::add ? a + b : op == Operator::subtract ? a - b : op == Operator::multiply ? a * b : a / b;
}

/// `+ - * /` on two real host numbers.
constexpr ValueData host_arithmetic(Operator op, const ValueData& a, const ValueData& b) {
  ValueData result;
  if (a.form == Form::integer && b.form == Form::integer && op != Operator::divide) {
    const auto bits =
        host_result(op, static_cast<std::uint64_t>(a.first.integer), static_cast<std::uint64_t>(b.first.integer));
    const auto number = static_cast<std::int64_t>(bits);
    result = host_integer(number, number < 0 && (a.dtype == uint64 || b.dtype == uint64) ? uint64 : int64);
    result.promoted = a.promoted > b.promoted ? a.promoted : b.promoted;
  } else {
    const bool varies = a.form == Form::by_precision || b.form == Form::by_precision;
    result = host_floats(varies ? Form::by_precision : Form::real, host_result(op, host_real(a), host_real(b)),
                         varies ? host_result(op, host_real(a, true), host_real(b, true)) : 0);
  }
  result.literal = a.literal && b.literal;
  return result;
}

constexpr ValueData host_negation(ValueData number) {
  if (number.form == Form::integer) {
    number.first.integer = static_cast<std::int64_t>(-static_cast<std::uint64_t>(number.first.integer));
    number.dtype = int64;
    return number;
  }
  number.first.real = -number.first.real;
  number.second.real = -number.second.real;
  number.side64 = static_cast<std::int8_t>(-number.side64);
  number.side32 = static_cast<std::int8_t>(-number.side32);
  number.bound = static_cast<std::int8_t>(-number.bound);
  return number;
}

}  // namespace ricci::detail
