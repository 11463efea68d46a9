"""Element types by name, whichever library spells them."""

import importlib
from typing import Any

import numpy as np

from ricci._errors import error


def dtype_name(dtype: Any) -> str:
    name = str(dtype)
    if name.startswith("torch."):
        return name.removeprefix("torch.")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return name


def bfloat16() -> Any:
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise error("type", "NumPy has no bfloat16; install ml_dtypes, or convert to float32") from None


_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split()
NAMES = (*_NAMES, "bfloat16")
CASTS = {
    casting: frozenset((a, b) for a in _NAMES for b in _NAMES if np.can_cast(a, b, casting))
    for casting in ("no", "equiv", "safe", "same_kind", "unsafe")
}
"""The pairs of types that each of NumPy's rules allows. It is a table so that torch.compile can read it."""


def can_cast(source: str, target: str, casting: str) -> bool:
    """As numpy.can_cast, with bfloat16 too, which holds what float16 does of the other types."""
    if source == target:
        return True
    if "bfloat16" in (source, target) and "float16" in (source, target):
        return casting in ("same_kind", "unsafe")
    return (source.replace("bfloat", "float"), target.replace("bfloat", "float")) in CASTS[casting]
