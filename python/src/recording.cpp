#include "recording.hpp"

#include <ricci/detail/tape.hpp>

#include "kernel.hpp"

namespace ricci::python {
namespace {

/// What is used of `_recipes` and of PyTorch, looked up once.
struct Torch {
  static nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

  nb::object backward_program = from_package("_recipes", "backward");
  nb::object call = interned("call"), save_for_backward = interned("save_for_backward"),
             set_materialize_grads = interned("set_materialize_grads"), saved_tensors = interned("saved_tensors"),
             needs_input_grad = interned("needs_input_grad"), ndim = interned("ndim");
};

const Torch& torch() {
  // The GIL guards it. The lock of a static's initialiser would be held while an import lets go of the GIL.
  static const Torch* known = nullptr;
  if (known == nullptr) known = new Torch;
  return *known;
}

bool is_tensor(nb::handle object) { return framework_of(object).is_torch(); }

/// Reads a `Call` of interop/torch/autograd.py.
struct Recorded {
  explicit Recorded(const nb::tuple& call)
      : kernel(call[0]), names(nb::object(call[1])), others(call[2]), options(call[3]) {}

  nb::dict arguments(const nb::tuple& tensors) const {
    nb::dict all = nb::steal<nb::dict>(PyDict_Copy(others.ptr()));
    for (std::size_t k = 0; k != names.size(); ++k) all[names[k]] = tensors[k];
    return all;
  }

  /// The names of the tensors that need a gradient.
  nb::tuple needed(nb::handle context) const {
    const nb::tuple flags(context.attr(torch().needs_input_grad));
    nb::list wrt;
    for (std::size_t k = 0; k != names.size(); ++k) {
      if (flags[1 + k].is(Py_True)) wrt.append(names[k]);
    }
    return nb::tuple(wrt);
  }

