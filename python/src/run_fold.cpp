#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <ricci/folds.hpp>

#include "captures.hpp"
#include "folds.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;
using Strings = std::vector<std::string>;

/// `explain` and `compile` see only folds that run at once.
thread_local bool inspecting = false;

template <class Inspect>
auto inspect_folds(const nb::callable& folds, const Inspect& inspect) {
  struct Restore {
    bool before = std::exchange(inspecting, true);
    ~Restore() { inspecting = before; }
  } const restore;
  return inspect([&] { folds(); });
}

/// Tuples come as records whose fields are numbered.
template <class Leaf>
nb::object as_tuples(const Array& array, const Leaf& leaf) {
  if (array.dtype() != DType::record || array.field_names()[0] != "0") return leaf(array);
  nb::list parts;
  for (const std::string& name : array.field_names()) parts.append(as_tuples(array.field(name), leaf));
  return nb::tuple(parts);
}

nb::object to_python_kernel(const Kernel& kernel) {
  nb::object object = nb::cast(kernel);
  object.attr("_recipe") = nb::make_tuple(from_package("_recorded", "Origin")(), to_tuple(kernel.inputs()),
                                          to_tuple(kernel.outputs()), nb::tuple());
  return object;
}

/// One object for each Kernel that is in use, since frameworks cache what they derive from it by its identity.
nb::object shared_python_kernel(const Kernel& kernel) {
  constexpr std::size_t most_kernels = 128;
  static auto& by_state = *new nb::dict;
  const nb::int_ key(reinterpret_cast<std::uintptr_t>(&kernel.detail_state()));
  if (by_state.contains(key)) return by_state[key];
  if (by_state.size() >= most_kernels) nb::del(by_state[*nb::iter(by_state)]);
  nb::object object = to_python_kernel(kernel);
  by_state[key] = object;
  return object;
}

/// In a traced function a fold is a loop, and in a Kernel's function a step. Neither is a call of its own.
nb::object run_inside(nb::handle source, const std::function<Fold()>& make_fold) {
  const Fold fold = make_fold();
  const std::optional<Folded> result = fold(to_sequence(source), {});
  if (!result) return nb::none();
  if (result->detail_value()) return from_value(*result->detail_value());
  return as_tuples(*result, [](const Array& array) { return nb::cast(PyArray{array}); });
}

class FoldCall {
 public:
  FoldCall(nb::handle source, nb::handle options, const std::function<Fold()>& make_fold)
      : source_(source), options_(options), make_fold_(make_fold) {
    if (nb::len(options) != 0) watcher_ = options.attr("pop")("_watcher", nb::none());
    if (inspecting || watcher_.is(Py_None)) watcher_.reset();
  }

  nb::object run() {
    while (true) {
      Call call(options_);
      Captures captures(&call, watcher_);
      for (const auto& [object, weak] : found_) captures.add(object, weak);
      try {
        return attempt(call, captures);
      } catch (const std::exception&) {
        if (!captures.must_restart()) throw;
        found_ = captures.objects();
        if (captures.has_bystanders()) watcher_.reset();
      }
    }
  }

 private:
  nb::object attempt(Call& call, Captures& captures) const {
    // These two meet the sources, which decide how it runs.
    const detail::pipeline::Sequence sequence = to_sequence(source_);
    const Fold fold = make_fold_();
    if (!inspecting && (call.is_recorded() || watcher_.is_valid())) return record(call, captures);
    if (!inspecting) captures.start_trace();
    const std::optional<Folded> result = call.run([&](const Options& ready) { return fold(sequence, ready); });
    return result ? as_tuples(*result, [&](const Array& array) { return call.result("fold", array); }) : nb::none();
  }

  nb::object record(Call& call, Captures& captures) const {
    // Only a length that depends on data is computed here, on the call's stream.
    const Options options = call.run([](const Options& ready) { return ready; });
    std::vector<Array> results;
    nb::object structure = nb::none(), kernel;
    std::vector<std::int64_t> numbers;
    bool depends_on_values = false;
    {
      detail::FoldRecorder recorder(options, [&] { return captures.values(); });
      captures.record_with(recorder);
      captures.start_trace();
      const detail::pipeline::Sequence sequence = to_sequence(source_);
      const Fold fold = make_fold_();
      if (const auto result = call.run([&](const Options&) { return fold(sequence, options); })) {
        structure = as_tuples(*result, [&](const Array& array) {
          results.push_back(array);
          return nb::cast(results.size() - 1);
        });
      }
      depends_on_values = recorder.depends_on_values();
      // A pipeline that is kept has its numbers fixed, which spares each call their conversion.
      if (!watcher_.is_valid()) numbers = recorder.take_numbers();
      kernel = shared_python_kernel(recorder.finish(std::move(results)));
    }
    const Kernel& own = nb::cast<const Kernel&>(kernel);
    if (own.outputs().empty()) return nb::none();
    if (call.is_recorded() && !own.updated().empty()) {
      throw Error(ErrorKind::type,
                  "a fold that stores has no gradient, but one of its arrays is being differentiated or traced; return "
                  "the values from a map and collect them, or detach() the tensor");
    }
    const nb::dict arguments;
    for (const auto& [object, weak] : captures.objects()) arguments[own.inputs()[arguments.size()].c_str()] = object;
    for (const std::int64_t number : numbers) arguments[own.inputs()[arguments.size()].c_str()] = number;
    const OutsideFold outside;
    const nb::object recorded = from_package("_recorded", "Recorded")(kernel, arguments, structure);
    if (watcher_.is_valid() && !depends_on_values) watcher_.attr("offer")(recorded);
    return recorded.attr("run")(options_);
  }

