#include "values.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <ricci/control.hpp>
#include <ricci/debug.hpp>
#include <ricci/paths.hpp>

#include "captures.hpp"
#include "debugging.hpp"
#include "frameworks.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;
using Binary = Value (*)(const Value&, const Value&);

thread_local int traced_calls = 0;

struct TracedCall {
  TracedCall() { ++traced_calls; }
  ~TracedCall() { --traced_calls; }
};

std::vector<Value> to_values(nb::handle objects) {
  std::vector<Value> values;
  for (const nb::handle object : objects) values.push_back(to_value(object));
  return values;
}

/// A function that assigns to something outside it is run again, which shows whether its result depends on that.
void rerun_if_stateful(nb::handle callable) {
  static nb::handle assigns_outside;  // the GIL guards it
  if (!assigns_outside.is_valid()) assigns_outside = from_package("_closures", "assigns_outside").release();
  if (!assigns_outside(callable).is(Py_True)) return;
  thread_local bool has_repeated = false;
  has_repeated = false;
  detail::require_repeatable(&has_repeated);
}

Function named_function(std::string_view name, nb::handle callable, bool keep_alive = true) {
  const auto call = [held = keep_alive ? hold(callable) : nullptr, callable](std::span<const Value> arguments) {
    const OutsideFold outside;
    return call_traced(callable, arguments);
  };
  return {name, detail::Callable{call}};
}

nb::object call_library(std::string_view name, const nb::args& objects) {
  const std::vector<Value> x = to_values(objects);
  if (x.size() > 3) throw Error(ErrorKind::type, std::string(name) + " was given too many arguments");
  return from_value(x.size() == 1   ? detail::call_library(name, {x[0]})
                    : x.size() == 2 ? detail::call_library(name, {x[0], x[1]})
                                    : detail::call_library(name, {x.at(0), x[1], x[2]}));
}

/// Another thread may be tracing the same function, and need the GIL to finish.
nb::object apply(const Function& function, nb::handle objects) {
  const std::vector<Value> arguments = to_values(objects);
  Value result;
  {
    const Unlocked unlocked;
    result = function.apply(arguments);
  }
  return from_value(result);
}

bool is_whole(const Value& value) { return value.dtype() == bool_ || is_integer(value.dtype()); }

Value true_divide(const Value& a, const Value& b) {
  if (!is_whole(a) || !is_whole(b)) return a / b;
  return a * 1.0 / (b * 1.0);
}

/// An integer to a negative constant power is a float.
Value power(const Value& base, const Value& exponent) {
  const detail::ValueData& data = exponent.detail_data();
  const bool negative = data.form == detail::Form::integer && data.dtype == int64 && data.first.integer < 0;
  return pow(negative && is_whole(base) ? base * 1.0 : base, exponent);
}

Value shift_as_floats(const Value& a, const Value& b) { return a * pow(2.0, b); }

/// A joined variable may stand for a Python integer, which never wraps.
template <Binary operation, Binary as_floats = operation>
Value unwrapped_if_joined(const Value& a, const Value& b) {
  const Value result = operation(a, b);
  if (result.is_weak() && is_integer(result.dtype()) && detail::wants_statements()) {
    check(abs(as_floats(a * 1.0, b * 1.0)) < 0x1p63,
          "an integer has outgrown 64 bits in a function whose paths are joined; start it from a float");
  }
  return result;
}

/// `math.floor` and its like give integers.
template <Value (*round)(const Value&)>
Value to_integer(const Value& value) {
  return is_whole(value) ? value : cast(round(value), int64);
}

[[noreturn]] void refuse_conversion(const Value&) {
  throw Error(ErrorKind::trace,
              "a traced value has no number yet, so float(), int(), range(), the math module and most of NumPy "
              "cannot take it; use ricci.math, astype(), ricci.while_loop, or index a ricci.Array");
}

nb::object field(const Value& self, std::string_view name) {
  if (self.dtype() != DType::record || name.starts_with("__")) {
    throw nb::attribute_error(("a traced number has no attribute '" + std::string(name) + "'").c_str());
  }
  return from_value(self.field(name));
}

nb::object part(const Value& self, nb::handle index) {
  if (nb::isinstance<nb::str>(index)) return from_value(self.field(nb::cast<std::string_view>(index)));
  // After an IndexError, Python would take a number for an empty sequence.
  if (self.size() == 0) throw Error(ErrorKind::type, "a traced number has no parts");
  if (std::int64_t position = 0; nb::try_cast(index, position, false)) {
    const auto size = static_cast<std::int64_t>(self.size());
    if (position < -size || position >= size) throw nb::index_error("a traced value has no such part");
    return from_value(self[position < 0 ? position + size : position]);
  }
  return from_value(self[to_value(index)]);
}

