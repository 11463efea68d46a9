"""Calls with a PyTorch tensor that is being differentiated. A derivative is again such a call, so they nest."""

import functools
import weakref
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from ricci import _core, _frameworks, _recipes
from ricci._errors import error
from ricci._recipes import Step, as_result, as_tuple
from ricci._specs import ArraySpec
from ricci.interop.torch import private
from ricci.interop.torch.streams import on_stream

Named = Mapping[str, Any]


def has_tangent(tensor: Tensor) -> bool:
    level = private.dual_level()
    if level < 0 or not private.are_tangents_enabled():
        return False
    return forward_ad.unpack_dual(tensor, level=level).tangent is not None


def _stacked(name: str, items: Sequence[Any], options: Named) -> Tensor:
    """R[d][i] subscripts one array just as it does a list."""
    if any(not isinstance(item, Tensor) or item.shape != items[0].shape for item in items):
        raise error("shape", f"autograd needs the list '{name}' to hold only tensors of one shape")
    with on_stream(_frameworks.stream_number(options.get("stream")), items[0].device):
        return torch.stack(list(items))


def _snapshot(value: Any, options: Named) -> Any:
    """Autograd notices a later change only to a tensor, so the backward pass gets a copy of any other array."""
    kind = _frameworks.classify(type(value)).kind
    if kind == "sequence":
        return [_snapshot(item, options) for item in value]
    if kind == "numpy":
        distinct = value[(*(slice(None) if stride else slice(1) for stride in value.strides), ...)]
        return np.broadcast_to(np.array(distinct), value.shape)
    if kind == "array_like":
        return np.array(value)
    if kind not in ("dlpack", "ricci"):
        return value
    copy = _core.eval("y[...] := x[...]", {"x": value}, stream=options.get("stream"))
    return _core.asarray(copy, value.origin, value.axes or None) if kind == "ricci" else copy


class Call(NamedTuple):
    """All of a call but its tensors, which only autograd may keep. The extension reads the first four by position."""

    kernel: _core.Kernel
    names: _recipes.Names
    others: dict[str, Any]
    options: Named
    functions: list[Any]
    """What the Functions among `others` refer to."""


class Program(torch.autograd.Function):
    forward = staticmethod(_core.forward_pass)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        # Compiled autograd insists on a Python function.
        return _core.backward_pass(ctx, *cotangents)


def _on_meta(spec: ArraySpec) -> Tensor:
    return torch.empty(spec.shape, dtype=getattr(torch, str(spec.dtype)), device="meta")


class _TransformedProgram(torch.autograd.Function):
    """The form that torch.func, forward mode and tracers need. PyTorch takes several times as long to call it."""

    backward = staticmethod(Program.backward)

    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Any:
        if any(tensor.is_meta for tensor in tensors):
            if not all(tensor.is_meta or (tensor.is_cpu and tensor.ndim == 0) for tensor in tensors):
                raise error("device", "some tensors are on the meta device, and others are not")
            specs = call.kernel.eval_shape(dict(zip(call.names, tensors, strict=True)) | call.others)
            return as_result([_on_meta(spec) for spec in as_tuple(specs)])
        stored = [torch.zeros_like(tensor) if private.is_zero(tensor) else tensor for tensor in tensors]
        return _core.run_recorded(call, *stored)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        ctx.inexact = [result.is_floating_point() or result.is_complex() for result in as_tuple(output)]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> Any:
        if not any(ctx.inexact):
            return (None,) * len(ctx.inexact)
        call, moving = ctx.call, [tangent is not None for tangent in tangents]
        program, seeds = _recipes.forward(call.kernel, tuple(compress(call.names, moving)))
        # PyTorch turns forward mode off here, which would hide this call from an outer torch.func.jvp.
        with private.enable_tangents(True):
            primals = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            pushing = call._replace(kernel=program, names=call.names + seeds)
            results = as_tuple(_apply(pushing, *primals, *compress(tangents, moving)))
        return tuple(result if inexact else None for result, inexact in zip(results, ctx.inexact, strict=True))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], call: Call, *tensors: Tensor) -> Any:
        return _apply_to_batch(call, tensors, axes[1:]), 0


def _apply_to_batch(call: Call, tensors: Sequence[Tensor], axes: Sequence[int | None]) -> Any:
    mapped = tuple(name for name, axis in zip(call.names, axes, strict=True) if axis is not None)
    batches = [tensor.movedim(axis, 0) if axis else tensor for tensor, axis in zip(tensors, axes, strict=True)]
    return _apply(call._replace(kernel=_recipes.transformed(call.kernel, Step.VMAP, mapped)), *batches)


