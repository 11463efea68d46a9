"""What is known of arrays and calls before there is any data."""

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple


@dataclasses.dataclass(frozen=True, init=False)
class ArraySpec:
    """An array's shape and type, with no elements. `eval_shape` gives one, and takes one in place of an array."""

    shape: tuple[int, ...]
    dtype: Any
    """NumPy's; the name, where NumPy has none."""
    origin: tuple[int, ...]

    def __init__(self, shape: Iterable[int], dtype: Any, origin: Iterable[int] | None = None) -> None:
        # `import ricci` does not load NumPy.
        import numpy as np

        from ricci._dtypes import dtype_name

        extents = tuple(map(operator.index, shape))
        name = dtype_name(dtype)
        try:
            dtype = np.dtype(name)
        except TypeError:
            dtype = name
        vars(self).update(shape=extents, dtype=dtype, origin=(0,) * len(extents) if origin is None else tuple(origin))

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Forecast(NamedTuple):
    """As in ricci/detail/forecast.hpp."""

    results: list[ArraySpec]
    has_checks: bool
    asks_about_data: bool
    steps: list[tuple[str, int, int, str]]
    extents: list[list[int]]
    zeros: list[int]
