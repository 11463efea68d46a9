// Index notation: Kernel, eval, explain and einsum.
#include "kernel.hpp"

#include <algorithm>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <ricci/detail/einsum.hpp>

#include "recording.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;
using Strings = std::vector<std::string>;

constexpr std::size_t most_texts = 512;

bool is_mapping(nb::handle object) {
  return PyDict_Check(object.ptr()) || PyType_HasFeature(Py_TYPE(object.ptr()), Py_TPFLAGS_MAPPING) != 0;
}

bool is_one_mapping(const nb::args& positional, std::size_t first) {
  return positional.size() == first + 1 && is_mapping(positional[first]);
}

bool holds(const Names& names, std::string_view name) { return std::ranges::find(names, name) != names.end(); }

bool has_read_only_part(const Array& array) {
  if (array.read_only() || array.dtype() != DType::record) return array.read_only();
  return std::ranges::any_of(array.field_names(),
                             [&](const std::string& name) { return has_read_only_part(array.field(name)); });
}

Kernel parse(std::string_view text, const std::optional<Strings>& inputs, const std::optional<Strings>& outputs) {
  const Unlocked unlocked;
  return Kernel(text, {.inputs = inputs.value_or(Strings()), .outputs = outputs.value_or(Strings())});
}

nb::object evaluate(nb::handle kernel, const nb::args& positional, std::size_t first, const nb::kwargs& keywords) {
  static const nb::handle out_name = PyUnicode_InternFromString("out");
  const Kernel& program = *nb::inst_ptr<Kernel>(kernel);
  nb::object out;
  // Unless the arguments come as a mapping, a keyword that names one is that argument.
  if (PyDict_Contains(keywords.ptr(), out_name.ptr()) == 1 &&
      (is_one_mapping(positional, first) || !holds(program.inputs(), "out"))) {
    out = keywords.attr("pop")(out_name);
  }
  return KernelCall(program, positional, first, keywords).evaluate(kernel, out.is_none() ? nb::handle() : out);
}

nb::object eval_shape(const Kernel& kernel, const nb::args& positional, std::size_t first, const nb::kwargs& keywords) {
  const KernelCall given(kernel, positional, first, keywords);
  nb::list specs;
  for (const ArraySpec& spec : without_gil([&] { return kernel.eval_shape(given.arguments()); }))
    specs.append(to_python(spec));
  return specs.size() == 1 ? nb::object(specs[0]) : nb::tuple(specs);
}

/// A str that a notebook shows as a table.
nb::object as_explanation(const auto& text) { return from_package("_reports", "Explanation")(text); }

std::string explain(const Kernel& kernel, const nb::args& positional, std::size_t first, const nb::kwargs& keywords) {
  // Unless the arguments come as a mapping, a keyword that names one is that argument.
  const auto asks_for = [&](const char* listing) {
    if (!keywords.contains(listing) || (!is_one_mapping(positional, first) && holds(kernel.inputs(), listing)))
      return false;
    return nb::bool_(keywords.attr("pop")(listing)).is(Py_True);
  };
  const Listings listings{.ir = asks_for("ir"), .code = asks_for("code")};
  return KernelCall(kernel, positional, first, keywords).run([&](const Kernel& ready, const Arguments& arguments) {
    return ready.explain(arguments, listings);
  });
}

/// The text comes through *args so that an argument may have any name.
nb::object leading_kernel(const nb::args& positional) {
  if (positional.empty()) throw nb::type_error("the program's text must come first, by position");
  return kernel_for(positional[0]);
}

bool is_python_number(nb::handle value) {
  return PyLong_CheckExact(value.ptr()) || PyFloat_CheckExact(value.ptr()) || PyComplex_CheckExact(value.ptr());
}

/// NumPy's einsum gives a TypeError for an unknown keyword.
Call einsum_options(const nb::kwargs& keywords) {
  try {
    return Call(keywords);
  } catch (const Error& error) {
    throw Error(error.kind() == ErrorKind::name ? ErrorKind::type : error.kind(), std::string(error.message()));
  }
}

