"""Lazy pipelines: a source flows through transducers into a fold, as one kernel."""

from __future__ import annotations

import builtins
import inspect
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ricci import _core, _order, _recorded, _traceable
from ricci._errors import Error, error
from ricci._likeness import likeness
from ricci._steps import Steps

Traced: TypeAlias = Callable[..., Any]
Reducer: TypeAlias = "str | Traced | tuple[Reducer, ...]"
Axes: TypeAlias = int | Sequence[int] | None

_MOST_FOLDS = 16
"""How many different folds one pipeline remembers."""
_SEEN_ONCE, _NOT_REUSABLE = "seen once", "not reusable"
_DROPPING_STEPS = ("filter", "take_while", "drop_while", "dedupe")
_MOST_ALIKE = 256
_alike: dict[Any, Any] = {}
"""As a pipeline's `_folds`, for new pipelines by their `likeness`. It holds no array."""


def _key(argument: Any) -> Any:
    """Numbers that are equal may still differ in type or sign."""
    if isinstance(argument, tuple):
        return tuple(builtins.map(_key, argument))
    if argument is None or isinstance(argument, str) or callable(argument):
        return argument
    if isinstance(argument, numbers.Number):
        return type(argument), repr(argument)
    raise TypeError


class Pipeline(Steps):
    """A sequence that is computed only when it is folded. It refers to its arrays, and copies none of them."""

    __slots__ = ("_derived", "_folds")

    def __init__(self, *steps: tuple[Any, ...]) -> None:
        self._steps = steps
        self._folds: dict[Any, Any] = {}
        self._derived: tuple[Any, Pipeline] | None = None

    def __repr__(self) -> str:
        return f"<ricci.Pipeline {' | '.join(step[0] for step in self._steps)}>"

    def _then(self, *step: Any) -> Pipeline:
        return Pipeline(*self._steps, step)

    def _tested(self, kind: str, predicate: Traced | None) -> Pipeline:
        """The same object for the same predicate, so that its folds are remembered."""
        if predicate is None:
            return self
        if self._derived is None or self._derived[0] != (kind, predicate):
            self._derived = (kind, predicate), self._then(kind, predicate)
        return self._derived[1]

    def _sources(self) -> list[Any]:
        kind, given, *_ = self._steps[0]
        parts = given if kind in ("zip", "cartesian_product", "broadcast") else (given,)
        return [array for part in parts for array in (part._sources() if isinstance(part, Pipeline) else (part,))]

    def _is_fixed(self) -> bool:
        """Whether no source is a list, and no count was given as an array, whose element may change."""
        if builtins.any(isinstance(array, list | tuple) for array in self._sources()):
            return False
        kind, given, *_ = self._steps[0]
        inner = [part for part in given if isinstance(part, Pipeline)] if kind in ("zip", "cartesian_product") else []
        counts = [count for step in self._steps if step[0] in ("iota", "take", "drop") for count in step[1:]]
        return builtins.all(isinstance(count, numbers.Integral) for count in counts) and builtins.all(
            part._is_fixed() for part in inner
        )

    def _fold(self, fold: Traced, arguments: tuple[Any, ...], options: dict[str, Any], key: Any = None) -> Any:
        """The first call is traced and run. The second is recorded as a Kernel, which later ones call."""
        if _traceable.is_compiling():
            drops = builtins.any([step[0] in _DROPPING_STEPS for step in self._steps])
            is_ragged = drops and (fold is _core.fold_collect or fold is _core.fold_scan)
            may_join = fold is not _core.fold_for_each and not is_ragged
            return _traceable.fold(fold, self, *arguments, options=options, may_join=may_join)
        try:
            known = self._folds.get(key := key or (fold, _key(arguments)))
        except TypeError:
            return fold(self, *arguments, options)
        if type(known) is tuple:
            guards, kernel, named, recorded = known
            if _core.may_reuse(guards):
                try:
                    return kernel(named, **options) if recorded is None else recorded.run(options)
                except Error as failure:
                    if "were recorded for" not in str(failure):  # an array has been resized in place
                        raise
            known = None
        if known is None:
            if len(self._folds) >= _MOST_FOLDS:
                self._folds.clear()
            self._folds[key] = _SEEN_ONCE
            return self._fold_as_its_like(fold, arguments, options)
        if known is _SEEN_ONCE and _core.may_reuse(()):
            self._folds[key] = _NOT_REUSABLE
            if self._is_fixed():
                return self._record(fold, arguments, options, key)
        return fold(self, *arguments, options)

    def _fold_as_its_like(self, fold: Traced, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The second pipeline of a likeness is recorded, and later ones call its Kernel."""
        key = likeness(self._steps, fold, arguments)
        if key is None or not _core.may_reuse(()):
            return fold(self, *arguments, options)
        known, array = _alike.get(key), self._steps[0][1]
        if type(known) is tuple and _core.are_unchanged(known[0]):
            return known[1].run(options, dict.fromkeys(known[1].arguments, array))
        if known is _SEEN_ONCE:
            _alike[key], watcher = _NOT_REUSABLE, _recorded.Watcher([array])
            result = fold(self, *arguments, {**options, "_watcher": watcher})
            if (recorded := watcher.recorded) and not watcher.arrays:
                unbound = recorded._replace(arguments=dict.fromkeys(recorded.arguments))
                _alike[key] = tuple(watcher.guards), unbound, self._steps[1:], arguments
            return result
        if known is not _NOT_REUSABLE:
            if len(_alike) >= _MOST_ALIKE:
                _alike.clear()
            _alike[key] = _SEEN_ONCE
        return fold(self, *arguments, options)

    def _record(self, fold: Traced, arguments: tuple[Any, ...], options: dict[str, Any], key: Any) -> Any:
        watcher = _recorded.Watcher(self._sources())
        result = fold(self, *arguments, {**options, "_watcher": watcher})
        if recorded := watcher.recorded:
            is_plain = recorded.structure == 0 and len(recorded.kernel.outputs) == 1
            self._folds[key] = (
                tuple(watcher.guards),
                recorded.kernel,
                recorded.arguments,
                None if is_plain else recorded,
            )
        return result

    # Transducers. A function with several parameters gets a tuple's parts.

    def map(self, function: Traced) -> Pipeline:
        """`function` of each element."""
        return Pipeline(*self._steps, ("map", function))

    def filter(self, predicate: Traced) -> Pipeline:
        """The elements that satisfy `predicate`. Later functions never see the others."""
        return Pipeline(*self._steps, ("filter", predicate))

    def flat_map(self, function: Traced) -> Pipeline:
        """The elements of each source that `function` gives."""
        return self._then("flat_map", function)

    def take(self, count: Any) -> Pipeline:
        """The first `count` elements, or as many as there are."""
        return self._then("take", count)

    def drop(self, count: Any) -> Pipeline:
        """All but the first `count` elements."""
        return self._then("drop", count)

    def take_while(self, predicate: Traced) -> Pipeline:
        """The elements before the first that fails `predicate`."""
        return self._then("take_while", predicate)

    def drop_while(self, predicate: Traced) -> Pipeline:
        """The elements from the first that fails `predicate`."""
        return self._then("drop_while", predicate)

    def stride(self, step: int) -> Pipeline:
        """Every `step`-th element, from the first."""
        return self._then("stride", step)

    def windows(self, width: int, step: int = 1) -> Pipeline:
        """Tuples of `width` elements in a row, starting at every `step`-th."""
        return self._then("windows", width, step)

    def adjacent(self, width: int = 2) -> Pipeline:
        """Tuples (element, next element), or wider ones."""
        return self.windows(width)

    def dedupe(self) -> Pipeline:
        """The elements that differ from the one before."""
        return self._then("dedupe")

    def enumerate(self, /) -> Pipeline:
        """Tuples (count from 0, element)."""
        return self._then("enumerate")

    def zip(self, *others: Any) -> Pipeline:
        """Tuples of the elements at one position. The lengths must be equal."""
        return zip(self, *others)

    def cartesian_product(self, *others: Any) -> Pipeline:
        """Every tuple of one element from each source; the last varies fastest."""
        return cartesian_product(self, *others)

    # Folds. With `axis`, the result has the other axes. Further keywords are options.

    def reduce(self, operation: Reducer, init: Any = None, axis: Axes = None, **options: Any) -> Any:
        """The fold of `init` and the elements, in order, by a reducer's name or any associative function."""
        return self._fold(_core.fold_reduce, (operation, init, axis), options)

    def sum(self, /, axis: Axes = None, **options: Any) -> Any:
        """The sum. That of bools or narrow integers has 64 bits."""
        return self._fold(_core.fold_reduce, ("sum", None, axis), options, axis is None and "sum")

    def prod(self, /, axis: Axes = None, **options: Any) -> Any:
        """The product. That of bools or narrow integers has 64 bits."""
        return self._fold(_core.fold_reduce, ("prod", None, axis), options, axis is None and "prod")

    def mean(self, /, axis: Axes = None, **options: Any) -> Any:
        """The arithmetic mean."""
        return self._fold(_core.fold_reduce, ("mean", None, axis), options, axis is None and "mean")

    def logsumexp(self, /, axis: Axes = None, **options: Any) -> Any:
        """The logarithm of the sum of the exponentials, with no overflow."""
        return self._fold(_core.fold_reduce, ("logsumexp", None, axis), options, axis is None and "logsumexp")

    def min(self, /, axis: Axes = None, **options: Any) -> Any:
        """The least element, or NaN if there is one."""
        return self._fold(_core.fold_reduce, ("min", None, axis), options, axis is None and "min")

    def max(self, /, axis: Axes = None, **options: Any) -> Any:
        """The greatest element, or NaN if there is one."""
        return self._fold(_core.fold_reduce, ("max", None, axis), options, axis is None and "max")

    def extrema(self, /, axis: Axes = None, **options: Any) -> Any:
        """(least, greatest)."""
        return self.reduce(("min", "max"), None, axis, **options)

    def count(self, /, predicate: Traced | None = None, axis: Axes = None, **options: Any) -> Any:
        """The number of elements, or of those that satisfy `predicate`."""
        return self._tested("filter", predicate)._fold(_core.fold_count, (axis,), options)

    def _extreme(self, greatest: bool, with_value: bool, first: Traced | Axes, axis: Axes, options: Any) -> Any:
        """`first` is a function of the elements to compare, or else the axis, as in NumPy."""
        if callable(first):
            return self._tested("map", first)._fold(_core.fold_extreme, (greatest, with_value, axis), options)
        return self._fold(_core.fold_extreme, (greatest, with_value, axis if first is None else first), options)

    def findmin(self, /, function: Traced | Axes = None, axis: Axes = None, **options: Any) -> Any:
        """(value, position) of the first least element, or of the first NaN. A `function` maps the elements first."""
        return self._extreme(False, True, function, axis, options)

    def findmax(self, /, function: Traced | Axes = None, axis: Axes = None, **options: Any) -> Any:
        """The same for the first greatest element."""
        return self._extreme(True, True, function, axis, options)

    def argmin(self, /, function: Traced | Axes = None, axis: Axes = None, **options: Any) -> Any:
        """The position that `findmin` gives."""
        return self._extreme(False, False, function, axis, options)

    def argmax(self, /, function: Traced | Axes = None, axis: Axes = None, **options: Any) -> Any:
        """The position that `findmax` gives."""
        return self._extreme(True, False, function, axis, options)

    def _search(self, name: str, predicate: Traced | None, axis: Axes, options: dict[str, Any]) -> Any:
        # It is not recorded, since a Kernel cannot stop early.
        return _traceable.fold(_core.fold_search, self._tested("map", predicate), name, axis, options=options)

    def any(self, /, predicate: Traced | None = None, axis: Axes = None, **options: Any) -> Any:
        """Whether some element is true, or satisfies `predicate`."""
        return self._search("any", predicate, axis, options)

    def all(self, /, predicate: Traced | None = None, axis: Axes = None, **options: Any) -> Any:
        """Whether every element is true, or satisfies `predicate`."""
        return self._search("all", predicate, axis, options)

    def find_first(self, /, predicate: Traced | None = None, axis: Axes = None, **options: Any) -> Any:
        """The position of the first element that `any` would accept, or -1."""
        return self._search("first", predicate, axis, options)

    def find_last(self, /, predicate: Traced | None = None, axis: Axes = None, **options: Any) -> Any:
        """The position of the last element that `any` would accept, or -1."""
        return self._search("last", predicate, axis, options)

    def find_all(self, /, predicate: Traced | None = None, **options: Any) -> Any:
        """The position of every element that `any` would accept."""
        return _traceable.fold(_core.fold_find_all, self._tested("map", predicate), options=options, may_join=False)

    def is_sorted(self, /, less: Traced = operator.lt, axis: Axes = None, **options: Any) -> Any:
        """Whether no element is `less` than the one before it."""
        return _traceable.fold(_core.fold_is_sorted, self, less, axis, options=options)

    def collect(self, /, **options: Any) -> Any:
        """The elements. Arrays that are only mapped or zipped keep their shape, and tuples give a tuple of arrays."""
        return self._fold(_core.fold_collect, (), options, "collect")

    def scan(
        self, operation: Reducer, init: Any = None, axis: int | None = None, exclusive: bool = False, **options: Any
    ) -> Any:
        """The running results of `reduce`: in row-major order, or along one axis."""
        return self._fold(_core.fold_scan, (operation, init, axis, bool(exclusive)), options)

    def exclusive_scan(self, operation: Reducer, init: Any, axis: int | None = None, **options: Any) -> Any:
        """For each element, the fold of `init` and those before it."""
        return self.scan(operation, init, axis, True, **options)

    def _paired(self, arguments: tuple[Any, ...]) -> tuple[Pipeline, tuple[Any, ...]]:
        """The elements are pairs (key, value), or else keys, if the values come first among the arguments."""
        if not arguments:
            raise error("type", 'this fold needs a reducer, such as "+"')
        first = arguments[0]
        while isinstance(first, tuple) and first:
            first = first[0]
        has_values = isinstance(first, Pipeline | list) or getattr(first, "ndim", 0) > 0
        return (zip(self, arguments[0]), arguments[1:]) if has_values else (self, arguments)

    def reduce_by_key(self, /, *arguments: Any, init: Any = None, **options: Any) -> Any:
        """`([values,] operation[, init])`: (keys, totals), with an entry for each run of equal keys."""
        pairs, (operation, *rest) = self._paired(arguments)
        return _traceable.fold(
            _core.fold_by_key, pairs, operation, rest[0] if rest else init, options=options, may_join=False
        )

    def group_by(self, /, *arguments: Any, init: Any = None, **options: Any) -> Any:
        """`([values,] operation[, init])`: (the distinct keys ascending, the fold of each one's values in order).

        `([values,] n, operation[, init])`: just a total for each integer key in `0:n`.
        """
        pairs, (first, *rest) = self._paired(arguments)
        if isinstance(first, str | tuple) or callable(first):
            return _traceable.fold(
                _core.fold_group_by_key, pairs, first, rest[0] if rest else init, options=options, may_join=False
            )
        operation, *rest = rest
        return pairs._fold(_core.fold_groups, (first, operation, rest[0] if rest else init), options)

    def scan_by_key(self, /, *arguments: Any, init: Any = None, **options: Any) -> Any:
        """`([values,] operation[, init])`: a scan that starts again with each run of equal keys."""
        pairs, (operation, *rest) = self._paired(arguments)
        return _traceable.fold(_core.fold_scan_by_key, pairs, operation, rest[0] if rest else init, options=options)

    sort, argsort, top_k = _order.sort, _order.argsort, _order.top_k
    searchsorted, merge = _order.searchsorted, _order.merge
    unique, unique_counts, unique_inverse = _order.unique, _order.unique_counts, _order.unique_inverse

    def histogram(self, /, bins: int, low: float | None = None, high: float | None = None, **options: Any) -> Any:
        """How often each integer in `0:bins` occurs; or counts in equal bins from `low` to `high`, both included."""
        return self._fold(_core.fold_histogram, (bins, low, high), options)

    def for_each(self, body: Traced, **options: Any) -> None:
        """Runs `body`, which may store to the arrays that it captures, for each element in no order."""
        self._fold(_core.fold_for_each, (body,), options)


def source(array: Any) -> Pipeline:
    """An array's elements in row-major order. A tuple of arrays is a source of tuples."""
    if isinstance(array, Pipeline):
        return array
    if isinstance(array, range):
        return iota(array.start, array.stop, array.step)
    if type(array) is tuple and len(array) > 1 and not isinstance(array[0], numbers.Number | _core.Value):
        return zip(*array)
    return Pipeline(("array", array))


def iota(start: Any, stop: Any = None, step: Any = 1) -> Pipeline:
    """Integers, as `range` gives them. In a traced function the bounds may be traced."""
    return Pipeline(("iota", 0, start, step) if stop is None else ("iota", start, stop, step))


def zip(*sources: Any) -> Pipeline:
    """Tuples of the elements at one position. The lengths must be equal."""
    return Pipeline(("zip", sources))


def cartesian_product(*sources: Any) -> Pipeline:
    """Every tuple of one element from each source; the last varies fastest."""
    return Pipeline(("cartesian_product", sources))


def indices(array: Any) -> Pipeline:
    """The subscripts of each element, origins included."""
    return Pipeline(("indices", array))


def slices(array: Any, axis: int = 0) -> Pipeline:
    """A `Subarray` for each index of one axis: by default, the rows."""
    return Pipeline(("slices", array, axis))


def tee(*reducers: Reducer) -> Reducer:
    """Several reducers in one pass. The result is a tuple, as is a start value."""
    return reducers


def fold_kernel(function: Traced, outputs: Sequence[str] = ("y0",)) -> _core.Kernel:
    """The Kernel that runs the folds which `function` calls on its parameters.

    There is an output for each result, and then one for each parameter that it stores to, under that parameter's name.
    """
    return _core.fold_kernel(function, list(inspect.signature(function).parameters), outputs)
