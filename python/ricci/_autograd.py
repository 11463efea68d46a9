"""Calls with a PyTorch tensor that is being differentiated. A derivative is again such a call, so they nest."""

import functools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ricci import _core, _recipes
from ricci._errors import error

Named = Mapping[str, Any]


def is_transformed() -> bool:
    """Whether forward mode or torch.func is at work."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def stand_in(tensor: Tensor) -> _core.Array | None:
    """For a tensor whose memory cannot be seen: its like, if it is a wrapper that autograd can open."""
    wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return _core.stand_in(tensor.dtype, tensor.shape) if wrapped else None


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def as_tensor(result: Any) -> Tensor:
    """For a result that another argument has made of its own kind."""
    if any(getattr(result, "origin", ())):
        raise error("shape", f"a tensor cannot have the origin {list(result.origin)}; write i+_ on the left")
    return torch.utils.dlpack.from_dlpack(result)


def _stacked(name: str, items: Sequence[Any]) -> Tensor:
    """R[d][i] subscripts one array just as it does a list."""
    if any(not isinstance(item, Tensor) or item.shape != items[0].shape for item in items):
        raise error("shape", f"autograd needs the list '{name}' to hold only tensors of one shape")
    return torch.stack(list(items))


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


class _TransformedProgram(torch.autograd.Function):
    """The form that torch.func and forward mode need. PyTorch takes several times as long to call it."""

    backward = staticmethod(Program.backward)

    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> Any:
        stored = [torch.zeros_like(tensor) if tensor._is_zerotensor() else tensor for tensor in tensors]
        return _core.run_recorded(call, *stored)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        ctx.inexact = [result.is_floating_point() or result.is_complex() for result in as_tuple(output)]
        ctx.save_for_backward(*inputs[1:])
        ctx.save_for_forward(*inputs[1:])
        ctx.set_materialize_grads(False)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        if not any(ctx.inexact):
            return (None,) * len(ctx.inexact)
        call, moving = ctx.call, [tangent is not None for tangent in tangents]
        program, seeds = _recipes.forward(call.kernel, tuple(compress(call.names, moving)))
        # PyTorch turns forward mode off here, which would hide this call from an outer torch.func.jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            pushing = call._replace(kernel=program, names=call.names + seeds)
            results = as_tuple(_TransformedProgram.apply(pushing, *primals, *compress(tangents, moving)))
        return tuple(result if inexact else None for result, inexact in zip(results, ctx.inexact, strict=True))

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], call: Call, *tensors: Tensor) -> Any:
        if info.batch_size == 0:
            raise error("shape", "torch.vmap has an empty batch; write the batch as an index instead")
        members = [
            [tensor] * info.batch_size if axis is None else tensor.unbind(axis)
            for tensor, axis in zip(tensors, axes[1:], strict=True)
        ]
        results = [_TransformedProgram.apply(call, *member) for member in zip(*members, strict=True)]
        if isinstance(results[0], tuple):
            return tuple(map(torch.stack, zip(*results, strict=True))), 0
        return torch.stack(results), 0


def evaluate(kernel: _core.Kernel, arguments: Named, options: Named) -> Any:
    if kernel.updated:
        raise error("type", f"autograd cannot record an update of '{kernel.updated[0]}'; use := to make a new tensor")
    tensors, others, functions = {}, {}, []
    for name, value in arguments.items():
        if isinstance(value, Tensor):
            tensors[name] = value
        elif isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
            tensors[name] = _stacked(name, value)
        elif callable(value) and not isinstance(value, _core.Function):
            # A Function is traced once, so the backward pass sees the captures as they are now. The Kernel's plans
            # outlive the graph, and must not keep those captures alive.
            functions.append(functools.partial(value))
            others[name] = _core.Function(weakref.proxy(functions[-1]))
        else:
            others[name] = value
    call = Call(kernel, tuple(tensors), others, options, functions)
    return (_TransformedProgram if is_transformed() else Program).apply(call, *tensors.values())


def _with_seeds(arguments: Named, names: _recipes.Names, seeds: Iterable[Any]) -> Named:
    for name in names:
        if name in arguments:
            raise error("name", f"the program never uses the argument {name}: leave it out")
    return {**arguments, **dict(zip(names, seeds, strict=True))}


def vjp(kernel: _core.Kernel, arguments: Named, cotangents: Sequence[Any], wrt: list[str], options: Named) -> Named:
    count = len(kernel.outputs)
    if len(cotangents) != count:
        raise error("name", f"this Kernel has {count} outputs, so it needs as many cotangents, not {len(cotangents)}")
    program, seeds = _recipes.backward(kernel, tuple(wrt), (True,) * count)
    gradients = program(_with_seeds(arguments, seeds, cotangents), **options)
    return dict(zip(wrt, as_tuple(gradients), strict=True))


def jvp(kernel: _core.Kernel, arguments: Named, tangents: Named, options: Named) -> Any:
    program, seeds = _recipes.forward(kernel, tuple(tangents))
    return program(_with_seeds(arguments, seeds, tangents.values()), **options)


def value_and_grad(
    kernel: _core.Kernel, arguments: Named, wrt: list[str], cotangent: Any, options: Named
) -> tuple[Any, Named]:
    gradients = vjp(kernel, arguments, [1.0 if cotangent is None else cotangent], wrt, options)
    value = kernel(arguments, **options)
    if cotangent is None and value.ndim != 0:
        raise error(
            "shape", f"the result has the shape {list(value.shape)}; reduce it to a scalar, or give a cotangent"
        )
    return value, gradients