void bind_operators(nb::class_<Value>& type) {
  const auto bind = [&](const std::string& name, Binary operation) {
    type.def(("__" + name + "__").c_str(),
             [operation](const Value& self, nb::handle other) { return operation(self, to_value(other)); });
  };
  const auto bind_both = [&](const std::string& name, Binary operation) {
    bind(name, operation);
    type.def(("__r" + name + "__").c_str(),
             [operation](const Value& self, nb::handle other) { return operation(to_value(other), self); });
  };
  bind_both("add", operator+);
  bind_both("sub", operator-);
  bind_both("mul", unwrapped_if_joined<operator*>);
  bind_both("truediv", true_divide);
  bind_both("floordiv", fld);
  bind_both("mod", mod);
  bind_both("pow", unwrapped_if_joined<power>);
  bind_both("and", operator&);
  bind_both("or", operator|);
  bind_both("xor", operator^);
  bind_both("lshift", unwrapped_if_joined<operator<<, shift_as_floats>);
  bind_both("rshift", operator>>);
  bind("lt", operator<);
  bind("le", operator<=);
  bind("gt", operator>);
  bind("ge", operator>=);
  bind("eq", operator==);
  bind("ne", operator!=);
  type.def("__neg__", [](const Value& self) { return -self; })
      .def("__pos__", [](const Value& self) { return self; })
      .def("__invert__", [](const Value& self) { return ~self; })
      .def("__abs__", [](const Value& self) { return abs(self); })
      .def("__divmod__",
           [](const Value& self, nb::handle other) {
             return nb::make_tuple(fld(self, to_value(other)), mod(self, to_value(other)));
           })
      .def("__rdivmod__",
           [](const Value& self, nb::handle other) {
             return nb::make_tuple(fld(to_value(other), self), mod(to_value(other), self));
           })
      .def("__floor__", to_integer<floor>)
      .def("__ceil__", to_integer<ceil>)
      .def("__trunc__", to_integer<trunc>)
      .def("__round__", to_integer<rint>)
      .def("__bool__", [](const Value& self) { return static_cast<bool>(self); })
      .def("__float__", refuse_conversion)
      .def("__index__", refuse_conversion)
      .def("__array__", [](const Value& self, const nb::args&, const nb::kwargs&) { refuse_conversion(self); });
}

void bind_value(nb::module_& module) {
  nb::class_<Value> type(module, "Value", "A number or record inside a function that is being traced.");
  bind_operators(type);
  type.def_prop_ro("dtype", [](const Value& self) { return from_dtype(self.dtype()); })
      .def_prop_ro("real", &Value::real)
      .def_prop_ro("imag", &Value::imag)
      .def("conjugate", [](const Value& self) { return conj(self); })
      .def(
          "astype", [](const Value& self, nb::handle dtype) { return cast(self, to_dtype(dtype)); }, "dtype"_a)
      .def("__len__", &Value::size)
      .def("__getitem__", part)
      .def("__getattr__", field)
      .def("__repr__",
           [](const Value& self) {
             if (detail::wants_statements()) throw Error(ErrorKind::trace, "a joined number has no text");
             return "<traced " + std::string(to_string(self.dtype())) + ">";
           })
      .def("__array_ufunc__", [](nb::handle, const nb::args& arguments, const nb::kwargs& keywords) {
        return from_package("_ufuncs", "traced_ufunc")(*arguments, **keywords);
      });
  type.attr("__hash__") = nb::none();
}

Target to_target(std::string_view name) { return parse_device(name).target(); }