nb::object einsum_call(const nb::args& given, const nb::kwargs& keywords) {
  const auto has = [&](const char* name) { return keywords.contains(name); };
  if (given.empty() || !PyUnicode_Check(given[0].ptr()) ||
      (!keywords.empty() && (has("out") || has("dtype") || has("casting") || has("order")))) {
    return from_package("_einsum", "einsum")(from_package("_core", "eval"), from_package("_core", "einsum"), *given,
                                             **keywords);
  }
  const nb::handle first = given[0];
  const auto operands = nb::steal<nb::tuple>(PyTuple_GetSlice(given.ptr(), 1, PY_SSIZE_T_MAX));
  std::string_view subscripts;
  if (!nb::try_cast(first, subscripts)) throw Error(ErrorKind::syntax, "einsum's subscripts are not valid Unicode");
  // Ricci always chooses the order of contraction.
  if (keywords.contains("optimize")) nb::del(keywords["optimize"]);
  Call call = einsum_options(keywords);
  std::vector<Array> arrays;
  bool has_number = false;
  for (const nb::handle operand : operands) {
    has_number |= is_python_number(operand);
    arrays.push_back(is_python_number(operand) ? placeholder({}, float64)
                                               : call.array(std::to_string(arrays.size()), operand));
  }
  if (has_number || call.is_recorded() || call.is_autocasting()) {
    const nb::object kernel = kernel_for(nb::cast(detail::einsum_to_notation(subscripts, arrays)));
    nb::dict named;
    for (const nb::handle operand : operands) {
      // NumPy's own numbers keep their types here, as they do in its einsum.
      const bool is_typed = !is_python_number(operand) && framework_of(operand).kind == Framework::Kind::scalar;
      named[("x" + std::to_string(named.size())).c_str()] =
          is_typed ? from_package("interop.numpy", "from_other")(operand) : nb::borrow(operand);
    }
    return KernelCall(nb::cast<const Kernel&>(kernel), named, keywords).evaluate(kernel);
  }
  call.label(subscripts);
  return call.result("einsum", call.run([&](const Options& options) { return einsum(subscripts, arrays, options); }));
}

void bind_kernel_class(nb::module_& module) {
  nb::class_<Kernel>(module, "Kernel", nb::dynamic_attr(),
                     "A program, parsed once. It serves every type, shape, device and thread.")
      .def(
          "__init__",
          [](nb::pointer_and_handle<Kernel> self, std::string_view text, const std::optional<Strings>& inputs,
             const std::optional<Strings>& outputs) {
            new (self.p) Kernel(parse(text, inputs, outputs));
            // See _recipes.py. A property would hide it from torch.compile.
            self.h.attr("_recipe") =
                nb::make_tuple(text, to_tuple(self.p->inputs()), to_tuple(self.p->outputs()), nb::tuple());
          },
          "text"_a, "inputs"_a = nb::none(), "outputs"_a = nb::none())
      .def_prop_ro("text", &Kernel::text)
      .def_prop_ro(
          "inputs", [](const Kernel& self) { return to_tuple(self.inputs()); }, "The order of positional arguments.")
      .def_prop_ro("outputs", [](const Kernel& self) { return to_tuple(self.outputs()); })
      .def_prop_ro(
          "updated", [](const Kernel& self) { return to_tuple(self.updated()); }, "The inputs that it writes to.")
      .def("_run", [](nb::pointer_and_handle<Kernel> self, const nb::args& positional,
                      const nb::kwargs& keywords) { return evaluate(self.h, positional, 0, keywords); })
      .def(
          "explain",
          [](const Kernel& self, const nb::args& positional, const nb::kwargs& keywords) {
            return as_explanation(explain(self, positional, 0, keywords));
          },
          "The kernels that a call with these arguments would run. ir=True and code=True add listings.")
      .def(
          "eval_shape",
          [](const Kernel& self, const nb::args& positional, const nb::kwargs& keywords) {
            return eval_shape(self, positional, 0, keywords);
          },
          "An ArraySpec for each result that a call would give. It reads no element and compiles nothing.")
      .def(
          "profile",
          [](nb::handle self, const nb::args& positional, const nb::kwargs& keywords) {
            return from_package("_reports", "profile")(self, *positional, **keywords);
          },
          "Runs it on these arguments, and gives each kernel's time and rates.")
      .def(
          "compile",
          [](const Kernel& self, const nb::args& positional, const nb::kwargs& keywords) {
            KernelCall(self, positional, 0, keywords).run([](const Kernel& ready, const Arguments& arguments) {
              ready.compile(arguments);
              return true;
            });
          },
          "Does ahead of time the work that the first call with such arguments would.")
      .def("__repr__", [](const Kernel& self) { return nb::str("ricci.Kernel({!r})").format(nb::cast(self.text())); })
      .def("__reduce__", [](nb::handle self) {
        return nb::make_tuple(from_package("_recipes", "build"), nb::make_tuple(self.attr("_recipe")));
      });
}

}  // namespace

