#include "recording.hpp"

#include "kernel.hpp"

namespace ricci::python {
namespace {

/// What is used of `_autograd` and of PyTorch, looked up once.
struct Torch {
  static nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

  nb::object apply = from_package("_autograd", "Program").attr("apply");
  nb::object as_tensor = from_package("_autograd", "as_tensor");
  nb::object backward_program = from_package("_recipes", "backward");
  nb::object call = interned("call"), save_for_backward = interned("save_for_backward"),
             set_materialize_grads = interned("set_materialize_grads"), saved_tensors = interned("saved_tensors"),
             needs_input_grad = interned("needs_input_grad"), is_zero = interned("_is_zerotensor"),
             ndim = interned("ndim");
};

const Torch& torch() {
  // The GIL guards it. The lock of a static's initialiser would be held while an import lets go of the GIL.
  static const Torch* known = nullptr;
  if (known == nullptr) known = new Torch;
  return *known;
}

bool is_tensor(nb::handle object) { return framework_of(object).is_torch(); }

nb::object as_tensor(nb::handle result) { return is_tensor(result) ? nb::borrow(result) : torch().as_tensor(result); }

/// Reads `_autograd.Call`.
struct Recorded {
  explicit Recorded(const nb::tuple& call)
      : kernel(call[0]), names(nb::object(call[1])), others(call[2]), options(call[3]) {}

  nb::dict arguments(const nb::tuple& tensors) const {
    nb::dict all = nb::steal<nb::dict>(PyDict_Copy(others.ptr()));
    for (std::size_t k = 0; k != names.size(); ++k) all[names[k]] = tensors[k];
    return all;
  }

  nb::object kernel;
  nb::tuple names;
  nb::object others, options;
};

nb::object run_recorded(const nb::tuple& call, const nb::args& tensors) {
  const Recorded recorded(call);
  KernelCall inner(nb::cast<const Kernel&>(recorded.kernel), recorded.arguments(tensors), recorded.options);
  if (inner.call.needs_gradient()) {
    throw Error(ErrorKind::type, "a tensor has escaped from torch.vmap; return it from the mapped function instead");
  }
  const nb::object results = inner.evaluate(recorded.kernel);
  if (!nb::isinstance<nb::tuple>(results)) return as_tensor(results);
  nb::list all;
  for (const nb::handle result : results) all.append(as_tensor(result));
  return nb::tuple(all);
}

nb::object forward_pass(nb::handle context, const nb::tuple& call, const nb::args& tensors) {
  context.attr(torch().call) = call;
  context.attr(torch().save_for_backward)(*tensors);
  context.attr(torch().set_materialize_grads)(false);
  return run_recorded(call, tensors);
}

/// The cotangents are ready on the current stream, which also waits for the forward pass.
nb::object without_stream(nb::handle options) {
  if (nb::len(options) == 0) return {};
  nb::object rest = nb::steal(PyDict_Copy(options.ptr()));
  rest["stream"] = nb::none();
  return rest;
}

nb::tuple backward_pass(nb::handle context, const nb::args& cotangents) {
  const Recorded recorded(nb::tuple(context.attr(torch().call)));
  const nb::tuple tensors(context.attr(torch().saved_tensors)), needed(context.attr(torch().needs_input_grad));
  const auto is_needed = [&](std::size_t k) { return needed[1 + k].is(Py_True); };
  nb::list gradients, wrt, used, seeds;
  for (std::size_t k = 0; k != needed.size(); ++k) gradients.append(nb::none());
  for (const nb::handle cotangent : cotangents) {
    used.append(!cotangent.is_none());
    if (cotangent.is_none()) continue;
    // One that is known to be zero has no memory, and a host number stands for an array full of it.
    seeds.append(cotangent.attr(torch().is_zero)().is(Py_True) ? nb::cast(0.0) : nb::borrow(cotangent));
  }
  if (seeds.empty()) return nb::tuple(gradients);
  for (std::size_t k = 0; k != tensors.size(); ++k) {
    if (is_needed(k)) wrt.append(recorded.names[k]);
  }

  const nb::tuple program(torch().backward_program(recorded.kernel, nb::tuple(wrt), nb::tuple(used)));
  const nb::tuple seed_names{nb::object(program[1])};
  const nb::dict arguments = recorded.arguments(tensors);
  for (std::size_t k = 0; k != seeds.size(); ++k) arguments[seed_names[k]] = seeds[k];
  const nb::object kernel = program[0], options = without_stream(recorded.options);
  const nb::object results = KernelCall(nb::cast<const Kernel&>(kernel), arguments, options).evaluate(kernel);

  for (std::size_t k = 0, next = 0; k != tensors.size(); ++k) {
    if (!is_needed(k)) continue;
    const nb::object gradient = as_tensor(wrt.size() == 1 ? results : nb::object(results[next++]));
    // A 0-d tensor on the host may have joined work on a GPU.
    const bool has_axes = nb::cast<int>(gradient.attr(torch().ndim)) != 0;
    gradients[1 + k] = has_axes ? gradient : gradient.attr("to")(tensors[k].attr("device"));
  }
  return nb::tuple(gradients);
}

}  // namespace

nb::object record(nb::handle kernel, const nb::dict& arguments, nb::handle options) {
  nb::list names, tensors;
  const nb::dict others;
  const Framework* home = nullptr;
  bool is_plain = nb::inst_ptr<Kernel>(kernel)->updated().empty();
  for (const auto [name, value] : arguments) {
    if (is_tensor(value)) {
      home = &framework_of(value);
      names.append(name);
      tensors.append(value);
    } else {
      is_plain &= framework_of(value).kind == Framework::Kind::scalar;
      others[name] = value;
    }
  }
  if (!is_plain || home == nullptr || home->is_transformed())
    return from_autograd("evaluate")(kernel, arguments, options);
  return torch().apply(nb::make_tuple(kernel, nb::tuple(names), others, options), *tensors);
}

nb::object from_autograd(const char* name) {
  static auto& untraced = *new nb::dict;
  if (untraced.contains(name)) return untraced[name];
  nb::object function = from_package("_autograd", name);
  // Asking torch.compile to keep out would import it, which takes seconds.
  if (PyDict_GetItemString(PyImport_GetModuleDict(), "torch._dynamo") == nullptr) return function;
  function = nb::module_::import_("torch.compiler").attr("disable")(function);
  untraced[name] = function;
  return function;
}

void bind_recording(nb::module_& module) {
  module.def("run_recorded", run_recorded, "The results of an `_autograd.Call` on its tensors.");
  module.def("forward_pass", forward_pass, "As torch.autograd.Function.forward.");
  module.def("backward_pass", backward_pass, "As torch.autograd.Function.backward.");
}

}  // namespace ricci::python
