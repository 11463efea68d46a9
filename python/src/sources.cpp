#include "sources.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <ricci/sources.hpp>

#include "captures.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

namespace pipeline = detail::pipeline;
using pipeline::Sequence;

/// What is used of the package's Python modules, looked up once.
struct Package {
  nb::object pipeline = from_package("_pipeline", "Pipeline"), prepare = from_package("_closures", "prepare");
  nb::object recipe = nb::steal(PyUnicode_InternFromString("_steps"));
};

const Package& package() {
  // The GIL guards it.
  static const Package* known = nullptr;
  if (known == nullptr) known = new Package;
  return *known;
}

/// A Python function, ready to be traced on elements.
class ElementFunction {
 public:
  enum class Role : std::uint8_t { of_element, of_parts, body };

  explicit ElementFunction(nb::handle function, Role role = Role::of_element) {
    if (PyCallable_Check(function.ptr()) == 0)
      throw Error(ErrorKind::type, std::string("a function was expected, not a ") + nb::inst_name(function).c_str());
    const Captures* const captures = Captures::current();
    const nb::handle watcher = captures != nullptr && captures->watcher().is_valid() ? captures->watcher() : Py_None;
    const nb::tuple prepared(package().prepare(function, role == Role::body, watcher));
    callable_ = prepared[0];
    held_ = hold(callable_);
    parameters_ = role == Role::of_parts ? 2 : nb::cast<int>(prepared[1]);
  }

  void call(std::span<const Value> arguments, const std::function<void(nb::handle)>& use) const {
    call_traced(callable_, arguments, use);
    // The function may have caught the error that was to end it.
    if (const Captures* const captures = Captures::current()) captures->throw_if_restarting();
  }

  void call_on(const Value& element, const std::function<void(nb::handle)>& use) const {
    const detail::Form form = element.detail_data().form;
    const bool spreads = parameters_ > 1 ? element.size() > 0 && !detail::is_packed_subarray(element)
                                         : parameters_ < 0 && form == detail::Form::tuple;
    call(spreads ? detail::parts_of(element, element.size()) : std::span(&element, 1), use);
  }

  Value operator()(const Value& element) const {
    std::optional<Value> result;
    call_on(element, [&](nb::handle object) { result.emplace(to_value(object)); });
    return *result;
  }

 private:
  nb::handle callable_;
  std::shared_ptr<const void> held_;
  /// How many it requires; -1 if that is not known.
  int parameters_;
};

std::vector<Sequence> to_sequences(nb::handle sources) {
  std::vector<Sequence> all;
  for (const nb::handle source : sources) all.push_back(to_sequence(source));
  return all;
}

std::int64_t to_host_integer(nb::handle object, std::string_view role) {
  if (std::int64_t number = 0; nb::try_cast(object, number)) return number;
  throw Error(ErrorKind::type, std::string(role) + " must be an integer, not " + nb::repr(object).c_str());
}

Subarray to_subarray(nb::handle array) {
  return nb::isinstance<Subarray>(array) ? nb::cast<Subarray>(array) : Subarray(captured_array(array));
}

Sequence source_step(std::string_view kind, const nb::tuple& step) {
  if (kind == "array") return to_sequence(step[1]);
  if (kind == "iota") return pipeline::iota(to_value(step[1]), to_value(step[2]), to_value(step[3]));
  if (kind == "zip") return pipeline::zip(to_sequences(step[1]));
  if (kind == "cartesian_product") return pipeline::cartesian_product(to_sequences(step[1]));
  if (kind == "broadcast") {
    std::vector<Array> arrays;
    for (const nb::handle array : step[1]) arrays.push_back(captured_array(array));
    return pipeline::broadcast(std::move(arrays));
  }
  const Subarray array = to_subarray(step[1]);
  if (kind == "indices") return pipeline::indices(array.shape(), array.origin());
  const std::int64_t axis = to_host_integer(step[2], "an axis"), rank = static_cast<std::int64_t>(array.rank());
  return pipeline::slices(array, static_cast<std::size_t>(axis < 0 && axis >= -rank ? axis + rank : axis));
}

