// Elements, stores, atomics, counted loops and random numbers in traced Python functions.
#include "bodies.hpp"

#include <unordered_map>
#include <variant>

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <ricci/control.hpp>
#include <ricci/random.hpp>

#include "captures.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

using namespace nb::literals;

/// The address of the array of each element that has been named, by its place, so that an atomic can tell the owner.
thread_local std::unordered_map<std::uint32_t, const void*> arrays_of_places;

void require_tracing(std::string_view what) {
  if (is_tracing()) return;
  throw Error(ErrorKind::trace,
              std::string(what) + " works only in a traced function, such as the body of ricci.for_each");
}

void announce_store(const Value& element) {
  const auto found = arrays_of_places.find(element.detail_data().place);
  if (found != arrays_of_places.end() && Captures::current() != nullptr)
    Captures::current()->announce_store(found->second);
}

bool is_whole_axis(nb::handle subscript) {
  if (!nb::isinstance<nb::slice>(subscript)) return false;
  if (subscript.equal(nb::slice(nb::none(), nb::none(), nb::none()))) return true;
  throw Error(ErrorKind::type, "in a traced function the only slice is `:`; fold ricci.iota(start, stop) instead");
}

/// An index that `ricci.indices` gives stands for its subscripts.
nb::tuple subscripts_in(nb::handle key) {
  if (nb::isinstance<nb::tuple>(key)) return nb::borrow<nb::tuple>(key);
  if (!nb::isinstance<Value>(key) || nb::cast<const Value&>(key).size() == 0) return nb::make_tuple(key);
  return nb::tuple(key);
}

void store(nb::handle array, nb::handle key, nb::handle value) {
  require_tracing("a store");
  const nb::object element = traced_subscript(array, key);
  if (!nb::isinstance<Value>(element))
    throw Error(ErrorKind::shape, "a store takes a subscript for each axis; store a row with ricci.for_each");
  announce_store(nb::cast<const Value&>(element));
  nb::cast<Value>(element) = to_value(value);
}

template <Value (*update)(Value&&, const Value&)>
void bind_atomic(nb::module_& module, const char* name) {
  const auto apply = [](nb::handle element, nb::handle value) {
    require_tracing("an atomic");
    Value place = to_value(element);
    announce_store(place);
    return from_value(update(std::move(place), to_value(value)));
  };
  module.def(name, apply, "element"_a, "value"_a,
             "In a traced function: combines a value into an element, such as a[i], and gives what was there.");
  module.def(
      name,
      [=](nb::handle array, nb::handle key, nb::handle value) { return apply(traced_subscript(array, key), value); },
      "array"_a, "subscripts"_a, "value"_a);
}

nb::object for_loop(nb::handle low, nb::handle high, nb::handle start, const nb::callable& step) {
  require_tracing("for_loop");
  const nb::object checked = from_package("_closures", "as_loop_body")(step);
  const auto body = [&](std::span<const Value> given) { return call_traced(checked, given); };
  return from_value(detail::trace_for(to_value(low), to_value(high), to_value(start), body));
}

void for_loop_without_state(nb::handle low, nb::handle high, const nb::callable& body) {
  require_tracing("for_loop");
  const nb::object checked = from_package("_closures", "as_loop_body")(body);
  detail::trace_for(to_value(low), to_value(high), detail::make_tuple_value({}), [&](std::span<const Value> given) {
    call_traced(checked, given.first(1), [](nb::handle) {});
    return given[1];
  });
}

void register_python_reducer(std::string_view name, nb::handle operation, nb::handle identity) {
  std::function<Value()> make_identity;
  if (!identity.is_none()) {
    make_identity = [held = hold(identity), identity] {
      const Locked locked;
      return to_value(identity);
    };
  }
  const Function function = to_function(operation);
  const Unlocked unlocked;
  detail::register_reducer(name, function, std::move(make_identity));
}

/// `ricci.Philox`: traced if any of its arguments is.
class Generator {
 public:
  Generator(nb::handle seed, nb::handle stream, nb::handle substream) : words_(make(seed, stream, substream)) {}