void bind_functions(nb::module_& module) {
  nb::class_<Function>(module, "Function", "A function that is traced once for each signature, not on every call.")
      .def(
          "__init__",
          [](Function* self, const nb::callable& body, std::string_view name, nb::handle derivative) {
            const Function function = named_function(name, body);
            if (!derivative.is_none()) function.derivative(to_function(derivative));
            new (self) Function(function);
          },
          "body"_a, "name"_a = "", "derivative"_a = nb::none())
      .def_prop_ro("name", &Function::name)
      .def("__call__", [](const Function& self, const nb::args& arguments) { return apply(self, arguments); });

  nb::class_<Overrides>(module, "Overrides", "Functions to swap wherever one call's work uses them.")
      .def(nb::init<>())
      .def(
          "replace",
          [](Overrides& self, std::string_view name, std::string_view target, nb::handle dtype,
             const nb::callable& body) -> Overrides& {
            return self.replace(name, to_target(target), to_dtype(dtype), to_function(body));
          },
          "name"_a, "target"_a, "dtype"_a, "replacement"_a, nb::rv_policy::reference);
  module.def("call_library", call_library);
  module.def("where", [](const Value& condition, nb::handle a, nb::handle b) {
    return from_value(where(condition, to_value(a), to_value(b)));
  });
  module.def("trace_statement", [](const nb::callable& statement) {
    return from_value(detail::trace_statement([&](std::span<const Value>) { return to_value(statement()); }));
  });
  module.def("fast_math", fast_math, "Overrides with faster and less accurate forms of common functions.");
  module.def("register_function", register_function, "function"_a, "Makes a named Function known to the notation.");
  module.def(
      "while_loop",
      [](nb::handle start, const nb::callable& keep_going, const nb::callable& step) {
        const auto traced = [](nb::handle body) {
          return [body](std::span<const Value> state) { return call_traced(body, state); };
        };
        const nb::object checked = from_package("_closures", "as_loop_body")(step);
        return from_value(detail::trace_while(to_value(start), traced(keep_going), traced(checked)));
      },
      "start"_a, "keep_going"_a, "step"_a,
      "In a traced function: replaces the state by step(state) while it keeps going.");
}

}  // namespace

Value to_value(nb::handle object) {
  if (nb::isinstance<Value>(object)) return nb::cast<Value>(object);
  const Framework::Kind kind = framework_of(object).kind;
  if (kind == Framework::Kind::scalar) return with_number(object, [](auto number) { return Value(number); });
  if (kind == Framework::Kind::sequence) return detail::make_tuple_value(to_values(object));
  if (nb::isinstance<Subarray>(object)) return detail::pack(nb::cast<const Subarray&>(object));
  if (nb::getattr(object, "shape", nb::none()).equal(nb::tuple())) return captured_scalar(object);
  throw Error(ErrorKind::type, std::string("a traced function works on numbers and tuples of them, not on a ") +
                                   nb::inst_name(object).c_str());
}

nb::object from_value(const Value& value) {
  if (detail::is_packed_subarray(value)) return nb::cast(detail::unpack<Subarray>(value));
  if (value.detail_data().form != detail::Form::tuple) return nb::cast(value);
  nb::list parts;
  for (std::size_t k = 0; k != value.size(); ++k) parts.append(from_value(value[k]));
  return nb::tuple(parts);
}

bool is_tracing() { return traced_calls != 0; }

Value call_traced(nb::handle callable, std::span<const Value> arguments) {
  std::optional<Value> result;
  call_traced(callable, arguments, [&](nb::handle object) { result.emplace(to_value(object)); });
  return *result;
}

void call_traced(nb::handle callable, std::span<const Value> arguments, const std::function<void(nb::handle)>& use) {
  const TracedCall counted;
  detail::trace_as_other_language();
  const Locked locked;
  nb::list objects;
  for (const Value& argument : arguments) objects.append(from_value(argument));
  const ExitGuard guard;
  rerun_if_stateful(callable);
  if (!detail::wants_statements()) return use(callable(*objects));
  try {
    use(from_package("_joins", "joined")(callable)(*objects));
  } catch (const nb::python_error& error) {
    // A fault of the function's own comes up again when it is traced whole.
    if (!error.matches(PyExc_Exception)) throw;
    throw Error(ErrorKind::trace, "this function's paths do not join");
  }
}

Function borrowed_function(nb::handle callable) {
  return nb::isinstance<Function>(callable) ? nb::cast<Function>(callable) : named_function("", callable, false);
}

Function to_function(nb::handle callable) {
  if (nb::isinstance<Function>(callable)) return nb::cast<Function>(callable);
  if (PyCallable_Check(callable.ptr()) == 0) {
    throw Error(ErrorKind::type, std::string("a function was expected, not a ") + nb::inst_name(callable).c_str());
  }
  return named_function("", callable);
}

DType to_dtype(nb::handle dtype) {
  const auto name = nb::cast<std::string>(from_package("_dtypes", "dtype_name")(dtype));
  if (const auto type = parse_dtype(name)) return *type;
  throw Error(ErrorKind::type, "'" + name + "' is not one of Ricci's element types");
}

nb::object from_dtype(DType type) {
  nb::object name = nb::cast(to_string(type));
  return type == bfloat16 || type == DType::record ? name : nb::module_::import_("numpy").attr("dtype")(name);
}

void bind_values(nb::module_& module) {
  bind_value(module);
  bind_functions(module);
  bind_debugging(module);
}

}  // namespace ricci::python
