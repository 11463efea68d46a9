"""The rarer forms of numpy.einsum's arguments, in terms of the usual one."""

import string
from collections.abc import Sequence
from typing import Any

from ricci import _traceable
from ricci._errors import error
from ricci._numpy import dtype_name

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _spelt(sublist: Sequence[Any]) -> str:
    for axis in sublist:
        if axis is not Ellipsis and axis not in range(len(_LETTERS)):
            raise error("syntax", f"the subscript {axis!r} is not an integer from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if axis is Ellipsis else _LETTERS[axis] for axis in sublist)


def einsum(first: Any, *rest: Any, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    subscripts, operands = first, rest
    if not isinstance(first, str):
        inputs = (len(rest) + 1) // 2
        operands = (first, *rest[1::2])[:inputs]
        subscripts = ",".join(map(_spelt, rest[::2]))
        if len(rest) % 2 == 0:
            if not rest:
                raise error("syntax", "einsum needs subscripts: a string, or a list of integers after each operand")
            subscripts += "->" + _spelt(rest[-1])

    def converted(array: Any) -> Any:
        if dtype is None:
            return array
        return _traceable.eval(f"y[...] := x[...] dtype={dtype_name(dtype)}", {"x": array}, **options)

    options.pop("optimize", None)
    result = converted(_traceable.einsum(subscripts, *map(converted, operands), **options))
    return result if out is None else _traceable.eval("out[...] = x[...]", {"out": out, "x": result}, **options)