Sequence transducer_step(Sequence source, std::string_view kind, const nb::tuple& step) {
  using Role = ElementFunction::Role;
  if (kind == "map") return pipeline::map(source, ElementFunction(step[1]));
  if (kind == "map_parts") return pipeline::map(source, ElementFunction(step[1], Role::of_parts));
  if (kind == "filter") return pipeline::filter(source, ElementFunction(step[1]));
  if (kind == "filter_parts") return pipeline::filter(source, ElementFunction(step[1], Role::of_parts));
  if (kind == "take") return pipeline::take(source, to_value(step[1]));
  if (kind == "drop") return pipeline::drop(source, to_value(step[1]));
  if (kind == "take_while") return pipeline::take_while(source, ElementFunction(step[1]));
  if (kind == "drop_while") return pipeline::drop_while(source, ElementFunction(step[1]));
  if (kind == "stride") return pipeline::stride(source, to_host_integer(step[1], "a step"));
  if (kind == "windows")
    return pipeline::windows(source, to_host_integer(step[1], "a width"), to_host_integer(step[2], "a step"));
  if (kind == "dedupe") return pipeline::dedupe(source);
  if (kind == "enumerate") return pipeline::enumerate(source);
  return pipeline::flat_map(source, [function = ElementFunction(step[1])](const Value& element) {
    Sequence inner;
    function.call_on(element, [&](nb::handle object) { inner = to_sequence(object); });
    return inner;
  });
}

bool holds_traced_values(nb::handle object) {
  if (framework_of(object).kind != Framework::Kind::sequence) return nb::isinstance<Value>(object);
  for (const nb::handle part : object) {
    if (holds_traced_values(part)) return true;
  }
  return false;
}

Sequence parts_as_source(const Value& whole) {
  if (whole.size() == 0)
    throw Error(ErrorKind::type,
                "a traced number is not a source; for a count, use ricci.iota, and for one element a list");
  return pipeline::map(pipeline::iota(0, whole.size(), 1), [whole](const Value& k) { return whole[k]; });
}

}  // namespace

Sequence to_sequence(nb::handle source) {
  if (PyObject_TypeCheck(source.ptr(), reinterpret_cast<PyTypeObject*>(package().pipeline.ptr())) != 0) {
    Sequence sequence;
    for (const nb::handle each : source.attr(package().recipe)) {
      const auto step = nb::borrow<nb::tuple>(each);
      const auto kind = nb::cast<std::string_view>(step[0]);
      sequence = sequence ? transducer_step(sequence, kind, step) : source_step(kind, step);
    }
    return sequence;
  }
  if (nb::isinstance<Subarray>(source)) return pipeline::elements(nb::cast<Subarray>(source));
  if (is_tracing() && holds_traced_values(source)) return parts_as_source(to_value(source));
  const bool of_arrays = nb::isinstance<nb::tuple>(source) && nb::len(source) != 0 &&
                         framework_of(nb::object(source[0])).kind != Framework::Kind::scalar;
  if (!of_arrays) return pipeline::elements(captured_array(source));
  return nb::len(source) == 1 ? to_sequence(source[0]) : pipeline::zip(to_sequences(source));
}

pipeline::Mapping to_mapping(nb::handle function) { return ElementFunction(function); }

std::function<void(const Value&)> to_body(nb::handle function) {
  return [body = ElementFunction(function, ElementFunction::Role::body)](const Value& element) {
    body.call_on(element, [](nb::handle) {});
  };
}

pipeline::Reducer to_reducer(nb::handle operation) {
  if (nb::isinstance<nb::str>(operation)) return {.name = nb::cast<std::string>(operation)};
  if (nb::isinstance<nb::tuple>(operation) && nb::len(operation) != 0) {
    pipeline::Reducer several;
    for (const nb::handle part : operation) several.parts.push_back(to_reducer(part));
    return several;
  }
  return {.operation = [function = ElementFunction(operation)](std::span<const Value> pair) {
    std::optional<Value> result;
    function.call(pair, [&](nb::handle object) { result.emplace(to_value(object)); });
    return *result;
  }};
}

pipeline::Init to_init(nb::handle init) {
  if (init.is_none()) return {};
  return [init] {
    const Locked locked;
    return to_value(init);
  };
}

}  // namespace ricci::python