nb::object to_python(const ArraySpec& spec) {
  return from_package("_specs", "ArraySpec")(to_tuple(spec.shape), from_dtype(spec.dtype), to_tuple(spec.origin));
}

nb::object kernel_for(nb::handle program) {
  static auto& by_text = *new nb::dict;
  if (!PyUnicode_Check(program.ptr())) {
    if (nb::isinstance<Kernel>(program)) return nb::borrow(program);
    throw Error(ErrorKind::type, std::string("a program is a str, not a ") + nb::inst_name(program).c_str());
  }
  if (PyObject* const known = PyDict_GetItem(by_text.ptr(), program.ptr())) return nb::borrow(known);
  nb::object kernel = nb::type<Kernel>()(program);
  if (by_text.size() >= most_texts) nb::del(by_text[*nb::iter(by_text)]);
  by_text[program] = kernel;
  return kernel;
}

KernelCall::KernelCall(const Kernel& kernel, nb::handle mapping, nb::handle options)
    : call(options), kernel_(kernel), options_(options) {
  call.label(kernel.text());
  add_all(mapping);
}

KernelCall::KernelCall(const Kernel& kernel, const nb::args& positional, std::size_t first, const nb::kwargs& keywords)
    : call(is_one_mapping(positional, first) ? nb::handle(keywords) : nb::handle()), kernel_(kernel) {
  call.label(kernel.text());
  if (is_one_mapping(positional, first)) {
    options_ = keywords;
    add_all(positional[first]);
    return;
  }
  if (positional.size() - first > kernel.inputs().size()) {
    throw Error(ErrorKind::name, "the program has " + std::to_string(kernel.inputs().size()) + " inputs, but got " +
                                     std::to_string(positional.size() - first) + " positional arguments");
  }
  for (std::size_t k = first; k != positional.size(); ++k) add(kernel.inputs()[k - first], positional[k]);
  add_all(keywords);
}

void KernelCall::add_all(nb::handle mapping) {
  const nb::dict named = PyDict_Check(mapping.ptr()) ? nb::borrow<nb::dict>(mapping)
                                                     : nb::borrow<nb::dict>(nb::handle(&PyDict_Type)(mapping));
  arguments_.reserve(arguments_.size() + named.size());
  objects_.reserve(arguments_.capacity());
  for (const auto [name, value] : named) add(spelling(name), value);
}

std::string KernelCall::spelling(nb::handle name) const {
  std::string_view text;
  if (!nb::try_cast(name, text)) throw Error(ErrorKind::type, "the names of arguments must be strings");
  if (holds(kernel_.inputs(), text)) return std::string(text);
  return nb::cast<std::string>(from_package("_names", "spelling")(name, kernel_.text()));
}

void KernelCall::add(std::string_view name, nb::handle value) {
  arguments_.emplace_back(name, call.argument(name, value));
  objects_.push_back(nb::borrow(value));
}

nb::handle KernelCall::given(std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &NamedArgument::name);
  return found == arguments_.end() ? nullptr : objects_[found - arguments_.begin()].ptr();
}

nb::dict KernelCall::all_given() const {
  nb::dict named;
  for (std::size_t k = 0; k != objects_.size(); ++k) named[arguments_[k].name.c_str()] = objects_[k];
  return named;
}

nb::object KernelCall::given_options(nb::handle out) const {
  nb::object options = options_.is_valid() ? nb::borrow(options_) : nb::dict();
  if (!out.is_valid()) return options;
  options = nb::steal(PyDict_Copy(options.ptr()));
  options["out"] = out;
  return options;
}

// A framework whose arrays never change gives a new one for an update.
const Framework* KernelCall::staging() const {
  for (const std::string& name : kernel_.updated()) {
    if (const nb::handle target = given(name); target.is_valid() && framework_of(target).stage.is_valid())
      return &framework_of(target);
  }
  return call.staging();
}

std::vector<Array> KernelCall::destinations(nb::handle out) {
  const bool several = nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out);
  std::vector<Array> arrays;
  for (const nb::handle target : several ? nb::tuple(out) : nb::make_tuple(out)) {
    if (framework_of(target).kind < Framework::Kind::numpy)
      throw Error(ErrorKind::type,
                  std::string("out must be an array, or one for each output, not a ") + nb::inst_name(target).c_str());
    announce_update("out", target);
    arrays.push_back(call.array("out", target));
  }
  return arrays;
}

