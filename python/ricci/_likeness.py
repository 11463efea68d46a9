"""Tells when a new pipeline would be traced just as an earlier one was, so that it can call that one's Kernel.

A pipeline that is written out in a loop has new functions each time, but their code is the same.
"""

import types
from typing import Any


class _Unlike(Exception):
    """No key would be sure to tell it from another."""


def _part_key(part: Any) -> Any:
    kind = type(part)
    if kind is types.FunctionType:
        if part.__closure__ or part.__defaults__ or part.__kwdefaults__ or part.__dict__:
            raise _Unlike
        # Whoever keeps the key must keep these alive, and guard the globals that the code reads.
        return id(part.__code__), id(part.__globals__)
    if kind is tuple:
        return tuple(map(_part_key, part))
    if kind is str or part is None:
        return part
    if kind in (bool, int, float):
        return kind, repr(part)
    raise _Unlike


def likeness(steps: tuple[tuple[Any, ...], ...], fold: Any, arguments: tuple[Any, ...]) -> Any:
    """A key for a fold of one array by functions that capture nothing; None for any other."""
    kind, array = steps[0][:2]
    shape = getattr(array, "shape", None) if kind == "array" else None
    if not shape or not all(type(extent) is int for extent in shape) or hasattr(array, "dims"):
        return None
    dtype = getattr(array, "dtype", "record")
    if type(dtype) is str and dtype == "record":
        return None
    labels = getattr(array, "origin", None), getattr(array, "axes", None)
    try:
        return fold, type(array), dtype, shape, labels, _part_key(steps[1:]), _part_key(arguments)
    except _Unlike:
        return None
