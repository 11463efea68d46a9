"""Calls with a PyTorch tensor that requires grad. A backward pass is again such a call, so derivatives nest."""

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


def _run_derived(derived: _core.Kernel, arguments: Named, seeds: Sequence[Any], options: Named) -> Any:
    return derived({**arguments, **dict(zip(derived.inputs[-len(seeds) :], seeds, strict=True))}, **options)


class _Program(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[_core.Kernel, list[str], Named, Named], *tensors: torch.Tensor) -> Any:
        kernel, names, others, options = ctx.call = call
        ctx.save_for_backward(*tensors)
        results = _as_tuple(kernel({**others, **dict(zip(names, tensors, strict=True))}, **options))
        return tuple(_as_tensor(result) for result in results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        kernel, names, others, options = ctx.call
        tensors = dict(zip(names, ctx.saved_tensors, strict=True))
        wrt = [name for name, needed in zip(names, ctx.needs_input_grad[1:], strict=True) if needed]
        gradients = vjp(kernel, {**others, **tensors}, cotangents, wrt, options)
        # A 0-d tensor on the host may have joined work on a GPU.
        return None, *(_as_tensor(gradients[name]).to(tensors[name].device) if name in wrt else None for name in names)


def evaluate(kernel: _core.Kernel, arguments: Named, options: Named) -> Any:
    if kernel.updated:
        raise error("type", f"autograd cannot record an update of '{kernel.updated[0]}'; use := to make a new tensor")
    tensors, others = {}, {}
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            tensors[name] = value
        elif isinstance(value, list | tuple) and any(getattr(item, "requires_grad", False) for item in value):
            raise error("type", f"'{name}' is a list of tensors that require grad; torch.stack them")
        else:
            # A Function is traced once, so the backward pass sees the captures as they are now.
            plain_callable = callable(value) and not isinstance(value, _core.Function)
            others[name] = _core.Function(value) if plain_callable else value
    results = _Program.apply((kernel, list(tensors), others, options), *tensors.values())
    return results if len(results) > 1 else results[0]


def vjp(kernel: _core.Kernel, arguments: Named, cotangents: Sequence[Any], wrt: list[str], options: Named) -> Named:
    return dict(zip(wrt, _as_tuple(_run_derived(kernel.vjp_kernel(wrt), arguments, cotangents, options)), strict=True))


def jvp(kernel: _core.Kernel, arguments: Named, tangents: Named, options: Named) -> Any:
    return _run_derived(kernel.jvp_kernel(list(tangents)), arguments, list(tangents.values()), options)


def value_and_grad(kernel: _core.Kernel, arguments: Named, wrt: list[str], options: Named) -> tuple[Any, Named]:
    value = kernel(arguments, **options)
    if value.ndim != 0:
        raise error("shape", f"value_and_grad needs a 0-d result, not one of shape {list(value.shape)}; use vjp")
    return value, vjp(kernel, arguments, [torch.ones_like(value)], wrt, options)
