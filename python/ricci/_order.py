"""Sorting, selection and searches of an array, a tuple of arrays or a pipeline."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from ricci import _core, _traceable
from ricci._errors import error

Traced: TypeAlias = Callable[..., Any]


def _integer(value: Any, role: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise error("type", f"{role} must be an integer, not {value!r}") from None
    if number.bit_length() > 63:
        raise error("bounds", f"{role} is {number}, which is beyond any array")
    return number


def _axis(axis: int | None) -> int | None:
    return None if axis is None else _integer(axis, "an axis")


def sort(
    x: Any, key: Traced | None = None, axis: int | None = -1, *, less: Traced | None = None, **options: Any
) -> Any:
    """The elements along `axis`, or with None all of them, in stable ascending order with NaN last."""
    return _traceable.fold(_core.fold_sort, x, key, less, _axis(axis), options=options)


def argsort(
    x: Any, key: Traced | None = None, axis: int | None = -1, *, less: Traced | None = None, **options: Any
) -> Any:
    """The positions that `sort` takes its elements from."""
    return _traceable.fold(_core.fold_argsort, x, key, less, _axis(axis), options=options)


def top_k(x: Any, k: int, axis: int | None = -1, *, key: Traced | None = None, **options: Any) -> Any:
    """(values, positions) of the `k` greatest elements: the greatest first, and the earlier of equals first."""
    return _traceable.fold(_core.fold_top_k, x, _integer(k, "k"), key, _axis(axis), options=options)


def searchsorted(a: Any, values: Any, **options: Any) -> Any:
    """For each value, the first position in the sorted vector `a` whose element is not less, or one past the last."""
    return _traceable.fold(_core.fold_searchsorted, a, values, options=options)


def merge(a: Any, b: Any, key: Traced | None = None, *, less: Traced | None = None, **options: Any) -> Any:
    """The elements of two sorted sources, in order. Among equals, those of `a` come first."""
    return _traceable.fold(_core.fold_merge, a, b, key, less, options=options)


def unique(x: Any, **options: Any) -> Any:
    """The distinct elements, ascending. All NaNs count as one."""
    return _traceable.fold(_core.fold_unique, x, options=options, may_join=False)


def unique_counts(x: Any, **options: Any) -> Any:
    """(the distinct elements, how often each occurs)."""
    return _traceable.fold(_core.fold_unique_counts, x, options=options, may_join=False)


def unique_inverse(x: Any, **options: Any) -> Any:
    """(the distinct elements, each element's position among them)."""
    return _traceable.fold(_core.fold_unique_inverse, x, options=options, may_join=False)
