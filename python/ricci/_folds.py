"""The folds as functions of an array, a tuple of arrays or a pipeline."""

import builtins
import numbers
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from ricci import _captured, _closures, _core, _traceable
from ricci._errors import error
from ricci._pipeline import Axes, Pipeline, Reducer, Traced
from ricci._pipeline import source as _source

_Rest = ParamSpec("_Rest")
_Result = TypeVar("_Result")


def _of_any_source(
    method: Callable[Concatenate[Pipeline, _Rest], _Result],
) -> Callable[Concatenate[Any, _Rest], _Result]:
    def function(source: Any, /, *positional: _Rest.args, **named: _Rest.kwargs) -> _Result:
        return method(_source(source), *positional, **named)

    function.__name__ = function.__qualname__ = method.__name__
    function.__doc__ = method.__doc__
    return function


def _is_number(value: Any) -> bool:
    """Or a framework's array that stands for one."""
    is_weak = _captured.framework_of(type(value)).is_weak
    return isinstance(value, numbers.Number) or (is_weak is not None and is_weak(value))


def _with_numbers(function: Traced, arguments: tuple[Any, ...]) -> tuple[Traced, tuple[Any, ...]]:
    """Numbers are passed on as they are, so that they take the precision of what they meet."""
    fixed = {k: each for k, each in builtins.enumerate(arguments) if _is_number(each)}
    if len(fixed) in (0, len(arguments)):
        return function, arguments
    count, prepared = len(arguments), _closures.prepare(function, False, None)[0]

    def of_arrays(*elements: Any) -> Any:
        rest = iter(elements)
        return prepared(*(fixed[k] if k in fixed else next(rest) for k in range(count)))

    return of_arrays, tuple(each for k, each in builtins.enumerate(arguments) if k not in fixed)


def _elementwise(kind: str, joining: str, function: Traced, arrays: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if not arrays:
        raise error("type", "a fold needs at least one array")
    if len(arrays) > 1:
        function, arrays = _with_numbers(function, arrays)
    if len(arrays) == 1:
        return _core.fold_collect(Pipeline(("array", arrays[0]), (kind, function)), options)
    if builtins.any(isinstance(array, Pipeline) for array in arrays):
        joining = "zip"
    return _core.fold_collect(Pipeline((joining, arrays), (kind + "_parts", function)), options)


def map(function: Traced, /, *arrays: Any, **options: Any) -> Any:
    """function(*elements) at each position of the arrays, which are broadcast. A tuple gives a tuple of arrays."""
    return _traceable.fold(_elementwise, "map", "broadcast", function, arrays, options=options)


def filter(predicate: Traced, /, *arrays: Any, **options: Any) -> Any:
    """The elements of each array where predicate(*elements) holds, in row-major order."""
    return _traceable.fold(_elementwise, "filter", "zip", predicate, arrays, options=options, may_join=False)


def _is_reducer(value: Any) -> bool:
    return _is_reducer(value[0]) if isinstance(value, tuple) and value else isinstance(value, str) or callable(value)


def reduce(operation: Any, source: Any, init: Any = None, axis: Axes = None, **options: Any) -> Any:
    """The fold of `init` and the elements, in order, by a reducer's name or any associative function."""
    if _is_reducer(source):
        operation, source = source, operation
    return _traceable.fold(_core.fold_reduce, source, operation, init, axis, options=options)


def scan(
    operation: Any, source: Any, init: Any = None, axis: int | None = None, exclusive: bool = False, **options: Any
) -> Any:
    """The running results of `reduce`: in row-major order, or along one axis."""
    if _is_reducer(source):
        operation, source = source, operation
    return _traceable.fold(_core.fold_scan, source, operation, init, axis, bool(exclusive), options=options)


def exclusive_scan(operation: Reducer, source: Any, init: Any, axis: int | None = None, **options: Any) -> Any:
    """For each element, the fold of `init` and those before it."""
    return scan(operation, source, init, axis, True, **options)


def for_each(source: Any, body: Any, /, *others: Any, **options: Any) -> None:
    """Runs `body`, which may store to the arrays that it captures, for each element in no order."""
    if callable(source):
        source, body = (body, *others) if others else body, source
    elif others:
        raise error("type", "for_each takes one source and then a body; join several with ricci.zip")
    if isinstance(source, int | _core.Value):
        source = Pipeline(("iota", 0, source, 1))
    _source(source).for_each(body, **options)


all = _of_any_source(Pipeline.all)
any = _of_any_source(Pipeline.any)
argmax = _of_any_source(Pipeline.argmax)
argmin = _of_any_source(Pipeline.argmin)
collect = _of_any_source(Pipeline.collect)
count = _of_any_source(Pipeline.count)
enumerate = _of_any_source(Pipeline.enumerate)
extrema = _of_any_source(Pipeline.extrema)
find_all = _of_any_source(Pipeline.find_all)
find_first = _of_any_source(Pipeline.find_first)
find_last = _of_any_source(Pipeline.find_last)
findmax = _of_any_source(Pipeline.findmax)
findmin = _of_any_source(Pipeline.findmin)
group_by = _of_any_source(Pipeline.group_by)
histogram = _of_any_source(Pipeline.histogram)
is_sorted = _of_any_source(Pipeline.is_sorted)
logsumexp = _of_any_source(Pipeline.logsumexp)
max = _of_any_source(Pipeline.max)
mean = _of_any_source(Pipeline.mean)
min = _of_any_source(Pipeline.min)
prod = _of_any_source(Pipeline.prod)
reduce_by_key = _of_any_source(Pipeline.reduce_by_key)
scan_by_key = _of_any_source(Pipeline.scan_by_key)
sum = _of_any_source(Pipeline.sum)
