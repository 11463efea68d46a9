"""NumPy's `tensordot` and `transpose` in terms of `einsum`, which opt_einsum asks of a back end."""

import operator
from collections.abc import Sequence
from typing import Any

from ricci._errors import error
from ricci._traceable import einsum


def _shape(array: Any) -> tuple[int, ...]:
    import numpy as np  # `import ricci` does not load it

    return tuple(np.shape(array))


def _rank(array: Any) -> int:
    return int(array.ndim) if hasattr(array, "ndim") else len(_shape(array))


def _distinct_axes(axes: Any, rank: int) -> list[int]:
    given = [operator.index(axis) for axis in (axes if hasattr(axes, "__iter__") else [axes])]
    if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) != len(given):
        raise error("shape", f"{given} are not distinct axes of an array that has {rank}")
    return [axis % rank for axis in given]


def tensordot(a: Any, b: Any, axes: Any = 2, **keywords: Any) -> Any:
    """As numpy.tensordot. The keywords are those of `einsum`."""
    left, right = list(range(_rank(a))), list(range(_rank(a), _rank(a) + _rank(b)))
    of_a, of_b = axes if hasattr(axes, "__iter__") else (range(-axes, 0), range(axes))
    of_a, of_b = _distinct_axes(of_a, len(left)), _distinct_axes(of_b, len(right))
    extents = [[_shape(array)[axis] for axis in own] for array, own in ((a, of_a), (b, of_b))]
    if extents[0] != extents[1]:
        raise error("shape", f"tensordot cannot sum axes of lengths {extents[0]} against axes of lengths {extents[1]}")
    free = [label for axis, label in enumerate(left) if axis not in of_a]
    free += [label for axis, label in enumerate(right) if axis not in of_b]
    for axis, partner in zip(of_b, of_a, strict=True):
        right[axis] = partner
    return einsum(a, left, b, right, free, **keywords)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """As numpy.transpose, but the result is a new array."""
    labels = list(range(_rank(a)))
    order = labels[::-1] if axes is None else _distinct_axes(axes, len(labels))
    if len(order) != len(labels):
        raise error("shape", f"transpose needs all {len(labels)} axes, not {order}")
    return einsum(a, labels, order)
