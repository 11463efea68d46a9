"""Calls with a PyTorch tensor that requires grad. A backward pass is again such a call, so derivatives nest."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ricci import _core
from ricci._errors import error

Named = Mapping[str, Any]


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    if any(getattr(result, "origin", ())):
        raise error("shape", f"a tensor cannot have the origin {list(result.origin)}; write i+_ on the left")
    return torch.utils.dlpack.from_dlpack(result)


@functools.lru_cache(maxsize=256)
def _backward_program(kernel: _core.Kernel, wrt: tuple[str, ...]) -> tuple[_core.Kernel, tuple[str, ...]]:
    """With the names of its cotangents."""
    derived = kernel.vjp_kernel(wrt)
    return derived, derived.inputs[len(kernel.inputs) :]


def _pull_back(
    kernel: _core.Kernel, arguments: Named, cotangents: Sequence[Any], wrt: Sequence[str], options: Named
) -> tuple[Any, ...]:
    derived, seeds = _backward_program(kernel, tuple(wrt))
    if len(cotangents) != len(seeds):
        raise error(
            "name", f"this Kernel has {len(seeds)} outputs, so it needs as many cotangents, not {len(cotangents)}"
        )
    return _as_tuple(derived({**arguments, **dict(zip(seeds, cotangents, strict=True))}, **options))


class _Program(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[_core.Kernel, list[str], Named, Named], *tensors: torch.Tensor) -> Any:
        kernel, names, others, options = ctx.call = call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        results = kernel({**others, **dict(zip(names, tensors, strict=True))}, **options)
        return tuple(map(_as_tensor, results)) if isinstance(results, tuple) else _as_tensor(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        kernel, names, others, options = ctx.call
        tensors = dict(zip(names, ctx.saved_tensors, strict=True))
        wrt = list(itertools.compress(names, ctx.needs_input_grad[1:]))
        # A host number stands for an array full of it, so an unused output costs no memory.
        seeds = [0.0 if cotangent is None or cotangent._is_zerotensor() else cotangent for cotangent in cotangents]
        gradients = dict.fromkeys(names)
        for name, result in zip(wrt, _pull_back(kernel, {**others, **tensors}, seeds, wrt, options), strict=True):
            gradient = _as_tensor(result)
            # A 0-d tensor on the host may have joined work on a GPU.
            gradients[name] = gradient if gradient.ndim else gradient.to(tensors[name].device)
        return None, *gradients.values()


def evaluate(kernel: _core.Kernel, arguments: Named, options: Named) -> Any:
    if kernel.updated:
        raise error("type", f"autograd cannot record an update of '{kernel.updated[0]}'; use := to make a new tensor")
    tensors, others = {}, {}
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            tensors[name] = value
        elif isinstance(value, list | tuple) and any(getattr(item, "requires_grad", False) for item in value):
            # R[d][i] subscripts one array just as it does a list.
            if any(not isinstance(item, torch.Tensor) or item.shape != value[0].shape for item in value):
                raise error("shape", f"the list '{name}' requires grad, so it must hold only tensors of one shape")
            tensors[name] = torch.stack(list(value))
        else:
            # A Function is traced once, so the backward pass sees the captures as they are now.
            plain_callable = callable(value) and not isinstance(value, _core.Function)
            others[name] = _core.Function(value) if plain_callable else value
    return _Program.apply((kernel, list(tensors), others, options), *tensors.values())


def vjp(kernel: _core.Kernel, arguments: Named, cotangents: Sequence[Any], wrt: list[str], options: Named) -> Named:
    return dict(zip(wrt, _pull_back(kernel, arguments, cotangents, wrt, options), strict=True))


def jvp(kernel: _core.Kernel, arguments: Named, tangents: Named, options: Named) -> Any:
    derived = kernel.jvp_kernel(list(tangents))
    seeds = zip(derived.inputs[len(kernel.inputs) :], tangents.values(), strict=True)
    return derived({**arguments, **dict(seeds)}, **options)


def value_and_grad(
    kernel: _core.Kernel, arguments: Named, wrt: list[str], cotangent: Any, options: Named
) -> tuple[Any, Named]:
    value = kernel(arguments, **options)
    if cotangent is None and value.ndim != 0:
        raise error(
            "shape", f"the result has the shape {list(value.shape)}; reduce it to a scalar, or give a cotangent"
        )
    return value, vjp(kernel, arguments, [1.0 if cotangent is None else cotangent], wrt, options)