  nb::object kernel;
  nb::tuple names;
  nb::object others, options;
};

void prepare_inner(Call& call) {
  call.give_tensors();
  call.skip_autocast();
  if (call.needs_gradient())
    throw Error(ErrorKind::type, "a tensor has escaped from torch.vmap; return it from the mapped function instead");
}

nb::list to_tensors(Call& call, const Names& names, std::span<const Array> arrays) {
  nb::list all;
  for (std::size_t k = 0; k != arrays.size(); ++k)
    all.append(call.result(k < names.size() ? names[k] : "total", arrays[k]));
  return all;
}

nb::object one_or_tuple(const nb::list& results) {
  return results.size() == 1 ? nb::object(results[0]) : nb::tuple(results);
}

nb::object run_recorded(const nb::tuple& call, const nb::args& tensors) {
  const Recorded recorded(call);
  KernelCall inner(nb::cast<const Kernel&>(recorded.kernel), recorded.arguments(tensors), recorded.options);
  prepare_inner(inner.call);
  return inner.evaluate(recorded.kernel);
}

/// It saves the tensors, and after them any totals that the backward pass would otherwise find again.
nb::object forward_pass(nb::handle context, const nb::tuple& call, const nb::args& tensors) {
  context.attr(torch().call) = call;
  context.attr(torch().set_materialize_grads)(false);
  const Recorded recorded(call);
  const nb::tuple wrt = recorded.needed(context);
  if (wrt.empty()) return run_recorded(call, tensors);

  const Kernel& kernel = nb::cast<const Kernel&>(recorded.kernel);
  const Names& outputs = kernel.outputs();
  const nb::object backward = torch().backward_program(recorded.kernel, wrt)[0];
  KernelCall inner(nb::cast<const Kernel&>(backward), recorded.arguments(tensors), recorded.options);
  prepare_inner(inner.call);
  const std::vector<Array> arrays = inner.run(detail::run_saving_residuals);
  const nb::list residuals = to_tensors(inner.call, {}, std::span(arrays).subspan(outputs.size()));
  context.attr(torch().save_for_backward)(*tensors, *residuals);
  return one_or_tuple(to_tensors(inner.call, outputs, std::span(arrays).first(outputs.size())));
}

/// The cotangents are ready on the current stream, which also waits for the forward pass.
nb::object without_stream(nb::handle options) {
  if (nb::len(options) == 0) return {};
  nb::object rest = nb::steal(PyDict_Copy(options.ptr()));
  rest["stream"] = nb::none();
  return rest;
}

/// The gradients, from the residuals unless they are being differentiated in their turn.
nb::object pull_back(nb::handle kernel, const nb::dict& arguments, nb::handle options, nb::handle residuals) {
  const Kernel& backward = nb::cast<const Kernel&>(kernel);
  KernelCall inner(backward, arguments, options);
  std::vector<Array> totals;
  for (const nb::handle total : residuals) totals.push_back(inner.call.array("total", total));
  inner.call.give_tensors();
  inner.call.skip_autocast();
  inner.call.label(backward.text(), " (backward)");
  if (inner.call.is_recorded()) return inner.evaluate(kernel);
  const std::vector<Array> gradients = inner.run([&](const Kernel& ready, const Arguments& all) {
    // The forward pass has made the same checks, so a GPU need not be waited for.
    Options unhurried = ready.options();
    if (unhurried.trap == Trap::none) unhurried.checks = deferred;
    return detail::run_from_residuals(ready.with(std::move(unhurried)), all, totals);
  });
  return one_or_tuple(to_tensors(inner.call, backward.outputs(), gradients));
}

nb::tuple backward_pass(nb::handle context, const nb::args& cotangents) {
  const Recorded recorded(nb::tuple(context.attr(torch().call)));
  const nb::tuple saved(context.attr(torch().saved_tensors)), needed(context.attr(torch().needs_input_grad));
  nb::list gradients, used, seeds, residuals;
  for (std::size_t k = 0; k != needed.size(); ++k) gradients.append(nb::none());
  std::size_t arrays = 0;
  const Autograd* old_vmap = nullptr;
  for (const nb::handle cotangent : cotangents) {
    used.append(!cotangent.is_none());
    if (cotangent.is_none()) continue;
    // One that is known to be zero has no memory, and a host number stands for an array full of it.
    const Autograd& autograd = *framework_of(cotangent).autograd;
    const bool is_zero = autograd.is_zero(cotangent).is(Py_True);
    if (autograd.is_in_old_vmap(cotangent).is(Py_True)) old_vmap = &autograd;
    seeds.append(is_zero ? nb::cast(0.0) : nb::borrow(cotangent));
    arrays += is_zero ? 0 : 1;
  }
  if (seeds.empty()) return nb::tuple(gradients);
  for (std::size_t k = recorded.names.size(); k != saved.size() && arrays == cotangents.size(); ++k)
    residuals.append(saved[k]);

  const nb::tuple wrt = recorded.needed(context);
  const nb::tuple program(torch().backward_program(recorded.kernel, wrt, nb::tuple(used)));
  const nb::tuple seed_names{nb::object(program[1])};
  const nb::dict arguments = recorded.arguments(saved);
  for (std::size_t k = 0; k != seeds.size(); ++k) arguments[seed_names[k]] = seeds[k];
  const nb::object options = without_stream(recorded.options);
  const nb::object results =
      old_vmap != nullptr ? old_vmap->hook("evaluate")(program[0], arguments, options.is_valid() ? options : nb::dict())
                          : pull_back(program[0], arguments, options, residuals);

  for (std::size_t k = 0, next = 0; k != recorded.names.size(); ++k) {
    if (!needed[1 + k].is(Py_True)) continue;
    const nb::object gradient = wrt.size() == 1 ? results : nb::object(results[next++]);
    // A 0-d tensor on the host may have joined work on a GPU.
    const bool has_axes = nb::cast<int>(gradient.attr(torch().ndim)) != 0;
    gradients[1 + k] = has_axes ? gradient : gradient.attr("to")(saved[k].attr("device"));
  }
  return nb::tuple(gradients);
}

}  // namespace

nb::object record(const Call& call, nb::handle kernel, const nb::dict& arguments, nb::handle options) {
  const Autograd& autograd = call.autograd();
  if (!call.needs_gradient()) return autograd.hook("trace")(kernel, arguments, options);
  nb::list names, tensors;
  const nb::dict others;
  bool is_plain = nb::inst_ptr<Kernel>(kernel)->updated().empty() && !nb::borrow<nb::dict>(options).contains("out");
  for (const auto [name, value] : arguments) {
    if (is_tensor(value)) {
      names.append(name);
      tensors.append(value);
    } else {
      is_plain &= framework_of(value).kind == Framework::Kind::scalar;
      others[name] = value;
    }
  }
  if (!is_plain || call.has_stand_in() || call.is_traced() || autograd.in_forward_mode() || call.is_inside_func())
    return autograd.hook("evaluate")(kernel, arguments, options);
  return autograd.apply(nb::make_tuple(kernel, nb::tuple(names), others, options), *tensors);
}

void bind_recording(nb::module_& module) {
  module.def("run_recorded", run_recorded, "The results of an `autograd.Call` on its tensors.");
  module.def("forward_pass", forward_pass, "As torch.autograd.Function.forward.");
  module.def("backward_pass", backward_pass, "As torch.autograd.Function.backward.");
}

}  // namespace ricci::python
