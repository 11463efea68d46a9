"""The rarer forms of numpy.einsum's arguments, in terms of the usual one."""

import operator
import string
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ricci._dtypes import CASTS, NAMES, can_cast, dtype_name
from ricci._errors import error

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# The labels past the letters start above the surrogates, so that all are characters, in order.
_FIRST_EXTRA = 0xE000
_LABELS = len(_LETTERS) + 0x110000 - _FIRST_EXTRA
_NUMBERS = {int: "int64", float: "float64", complex: "complex128"}


def _label(axis: Any) -> str:
    if axis is Ellipsis:
        return "..."
    if not hasattr(axis, "__index__") or isinstance(axis, bool):
        raise error("type", f"the subscript {axis!r} is neither an integer nor an ellipsis")
    number = operator.index(axis)
    if not 0 <= number < _LABELS:
        raise error("syntax", f"the subscript {number} is not an integer from 0 to {_LABELS - 1}")
    return _LETTERS[number] if number < len(_LETTERS) else chr(_FIRST_EXTRA + number - len(_LETTERS))


def _spelt(sublist: Any) -> str:
    if not hasattr(sublist, "__iter__"):
        raise error("type", f"einsum's subscripts are a string, or a list after each operand; not {sublist!r}")
    return "".join([_label(axis) for axis in sublist])


def _subscripts_and_operands(given: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if given and isinstance(given[0], str | bytes):
        return given[0] if isinstance(given[0], str) else given[0].decode(errors="replace"), given[1:]
    if len(given) < 2:
        raise error("syntax", "einsum needs subscripts: a string, or a list of integers after each operand")
    subscripts = ",".join([_spelt(sublist) for sublist in given[1::2]])
    if len(given) % 2 == 1:
        subscripts += "->" + _spelt(given[-1])
    return subscripts, given[: len(given) // 2 * 2 : 2]


def _type_of(array: Any) -> str:
    while isinstance(array, list | tuple) and array and hasattr(array[0], "dtype"):
        array = array[0]
    return dtype_name(array.dtype if hasattr(array, "dtype") else np.asarray(array).dtype)


def _require_cast(what: str, source: str, target: str, casting: str) -> None:
    if not can_cast(source, target, casting):
        raise error(
            "type", f"einsum cannot cast {what} from {source} to {target} by the rule '{casting}'; give another casting"
        )


def _require_number_fits(what: str, number: Any, target: str, casting: str) -> None:
    """A Python number has no type of its own, so it may become any of its kind or a higher one that can hold it."""
    if casting == "unsafe":
        return
    if type(number) is not int or "int" not in target:
        _require_cast(what, _NUMBERS[type(number)], target, "same_kind")
    elif not np.iinfo(target).min <= number <= np.iinfo(target).max:
        raise error("type", f"einsum's {what} is {number}, which {target} cannot hold")


def _in_a_known_type(operand: Any, target: str, casting: Any) -> Any:
    """NumPy converts its own arrays of the types that Ricci lacks."""
    is_foreign = isinstance(operand, np.ndarray) and _type_of(operand) not in NAMES
    return operand.astype(target) if is_foreign and np.can_cast(operand.dtype, target, casting) else operand


def _is_column_major(array: Any) -> bool:
    if hasattr(array, "permute"):
        return bool(array.permute(*range(array.ndim)[::-1]).is_contiguous())
    return bool(
        getattr(getattr(array, "flags", None), "f_contiguous", not hasattr(array, "dtype") and np.ndim(array) < 2)
    )


def _column_major(array: Any) -> Any:
    """JAX's arrays have no order to choose, and Ricci's no such view."""
    if array.ndim < 2:
        return array
    if hasattr(array, "permute"):
        backwards = list(range(array.ndim))[::-1]
        return array.permute(backwards).contiguous().permute(backwards)
    return array.copy(order="F") if hasattr(array, "flags") else array


def _in_its_own_types(contract: Callable[..., Any], /, *given: Any, **options: Any) -> Any:
    """torch.autocast must not narrow a call that names its type."""
    if "torch" not in sys.modules:
        return contract(*given, **options)
    from ricci.interop.torch import autocast

    return autocast.switched_off(contract, *given, **options)


def einsum(
    evaluate: Callable[..., Any],
    contract: Callable[..., Any],
    /,
    *given: Any,
    out: Any = None,
    dtype: Any = None,
    casting: str = "safe",
    order: str | None = "K",
    **options: Any,
) -> Any:
    """`evaluate` and `contract` are `eval` and the usual `einsum`, or their likes for a graph."""
    subscripts, operands = _subscripts_and_operands(given)
    if casting not in CASTS:
        raise error("syntax", f"casting is one of {', '.join(CASTS)}, not {casting!r}")
    layout = "K" if order is None else order.upper() if isinstance(order, str) else None
    if layout not in ("C", "F", "A", "K"):
        raise error("syntax", f"order is one of C, F, A and K, not {order!r}")
    if out is not None and not hasattr(out, "dtype"):
        raise error("type", f"out must be an array, not a {type(out).__name__}")

    working = None if dtype is None else dtype_name(dtype)
    if working is not None and working not in NAMES:
        raise error("type", f"dtype is one of {', '.join(NAMES)}, not {dtype!r}")
    if working is not None:
        operands = [_in_a_known_type(operand, working, casting) for operand in operands]
    is_checked = dtype is not None or out is not None or casting in ("no", "equiv")
    types = [_type_of(operand) for operand in operands if type(operand) not in _NUMBERS] if is_checked else []
    if working is None and types and casting in ("no", "equiv"):
        working = types[0]
    if out is not None:
        target = _type_of(out)
        for source in types if working is None else [working]:
            _require_cast("the result into out", source, target, casting)
        # As in NumPy, an `out` that is wider than the operands widens the products too.
        if working is None and all(can_cast(source, target, "safe") for source in types):
            working = target
    for k, operand in enumerate(operands):
        if type(operand) in _NUMBERS and (working is not None or out is not None):
            _require_number_fits(f"operand {k}", operand, working or target, casting)
        elif working is not None:
            _require_cast(f"operand {k}", _type_of(operand), working, casting)

    def converted(array: Any, to: str | None) -> Any:
        if to is None or (type(array) not in _NUMBERS and _type_of(array) == to):
            return array
        if type(array) in _NUMBERS and can_cast(_NUMBERS[type(array)], to, "same_kind"):
            return array
        value = "real(x[...])" if "complex" in _type_of(array) and "complex" not in to else "x[...]"
        value = "x[...] != 0" if to == "bool" else value
        if "int" in to and not to.endswith("64") and "int" not in _type_of(array):
            value = f"int64({value})"  # so that it wraps, as in NumPy; a direct cast would saturate
        return evaluate(f"y[...] := {value} dtype={to}", {"x": array}, **options)

    options.pop("optimize", None)
    operands_as_cast = [converted(operand, working) for operand in operands]
    if is_checked:
        result = _in_its_own_types(contract, subscripts, *operands_as_cast, **options)
    else:
        result = contract(subscripts, *operands_as_cast, **options)
    if dtype is not None or out is None:
        result = converted(result, working)
    if out is not None:
        if tuple(out.shape) != tuple(result.shape):
            raise error("shape", f"einsum's result has the shape {list(result.shape)}, but out has {list(out.shape)}")
        return evaluate("y[...] := x[...]", {"x": converted(result, target)}, out=out, **options)
    if layout == "F" or (layout == "A" and all(map(_is_column_major, operands))):
        return _column_major(result)
    return result
