"""The totals that a graph's forward pass saves for its backward pass.

Which they are depends on the sizes, but a graph's shapes are fixed when it is traced. So it makes room for those of the
traced call, and a later call whose own do not fit that room goes without. Both passes decide alike.
"""

import functools
from typing import Any

import torch
from torch import SymInt, Tensor

from ricci import _core
from ricci.interop.torch import private, shapes

Extent = int | tuple[str, int]
"""A number, or an argument's name and axis."""
Room = tuple[tuple[str, tuple[Extent, ...]], ...]
"""Each residual's type and shape."""


def room_for(gradient: _core.Kernel, arguments: dict[str, Any], device: torch.device) -> Room:
    symbols: dict[int, Extent] = {}
    for name, value in arguments.items():
        for axis, size in enumerate(value.shape if isinstance(value, Tensor) else ()):
            if isinstance(size, SymInt):
                symbols.setdefault(private.example(size), (name, axis))
    return tuple(
        (dtype, tuple(symbols.get(extent, extent) for extent in shape))
        for dtype, shape in _needed(gradient, arguments, device)
    )


def _shape(extents: tuple[Extent, ...], arguments: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(each if isinstance(each, int) else arguments[each[0]].shape[each[1]] for each in extents)


def empty(room: Room, arguments: dict[str, Any], device: torch.device) -> list[Tensor]:
    return [torch.empty(_shape(shape, arguments), dtype=getattr(torch, dtype), device=device) for dtype, shape in room]


def fit(gradient: _core.Kernel, arguments: dict[str, Any], room: Room, device: torch.device) -> bool:
    return _needed(gradient, arguments, device) == [(dtype, _shape(shape, arguments)) for dtype, shape in room]


def _needed(gradient: _core.Kernel, arguments: dict[str, Any], device: torch.device) -> list[tuple[str, Any]]:
    if device.type == "meta":
        return []
    # A function may give another trace the next time, and the cache must not keep it alive.
    find = _known.__wrapped__ if any(map(callable, arguments.values())) else _known
    return find(gradient, tuple(map(shapes.outline, arguments.items())), str(device))


@functools.lru_cache(maxsize=1024)
def _known(gradient: _core.Kernel, outlines: tuple[Any, ...], device: str) -> list[tuple[str, Any]]:
    try:
        specs = _core.residual_specs(gradient, shapes.from_outlines(outlines), device)
    except Exception:
        return []  # the call itself will say what is wrong
    return [(str(spec.dtype), spec.shape) for spec in specs]
