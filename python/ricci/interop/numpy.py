"""The uncommon cases of NumPy's arrays and numbers. The extension handles the common ones itself."""

import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ricci import _core, _frameworks
from ricci._errors import error

_NUMPY = _frameworks.Framework("numpy")
_BOOL = _frameworks.Framework("scalar")
_MASKED = _frameworks.Framework("dlpack", refusal="a masked array's mask would be ignored; pass filled(value) instead")


def _classify(kind: type) -> _frameworks.Framework | None:
    if issubclass(kind, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        return _MASKED
    return _NUMPY if issubclass(kind, np.ndarray) else _BOOL if issubclass(kind, np.bool_) else None


_frameworks.register(__name__, _classify)


def describe(dtype: np.dtype[Any], name: str = "", offset: int = 0) -> tuple[Any, ...]:
    """(name, offset, shape, type), where a type is a name or (size, fields)."""
    base = dtype.base
    if base.names:
        assert base.fields is not None
        fields = [describe(base.fields[each][0], each, base.fields[each][1]) for each in base.names]
        return name, offset, dtype.shape, (base.itemsize, fields)
    if base.name == "bfloat16" or (base.char in "?bBhHiIlLqQefdFD" and base.kind != "V"):
        return name, offset, dtype.shape, base.name
    if name:
        raise TypeError(f"its field '{name}' has the dtype {base}, which is not supported; pass array[[other fields]]")
    raise TypeError(f"its dtype {base} is not supported; convert it to numbers with astype")


def is_native(dtype: np.dtype[Any]) -> bool:
    """Unlike `dtype.isnative`, it looks inside fixed arrays."""
    base = dtype.base
    return all(is_native(base[name]) for name in base.names) if base.names else base.isnative


def native_copy(array: NDArray[Any]) -> NDArray[Any]:
    """Read-only, since an update would never reach the original."""
    copy = array.astype(array.dtype.newbyteorder("="), order="C")
    copy.flags.writeable = False
    return copy


def _addressable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In the machine's byte order, with each field at a multiple of the largest number's size."""
    base = dtype.base.newbyteorder("=")
    if base.names:
        formats = [_addressable(base[name]) for name in base.names]
        offsets = np.cumsum([0] + [-(-each.itemsize // 16) * 16 for each in formats]).tolist()
        base = np.dtype({"names": base.names, "formats": formats, "offsets": offsets[:-1], "itemsize": offsets[-1]})
    return np.dtype((base, dtype.shape))


def update_through_copies(
    kernel: _core.Kernel, arguments: dict[str, Any], names: list[str], options: dict[str, Any]
) -> Any:
    """For the targets that a kernel cannot address: packed records, and big-endian or misaligned numbers."""
    copies = {name: arguments[name].astype(_addressable(arguments[name].dtype), order="C") for name in names}
    results = kernel(arguments | copies, **options)
    for name, copy in copies.items():
        arguments[name][...] = copy
    originals = {id(copy): arguments[name] for name, copy in copies.items()}
    if isinstance(results, tuple):
        return tuple(originals.get(id(result), result) for result in results)
    return originals.get(id(results), results)


def _require_plain_items(items: Sequence[Any]) -> None:
    """NumPy takes only the numbers of an array that it finds in a list."""
    if all(_frameworks.classify(kind).kind == "scalar" for kind in set(map(type, items))):
        return
    for item in items:
        if isinstance(item, list | tuple):
            _require_plain_items(item)
        else:
            _frameworks.require_constant(item, "a list of numbers holds", "stack the list")


def from_other(value: Any) -> NDArray[Any]:
    if isinstance(value, list | tuple):
        _require_plain_items(value)
    array: NDArray[Any] = np.asanyarray(value)
    if refusal := _frameworks.classify(type(array)).refusal:
        raise TypeError(refusal)
    if array.dtype.kind in "OSU":
        raise TypeError(f"this {type(value).__name__} is not a number, a function or an array of numbers")
    return array


def require_own_memory(name: str, value: Any) -> None:
    """For an object that NumPy converts, and that is about to be updated."""
    first, second = np.asarray(value), np.asarray(value)
    if first.size != 0 and not np.may_share_memory(first, second):
        kind = type(value).__name__
        raise error("type", f"'{name}' is a {kind}, which NumPy only copies, so an update would be lost; use :=")


def interleave(fields: dict[str, NDArray[Any]], rank: int) -> NDArray[Any]:
    """A structured array with a copy of each field."""
    dtype = np.dtype([(name, field.dtype, field.shape[rank:]) for name, field in fields.items()], align=True)
    records = np.zeros(next(iter(fields.values())).shape[:rank], dtype)
    for name, field in fields.items():
        records[name] = field
    return records


def as_asked(array: NDArray[Any], dtype: Any, copy: bool | None) -> NDArray[Any]:
    return np.array(array, dtype) if copy else np.asarray(array, dtype)


def plain_number(number: Any) -> bool | int | float | complex:
    if isinstance(number, np.bool_):
        return bool(number)
    if isinstance(number, numbers.Integral):
        return int(number)
    return complex(number) if isinstance(number, np.complexfloating) else float(number)