nb::list KernelCall::copied_targets() const {
  nb::list names;
  for (std::size_t k = 0; k != objects_.size(); ++k) {
    const auto& [name, value] = arguments_[k];
    if (holds(kernel_.updated(), name) && framework_of(objects_[k]).kind == Framework::Kind::numpy &&
        has_read_only_part(*value.array()) && objects_[k].attr("flags").attr("writeable").is(Py_True)) {
      names.append(name);
    }
  }
  return names;
}

nb::object KernelCall::evaluate(nb::handle self, nb::handle out) {
  if (const Framework* framework = staging()) return framework->stage(self, all_given(), given_options(out));
  if (call.is_autocasting() && !out.is_valid()) {
    if (const nb::object narrowed = call.autograd().hook("autocast")(self, all_given()); !narrowed.is_none()) {
      KernelCall again(kernel_, narrowed, options_);
      again.call.skip_autocast();
      return again.evaluate(self);
    }
  }
  const std::vector<Array> buffers = out.is_valid() ? destinations(out) : std::vector<Array>();
  for (const std::string& name : kernel_.updated()) {
    if (const nb::handle target = given(name); target.is_valid()) announce_update(name, target);
  }
  if (call.is_recorded()) return record(call, self, all_given(), given_options(out));
  if (!kernel_.updated().empty()) {
    if (const nb::list copied = copied_targets(); !copied.empty())
      return from_package("interop.numpy", "update_through_copies")(self, all_given(), copied, given_options(out));
  }
  if (out.is_valid()) {
    run([&](const Kernel& ready, const Arguments& arguments) { return ready.run_into(arguments, buffers), true; });
    const bool is_listed = nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out);
    return !is_listed ? nb::borrow(out) : buffers.size() == 1 ? nb::object(out[0]) : nb::tuple(out);
  }

  const Results results = run([](const Kernel& ready, const Arguments& arguments) { return ready.run(arguments); });
  const auto adopted = [&](const std::pair<std::string, Array>& result) {
    const auto& [name, array] = result;
    const bool in_place = holds(kernel_.updated(), name) && framework_of(given(name)).kind >= Framework::Kind::numpy;
    return in_place ? nb::borrow(given(name)) : call.result(name, array);
  };
  if (results.size() == 1) return adopted(results.front());
  nb::list all;
  for (const auto& result : results) all.append(adopted(result));
  return nb::tuple(all);
}

void bind_kernels(nb::module_& module) {
  bind_kernel_class(module);
  module.def(
      "eval",
      [](const nb::args& positional, const nb::kwargs& keywords) {
        return evaluate(leading_kernel(positional), positional, 1, keywords);
      },
      nb::sig("def eval(text: str, arguments: Mapping[str, Any] = ..., /, **keywords: Any) -> Any"),
      "Runs index notation, and gives the last statement's result as the arguments' kind of array.\n\n"
      "The keywords are the arguments or, after a mapping of arguments, the options.");
  module.def(
      "explain",
      [](const nb::args& positional, const nb::kwargs& keywords) {
        if (positional.size() == 1 && framework_of(positional[0]).kind == Framework::Kind::function &&
            !nb::isinstance<Kernel>(positional[0])) {
          return as_explanation(from_package("_core", "explain_folds")(*positional, **keywords));
        }
        return as_explanation(explain(nb::cast<const Kernel&>(leading_kernel(positional)), positional, 1, keywords));
      },
      nb::sig("def explain(text: str, arguments: Mapping[str, Any] = ..., /, **keywords: Any) -> str"),
      "The kernels that `eval` would run. ir=True and code=True add listings. device='cuda' needs no GPU.\n\n"
      "In place of a text it takes a function with no arguments, and describes the folds that this calls.");
  module.def(
      "eval_shape",
      [](const nb::args& positional, const nb::kwargs& keywords) {
        return eval_shape(nb::cast<const Kernel&>(leading_kernel(positional)), positional, 1, keywords);
      },
      nb::sig("def eval_shape(text: str, arguments: Mapping[str, Any] = ..., /, **keywords: Any) -> ArraySpec"),
      "The ArraySpec of what `eval` would give. An ArraySpec can also stand for an argument.");
  module.def("einsum", einsum_call, nb::sig("def einsum(subscripts: Any, /, *operands: Any, **keywords: Any) -> Any"),
             "As numpy.einsum. The result is never a view of an operand.");
}

}  // namespace ricci::python