  nb::object bits() {
    return std::visit([](auto& words) { return nb::cast(words()); }, words_);
  }

  nb::object uniform(nb::handle low, nb::handle high, nb::handle dtype) {
    if (low.is_none() != high.is_none()) throw Error(ErrorKind::type, "uniform takes both ends, or neither");
    return with_type(to_dtype(dtype), [&]<class T, class Word>(T, Philox<Word>& words) {
      if (low.is_none()) return nb::cast(words.template uniform<T>());
      return nb::cast(words.template uniform<T>(number<T, Word>(low), number<T, Word>(high)));
    });
  }

  nb::object normal(nb::handle dtype) {
    return with_type(to_dtype(dtype), []<class T>(T, auto& words) -> nb::object {
      if constexpr (std::is_floating_point_v<T>) return nb::cast(words.template normal<T>());
      throw Error(ErrorKind::type, "a normal number is a float32 or a float64");
    });
  }

 private:
  using Words = std::variant<Philox<std::uint32_t>, Philox<Value>>;

  template <class T, class Word>
  static auto number(nb::handle object) {
    if constexpr (std::is_same_v<Word, Value>) {
      return to_value(object);
    } else {
      return detail::unpack<T>(to_value(object));
    }
  }

  static Words make(nb::handle seed, nb::handle stream, nb::handle substream) {
    const Value given[] = {to_value(seed), to_value(stream), to_value(substream)};
    for (const Value& value : given) {
      if (!is_integer(value.dtype())) throw Error(ErrorKind::type, "a Philox's seed and streams must be integers");
    }
    if (is_tracing()) return Philox<Value>(given[0], given[1], given[2]);
    return Philox<std::uint32_t>(detail::unpack<std::uint64_t>(given[0]), detail::unpack<std::uint64_t>(given[1]),
                                 detail::unpack<std::uint32_t>(given[2]));
  }

  template <class Draw>
  nb::object with_type(DType type, const Draw& draw) {
    const auto as = [&](auto zero) {
      return std::visit([&](auto& words) -> nb::object { return draw(zero, words); }, words_);
    };
    switch (type) {
      case float32: return as(0.0F);
      case float64: return as(0.0);
      case bool_: return as(false);
      case int8: return as(std::int8_t{});
      case int16: return as(std::int16_t{});
      case int32: return as(std::int32_t{});
      case int64: return as(std::int64_t{});
      case uint8: return as(std::uint8_t{});
      case uint16: return as(std::uint16_t{});
      case uint32: return as(std::uint32_t{});
      case uint64: return as(std::uint64_t{});
      default:
        throw Error(ErrorKind::type,
                    "a draw is a float32, a float64, an integer or a bool, not " + std::string(to_string(type)));
    }
  }

  Words words_;
};

void bind_generator(nb::module_& module) {
  nb::class_<Generator>(module, "Philox", "Philox4x32-10: a sequence of draws for each seed, stream and substream.")
      .def(nb::init<nb::handle, nb::handle, nb::handle>(), "seed"_a, "stream"_a = 0, "substream"_a = 0)
      .def("__call__", &Generator::bits, "The next 32 bits.")
      .def(
          "uniform", [](Generator& self, nb::handle dtype) { return self.uniform(nb::none(), nb::none(), dtype); },
          "dtype"_a = "float32", "A float in [0, 1), or any value of an integer type.")
      .def("uniform", &Generator::uniform, "low"_a, "high"_a, "dtype"_a = "float32",
           "A float between the two, or an integer in low:high.")
      .def(
          "integer",
          [](Generator& self, nb::handle low, nb::handle high) { return self.uniform(low, high, nb::str("int64")); },
          "low"_a, "high"_a, "An int64 in low:high.")
      .def("normal", &Generator::normal, "dtype"_a = "float32", "Of mean 0 and variance 1.");
}

}  // namespace