  nb::handle source_, options_;
  const std::function<Fold()>& make_fold_;
  nb::object watcher_;
  /// The arrays that earlier attempts met.
  std::vector<std::pair<nb::object, bool>> found_;
};

void list_arrays(nb::handle result, std::vector<Array>& arrays) {
  if (nb::isinstance<nb::tuple>(result)) {
    for (const nb::handle part : result) list_arrays(part, arrays);
  } else if (nb::isinstance<PyArray>(result)) {
    arrays.push_back(nb::cast<const PyArray&>(result).array);
  } else if (!result.is_none()) {
    throw Error(ErrorKind::type,
                std::string("a Kernel's function returns what a fold gives, or a tuple of such, not a ") +
                    nb::inst_name(result).c_str());
  }
}

nb::object fold_kernel_of(nb::handle function, const Strings& inputs, const Strings& outputs) {
  detail::FoldFunction erased;
  erased.shaping.assign(inputs.size(), true);
  erased.call = [held = hold(function), function](std::span<const Folded> given) {
    const Locked locked;
    const ExitGuard guard;
    const Captures captures(nullptr, {});
    nb::list arguments;
    for (const Folded& argument : given) {
      const std::optional<Value>& number = argument.detail_value();
      arguments.append(number ? nb::cast(detail::unpack<std::int64_t>(*number)) : nb::cast(PyArray{argument}));
    }
    std::vector<Array> results;
    list_arrays(function(*arguments), results);
    return results;
  };
  return to_python_kernel(detail::make_fold_kernel(erased, {.inputs = inputs, .outputs = outputs}));
}

bool has_keys_in_order(PyObject* dict, PyObject* keys) {
  if (PyDict_Size(dict) != PyTuple_GET_SIZE(keys)) return false;
  PyObject* key = nullptr;
  for (Py_ssize_t place = 0, k = 0; PyDict_Next(dict, &place, &key, nullptr) != 0; ++k) {
    if (key != PyTuple_GET_ITEM(keys, k)) return false;
  }
  return true;
}

/// Each guard is (a cell, None, its contents), (a list or dict, a key, its value), (a list, None, its length), (a dict,
/// None, its keys) or (a function, its defaults, its code).
bool are_unchanged(const nb::tuple& guards) {
  for (const nb::handle guard : guards) {
    PyObject *const holder = PyTuple_GET_ITEM(guard.ptr(), 0), *const key = PyTuple_GET_ITEM(guard.ptr(), 1),
                    *const expected = PyTuple_GET_ITEM(guard.ptr(), 2);
    if (PyCell_Check(holder) != 0) {
      if (PyCell_GET(holder) != expected) return false;
    } else if (PyFunction_Check(holder) != 0) {
      PyObject* const defaults = PyFunction_GetDefaults(holder);
      if (PyFunction_GetCode(holder) != expected || (defaults != nullptr ? defaults : Py_None) != key) return false;
    } else if (key == Py_None && PyDict_Check(holder) != 0) {
      if (!has_keys_in_order(holder, expected)) return false;
    } else if (key == Py_None) {
      if (PyObject_Size(holder) != PyLong_AsSsize_t(expected)) return false;
    } else if (PyList_Check(holder) != 0) {
      const Py_ssize_t position = PyLong_AsSsize_t(key);
      if (position >= PyList_GET_SIZE(holder) || PyList_GET_ITEM(holder, position) != expected) return false;
    } else if (PyDict_GetItem(holder, key) != expected) {
      return false;
    }
  }
  return true;
}

bool is_inside_fold() {
  return is_tracing() || (Captures::current() != nullptr && Captures::current()->is_in_kernel());
}

}  // namespace

nb::object run_fold(nb::handle source, nb::handle options, const std::function<Fold()>& make_fold) {
  return is_inside_fold() ? run_inside(source, make_fold) : FoldCall(source, options, make_fold).run();
}

void bind_fold_kernels(nb::module_& module) {
  module.def(
      "explain_folds",
      [](const nb::callable& folds, bool ir, bool code) {
        return inspect_folds(folds, [&](const auto& work) { return ricci::explain(work, {ir, code}); });
      },
      "folds"_a, nb::kw_only(), "ir"_a = false, "code"_a = false);
  module.def(
      "compile",
      [](const nb::callable& folds) { inspect_folds(folds, [](const auto& work) { ricci::compile(work); }); },
      "folds"_a, "Does ahead of time the work that the folds which this function calls would do on their first call.");
  module.def("fold_kernel", fold_kernel_of);
  module.def("are_unchanged", are_unchanged);
  module.def(
      "may_reuse", [](const nb::tuple& guards) { return !inspecting && !is_inside_fold() && are_unchanged(guards); },
      "Whether a fold is called on its own, and what its functions captured is as it was.");
}

}  // namespace ricci::python
