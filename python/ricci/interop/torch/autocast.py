"""torch.autocast: the factors of a contraction take the narrow type, as those of torch.matmul do."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ricci import _core
from ricci._recipes import Names
from ricci.interop.torch import private

_ELIGIBLE = (torch.float32, torch.float16, torch.bfloat16)


def _target(value: Any) -> torch.dtype | None:
    """The type that it would take as a factor, if that is another."""
    if isinstance(value, list | tuple) and value:
        return next(filter(None, map(_target, value)), None)
    if not isinstance(value, Tensor) or value.dtype not in _ELIGIBLE or value.device.type not in ("cpu", "cuda"):
        return None
    device = value.device.type
    narrow = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else value.dtype
    return None if narrow == value.dtype else narrow


def _find_factors(kernel: _core.Kernel, arguments: Mapping[str, Any]) -> Names:
    # An index over one element or none leaves no trace in the program, and a type should not depend on a size.
    for least in (2, 0):
        examples = {
            name: _core.stand_in(value[0], [max(size, least) for size in value[1]]) if type(value) is _Layout else value
            for name, value in arguments.items()
        }
        try:
            return _core.contraction_factors(kernel, examples)
        except Exception:
            continue
    return ()  # the call itself will say what is wrong


class _Layout(tuple[torch.dtype, tuple[int, ...]]):
    """A tensor's type and shape."""


@functools.lru_cache(maxsize=1024)
def _known_factors(kernel: _core.Kernel, arguments: tuple[tuple[str, Any], ...]) -> Names:
    return _find_factors(kernel, dict(arguments))


def _outline(value: Any) -> Any:
    if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
        dtype, shape = _outline(value[0])
        return _Layout((dtype, (len(value), *shape)))  # R[d][i] subscripts one array just as it does a list
    if isinstance(value, Tensor):
        return _Layout((value.dtype, tuple(map(private.example, value.shape))))
    return 1.0 if isinstance(value, float | torch.SymFloat) else private.example(value)


def _narrow(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_narrow, value))
    return value.to(target) if (target := _target(value)) else value


def narrowed(kernel: _core.Kernel, arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if no argument changes. A derivative, a batch or a fold follows its arguments."""
    text, _, _, steps = kernel._recipe
    targets = {name: _target(value) for name, value in arguments.items() if name not in kernel.updated}
    if steps or not isinstance(text, str) or not any(targets.values()):
        return None
    outlines = {name: _outline(value) for name, value in arguments.items()}
    if all(isinstance(outline, _Layout | int | float | complex) for outline in outlines.values()):
        factors = _known_factors(kernel, tuple(outlines.items()))
    else:
        factors = _find_factors(kernel, outlines)
    changed = {name: _narrow(arguments[name]) for name in factors if targets.get(name)}
    return {**arguments, **changed} if changed else None


def switched_off(function: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
    """Calls it with no autocasting. torch.compile can trace this."""
    for device in ("cpu", "cuda"):
        if torch.is_autocast_enabled(device):
            with torch.autocast(device, enabled=False):
                return switched_off(function, *positional, **keywords)
    return function(*positional, **keywords)