nb::object traced_subscript(nb::handle array, nb::handle key) {
  require_tracing("naming an element");
  Subarray part = nb::isinstance<Subarray>(array) ? nb::cast<Subarray>(array) : Subarray(captured_array(array));
  const nb::tuple subscripts = subscripts_in(key);
  if (subscripts.size() > part.rank()) {
    throw Error(ErrorKind::shape, "an array of shape " + to_string(part.shape()) + " takes " +
                                      std::to_string(part.rank()) + " subscripts, not " +
                                      std::to_string(subscripts.size()));
  }
  const std::string name =
      nb::isinstance<Subarray>(array) ? "" : nb::cast<std::string>(from_package("_variables", "name_in_caller")(array));
  std::size_t axis = 0;
  for (const nb::handle subscript : subscripts) {
    if (is_whole_axis(subscript)) {
      ++axis;
    } else {
      part = part.select(axis, to_value(subscript), name);
    }
  }
  if (part.rank() > 0) return nb::cast(part);
  const Value element = part();
  arrays_of_places[element.detail_data().place] = part.detail_whole().data();
  return from_value(element);
}

void bind_bodies(nb::module_& module) {
  nb::class_<Subarray>(module, "Subarray",
                       "In a traced function: an array with some of its axes fixed. It is a source.")
      .def_prop_ro("shape", [](const Subarray& self) { return to_tuple(self.shape()); })
      .def_prop_ro("origin", [](const Subarray& self) { return to_tuple(self.origin()); })
      .def_prop_ro("ndim", &Subarray::rank)
      .def_prop_ro("size", &Subarray::size)
      .def_prop_ro("dtype", [](const Subarray& self) { return from_dtype(self.dtype()); })
      .def("__len__", [](const Subarray& self) { return self.rank() > 0 ? self.shape()[0] : 0; })
      .def("__iter__",
           [](nb::pointer_and_handle<Subarray> self) {
             if (self.p->rank() == 0) throw Error(ErrorKind::type, "a 0-d array has no length");
             nb::list parts;
             for (std::int64_t k = 0; k < self.p->shape()[0]; ++k)
               parts.append(traced_subscript(self.h, nb::cast(k + self.p->origin()[0])));
             return nb::iter(parts);
           })
      .def("__getitem__", traced_subscript)
      .def("__setitem__", store);
  module.def("load_element", traced_subscript);
  module.def("store_element", store);
  module.def("note_host_read", [](nb::handle views) {
    if (Captures* const captures = Captures::current()) captures->note_host_read(views);
  });
  module.def(
      "is_stored_to",
      [](nb::handle array) { return Captures::current() != nullptr && Captures::current()->is_stored_to(array); },
      "Whether a function of the fold that is being traced has stored to this very object.");
  module.def(
      "as_traced",
      [](nb::handle array) {
        return is_tracing() && nb::cast<const PyArray&>(array).array.rank() == 0 ? from_value(to_value(array))
                                                                                 : nb::none();
      },
      "The element of a 0-d ricci.Array in a traced function; None anywhere else.");
  nb::borrow<nb::class_<PyArray>>(nb::type<PyArray>())
      .def("__setitem__", store, "In a traced function it stores one element.");

  bind_atomic<atomic_add>(module, "atomic_add");
  bind_atomic<atomic_min>(module, "atomic_min");
  bind_atomic<atomic_max>(module, "atomic_max");
  bind_atomic<atomic_and>(module, "atomic_and");
  bind_atomic<atomic_or>(module, "atomic_or");
  bind_atomic<atomic_xor>(module, "atomic_xor");
  module.def("for_loop", for_loop, "low"_a, "high"_a, "start"_a, "step"_a,
             "In a traced function: replaces the state by step(i, state) for each i in low:high.");
  module.def("for_loop", for_loop_without_state, "low"_a, "high"_a, "body"_a, "The same for a body(i) that stores.");
  module.def("register_reducer", register_python_reducer, "name"_a, "operation"_a, "identity"_a = nb::none(),
             "Makes an associative function known by name, to folds and to the notation.");
  bind_generator(module);
}

}  // namespace ricci::python
