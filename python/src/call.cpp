#include "call.hpp"

#include <algorithm>

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <ricci/detail/sharing.hpp>

#include "numpy.hpp"
#include "values.hpp"

namespace ricci::python {
namespace {

using Kind = Framework::Kind;

/// Lets Ctrl-C stop a long run.
void check_signals(double) {
  const Locked locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

template <class Convert>
auto blaming(std::string_view name, nb::handle value, const Convert& convert) {
  const auto blamed = [&](ErrorKind kind, std::string_view why) {
    const nb::object hint = from_package("_habits", "argument_hint")(value);
    return Error(hint.is_none() ? kind : ErrorKind::type,
                 "argument '" + std::string(name) + "': " + std::string(hint.is_none() ? why : nb::str(hint).c_str()));
  };
  try {
    return convert();
  } catch (const Error& error) {
    throw blamed(error.kind(), error.message());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    throw blamed(ErrorKind::type, nb::str(from_package("_frameworks", "refusal")(error.value())).c_str());
  }
}

bool is_list_of_arrays(nb::handle sequence) {
  return nb::len(sequence) != 0 && framework_of(nb::object(sequence[0])).kind >= Kind::numpy;
}

}  // namespace

void announce_update(std::string_view name, nb::handle target) {
  if (nb::isinstance<PyArray>(target)) target = nb::cast<const PyArray&>(target).lender.array();
  if (!target.is_valid()) return;
  const Framework& framework = framework_of(target);
  if (framework.before_update.is_valid()) framework.before_update(name, target);
  if (framework.kind == Kind::array_like) from_package("interop.numpy", "require_own_memory")(name, target);
}

Call::Call(nb::handle keywords) {
  if (!keywords.is_valid()) return;
  for (const auto [key, value] : nb::borrow<nb::dict>(keywords)) {
    const auto name = nb::cast<std::string_view>(key);
    try {
      if (!value.is_none()) set_option(name, value);
    } catch (const nb::cast_error&) {
      throw Error(ErrorKind::type, "the option '" + std::string(name) + "' cannot be " + nb::repr(value).c_str());
    }
  }
}

Call::Call(const PyArray& self) { note_device(self.checked().device(), self.home); }

void Call::set_option(std::string_view name, nb::handle value) {
  if (name == "device") {
    options_.device = parse_device(nb::str(value).c_str());
  } else if (name == "stream") {
    options_.stream = to_stream(from_package("_frameworks", "stream_number")(value));
    stream_is_callers_ = true;
  } else if (name == "threads") {
    options_.threads = nb::cast<std::uint16_t>(value);
  } else if (name == "deterministic") {
    options_.deterministic = nb::cast<bool>(value);
  } else if (name == "checks") {
    const auto when = nb::cast<std::string_view>(value);
    if (when != "immediate" && when != "deferred") throw nb::cast_error();
    options_.checks = when == "deferred" ? deferred : immediate;
  } else if (name == "precision") {
    const auto level = nb::cast<std::string_view>(value);
    if (level != "full" && level != "tf32") throw nb::cast_error();
    options_.precision = level == "tf32" ? Precision::tf32 : Precision::full;
  } else if (name == "trap") {
    const auto values = nb::cast<std::string_view>(value);
    if (values != "nan" && values != "nonfinite") throw nb::cast_error();
    options_.trap = values == "nan" ? Trap::nan : Trap::nonfinite;
  } else if (name == "overrides") {
    options_.overrides = nb::cast<Overrides>(value);
  } else {
    throw Error(ErrorKind::name,
                "there is no option '" + std::string(name) +
                    "'; the options are device, stream, threads, deterministic, checks, precision, trap and "
                    "overrides");
  }
}

Argument Call::argument(std::string_view name, nb::handle value) {
  return blaming(name, value, [&] { return convert(value); });
}

Array Call::array(std::string_view name, nb::handle value) {
  return blaming(name, value, [&] { return convert_array(value, framework_of(value), false); });
}

PyArray Call::lasting_array(std::string_view name, nb::handle value) {
  const Framework& framework = framework_of(value);
  Array array = blaming(name, value, [&] { return convert_array(value, framework, true); });
  if (framework.kind == Kind::ricci) return nb::cast<const PyArray&>(value);
  const bool is_lent = framework.kind == Kind::dlpack && !is_recorded();
  return {std::move(array), home_, is_lent ? Lender(value, framework.is_torch()) : Lender()};
}

Argument Call::convert(nb::handle value) {
  const Framework& framework = framework_of(value);
  if (framework.kind == Kind::scalar) return with_number(value, [](auto number) { return Argument(number); });
  if (framework.kind == Kind::function) return borrowed_function(value);
  if (framework.is_weak.is_valid() && framework.is_weak(value).is(Py_True)) staging_ = &framework;
  if (framework.kind != Kind::sequence || !is_list_of_arrays(value)) return convert_array(value, framework, false);
  std::vector<Array> list;
  for (const nb::handle item : value) list.push_back(convert_array(item, framework_of(item), true));
  return list;
}

Array Call::convert_array(nb::handle value, const Framework& framework, bool keep_alive) {
  if (framework.kind >= Kind::dlpack && (results_as_ == nullptr || framework.kind > results_as_->kind)) {
    results_as_ = &framework;
  }
  const Device host = options_.device == reference() ? reference() : cpu();
  if (framework.kind == Kind::numpy) return from_numpy(value, host, keep_alive);
  if (framework.kind < Kind::numpy) {
    const Array array = from_numpy(from_package("interop.numpy", "from_other")(value), host, true);
    const auto axes = nb::cast<std::vector<std::string>>(from_package("_habits", "axis_names")(value));
    return axes.size() == array.rank() ? array.with_axes(axes) : array;
  }
  if (framework.kind == Kind::ricci) {
    const auto& own = nb::cast<const PyArray&>(value);
    note_device(own.checked().device(), own.home);
    if (const nb::handle lent = own.lender.array(); lent.is_valid() && framework_of(lent).is_torch())
      options_.deterministic |= framework_of(lent).autograd->is_deterministic().is(Py_True);
    return own.array;
  }
  if (framework.stand_in.is_valid()) {
    if (const nb::object stand_in = framework.stand_in(value); !stand_in.is_none()) {
      staging_ = &framework;
      return nb::cast<const PyArray&>(stand_in).array;
    }
  }
  if (framework.place.is_valid()) placed_.push_back(nb::borrow(value));
  return framework.is_torch() ? convert_tensor(value, framework, host, keep_alive)
                              : view_foreign(value, framework, host, keep_alive);
}

Array Call::convert_tensor(nb::handle tensor, const Framework& framework, Device host, bool keep_alive) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  const Autograd& hooks = *framework.autograd;
  if (torch_ == nullptr) {
    torch_ = &framework;
    traced_ = hooks.is_traced();
    in_forward_mode_ = hooks.in_forward_mode();
    inside_func_ = hooks.inside_func().is(Py_True);
    autocasting_ = hooks.is_autocasting().is(Py_True);
    options_.deterministic |= hooks.is_deterministic().is(Py_True);
  }
  const auto find_stand_in = [&]() -> std::optional<Array> {
    const nb::object stand_in = hooks.hook("stand_in")(tensor, traced_);
    if (stand_in.is_none()) return std::nullopt;
    // A tensor of a type that Ricci takes has then been wrapped by a transform, or is on the meta device.
    needs_gradient_ = needs_gradient_ || framework.refusal.empty();
    has_stand_in_ = true;
    return nb::cast<const PyArray&>(stand_in).array;
  };
  // PyTorch takes milliseconds to refuse a tensor's memory, so it is not asked where it is likely to.
  if (inside_func_ && !traced_) {
    if (const std::optional<Array> stand_in = find_stand_in()) return *stand_in;
  }
  try {
    needs_gradient_ = needs_gradient_ ||
                      (tensor.attr(requires_grad).is(Py_True) && hooks.is_grad_enabled().is(Py_True)) ||
                      (in_forward_mode_ && hooks.hook("has_tangent")(tensor).is(Py_True));
    return view_foreign(tensor, framework, host, keep_alive);
  } catch (const std::exception&) {
    if (const std::optional<Array> stand_in = find_stand_in()) return *stand_in;
    throw;
  }
}

Array Call::view_foreign(nb::handle value, const Framework& framework, Device host, bool keep_alive) {
  if (!framework.refusal.empty()) throw Error(ErrorKind::type, framework.refusal);
  // A framework with a current stream frees in order with it. For any other the call waits, unless it has a stream.
  keep_alive |= stream_is_callers_;
  const auto take = [&](nb::handle tensor) {
    return view_capsule(capsules_.emplace_back(framework.export_array(tensor)), keep_alive);
  };
  Array array = keep_alive || framework.describe == nullptr ? take(value) : view_borrowed(framework, value);
  if (framework.is_torch()) {
    require_storage(value, array);
    if (!traced_ && is_lazy_view(value, array.dtype()))
      array = take(
          framework.autograd->hook("resolve")(value, stream_is_callers_ ? from_stream(options_.stream) : nb::none()));
  }
  note_device(array.device(), &framework);
  if (array.device() != cpu() || host == cpu()) return array;
  return view(array.data(), array.dtype(), array.shape(), array.strides(), host, array.read_only());
}

void Call::note_device(Device device, const Framework* home) {
  if (device.is_host()) return;
  if (!gpu_) gpu_ = device;
  if (home_ == nullptr) home_ = home;
  if (home != nullptr && home != home_) mixed_ = home;
}

void Call::wait_for_both_frameworks() const {
  if (detail::is_capturing(*gpu_, options_.stream) || detail::is_capturing(*gpu_, mixed_stream_)) {
    throw Error(ErrorKind::device,
                "a call on the arrays of two frameworks waits for the GPU, so it cannot be captured into a CUDA graph; "
                "convert them with from_dlpack first");
  }
  synchronize(*gpu_);
}

Call::Running::Running(Call& call) {
  if (call.torch_ != nullptr && call.autograd().is_profiling().is(Py_True))
    event = call.autograd().hook("begin_event")(call.label_.first, call.label_.second);
  Options& options = call.options_;
  const bool follows_home = call.home_ != nullptr && !call.stream_is_callers_;
  if (follows_home) options.stream = call.home_->stream_on(*call.gpu_);
  if (call.mixed_ != nullptr) call.mixed_stream_ = call.mixed_->stream_on(*call.gpu_);
  if (!call.gpu_ && options.device.value_or(cpu()).is_host()) options.progress = check_signals;
  if (call.results_as_ == nullptr || !call.results_as_->allocator) return;
  FrameworkMemory& memory = call.memory_.emplace(*call.results_as_, follows_home && call.home_ == call.results_as_);
  options.allocator = [&memory](const Allocation& wanted) { return memory.allocate(wanted); };
}

Call::Running::~Running() {
  if (event.is_valid() && !nb::steal(PyObject_CallMethod(event.ptr(), "close", nullptr)).is_valid())
    PyErr_WriteUnraisable(event.ptr());
  release_held();
}

nb::object Call::result(std::string_view name, const Array& array) {
  const bool numpy_can_hold = array.device().is_host();
  if (results_as_ != nullptr ? results_as_->kind == Kind::ricci : !numpy_can_hold) {
    return nb::cast(PyArray{array, home_});
  }
  if (std::ranges::any_of(array.origin(), [](std::int64_t first) { return first != 0; })) {
    throw Error(ErrorKind::shape, "the result '" + std::string(name) + "' has origin " + to_string(array.origin()) +
                                      ", which only a ricci.Array can hold; write i+_ on the left to start an axis "
                                      "at 0, or pass an argument through ricci.asarray");
  }
  if (results_as_ == nullptr) return to_numpy(array);
  if (nb::object own = memory_ ? memory_->find(array) : nb::object(); own.is_valid()) return own;
  nb::object adopted = results_as_->adopt(PyArray{array, home_});
  return results_as_->place.is_valid() ? results_as_->place(adopted, placed_) : adopted;
}

}  // namespace ricci::python