def _through_old_vmap(call: Call, tensors: Sequence[Tensor], level: int) -> Any:
    """`is_grads_batched` and `vectorize=True` use an older vmap, which knows nothing of a Function's rule."""
    batches = [private.unwrap_old_vmap(tensor, level) for tensor in tensors]
    inner = [tensor if batch is None else batch for tensor, batch in zip(tensors, batches, strict=True)]
    results = _apply_to_batch(call, inner, [None if batch is None else 0 for batch in batches])
    return as_result([private.wrap_old_vmap(result, level) for result in as_tuple(results)])


def _through_vmap(call: Call, tensors: Sequence[Tensor], transform: Any, levels: private.Levels) -> Any:
    level = transform.level()
    inner, axes = zip(*[levels.unwrap_batch(tensor, level) for tensor in tensors], strict=True)
    with transform.lower():
        if all(axis is None for axis in axes):
            return _apply(call, *inner)
        results = _apply_to_batch(call, inner, axes)
    return as_result([levels.wrap_batch(result, 0, level) for result in as_tuple(results)])


@functools.cache
def _grad_function(levels: private.Levels) -> Any:
    """Records a call at the innermost `grad`, and hands it on to the transforms outside."""

    def forward(call: Call, *tensors: Tensor) -> Any:
        transform = levels.innermost()
        level = transform.level()
        inner = [levels.unwrap_grad(tensor, level) for tensor in tensors]
        with torch.enable_grad(), private.enable_tangents(True), transform.lower():
            results = _apply(call, *inner)
        return as_result([levels.wrap_grad(result, level) for result in as_tuple(results)])

    rules = {name: vars(_TransformedProgram)[name] for name in ("setup_context", "backward", "jvp")}
    return type("Program", (levels.function,), {"forward": staticmethod(forward), **rules})


def _apply(call: Call, *tensors: Tensor) -> Any:
    if private.is_exporting() and private.is_transformed():
        # It records a transform's own steps, and would not see those that carry a call through one.
        raise error("trace", "torch.export cannot record a call inside torch.func; use a vmap_kernel or a vjp_kernel")
    if level := max(map(private.old_vmap_level, tensors)):
        return _through_old_vmap(call, tensors, level)
    if (levels := private.LEVELS) and private.inside_func():
        transform, tensors = levels.innermost(), tuple(map(levels.unwrap_if_dead, tensors))
        kind = transform.key().name
        if kind == "Vmap":
            return _through_vmap(call, tensors, transform, levels)
        if kind == "Grad":
            lifted = [private.lift(transform, tensor) for tensor in tensors]
            with levels.one_level_functions():
                return _grad_function(levels).apply(call, *lifted)
    if private.is_transformed() or private.is_traced() or any(tensor.is_meta for tensor in tensors):
        return _TransformedProgram.apply(call, *tensors)
    return Program.apply(call, *tensors)


def _update_on_meta(kernel: _core.Kernel, arguments: Named) -> Any:
    specs = zip(kernel.outputs, as_tuple(kernel.eval_shape(arguments)), strict=True)
    return as_result([arguments[name] if name in kernel.updated else _on_meta(spec) for name, spec in specs])


def evaluate(kernel: _core.Kernel, arguments: Named, options: Named) -> Any:
    if kernel.updated:
        if all(getattr(arguments.get(name), "is_meta", False) for name in kernel.updated):
            return _update_on_meta(kernel, arguments)
        raise error("type", f"autograd cannot record an update of '{kernel.updated[0]}'; use := to make a new tensor")
    if "out" in options:
        if all(getattr(target, "is_meta", False) for target in as_tuple(options["out"])):
            kernel.eval_shape(arguments)
            return options["out"]
        raise error("type", "autograd and torch.func cannot record a call with out=; use the result that it gives")
    tensors, others, functions = {}, {}, []
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            tensors[name] = value
        elif isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
            tensors[name] = _stacked(name, value, options)
        elif callable(value) and not isinstance(value, _core.Function):
            # A Function is traced once, so the backward pass sees the captures as they are now. The Kernel's plans
            # outlive the graph, and must not keep those captures alive.
            functions.append(functools.partial(value))
            others[name] = _core.Function(weakref.proxy(functions[-1]))
        else:
            others[name] = _snapshot(value, options)
    return _apply(Call(kernel, tuple(tensors), others, options, functions), *tensors.values())
