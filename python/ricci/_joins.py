"""Joins a Python function's paths after each statement that branches, so that n independent `if`s take 2n runs.

`_statements` makes each such statement a function of its own. The tracer runs that once for each of its paths, and
every variable that they leave different becomes the choice among its versions. That is right only if the statement
changes nothing else, which is checked. After any exception the function is traced whole instead.
"""

import builtins
import functools
import numbers
import types
from collections.abc import Callable, Iterator
from typing import Any

from ricci import _closures, _core
from ricci._statements import NotJoinable, rewritten

_UNBOUND = object()


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) is tuple:
        for part in value:
            yield from _leaves(part)
    else:
        yield value


def _is_traced(value: Any) -> bool:
    return any(isinstance(leaf, _core.Value) for leaf in _leaves(value))


def _is_numeric(value: Any) -> bool:
    return all(isinstance(leaf, _core.Value | numbers.Number) for leaf in _leaves(value))


def _get(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


def _set(cells: list[types.CellType], values: list[Any]) -> None:
    for cell, value in zip(cells, values, strict=True):
        cell.cell_contents = value
        if value is _UNBOUND:
            del cell.cell_contents


def _join(statement: Callable[..., Any], arguments: tuple[Any, ...], cells: list[types.CellType]) -> Any:
    """Calls `statement`, whose paths may differ in its result and in the contents of `cells`."""
    is_unchanged = _closures.watch((statement, *arguments), cells)
    if is_unchanged is None:
        return statement(*arguments)
    before, paths, changes = [_get(cell) for cell in cells], [], []

    def run() -> tuple[Any, ...]:
        _set(cells, before)
        result = statement(*arguments)
        paths.append([*map(_get, cells), result])
        changes.append(not is_unchanged())
        if len(paths) > 1 and any(changes):
            raise NotJoinable
        return tuple(value if _is_numeric(value) else 0 for value in paths[-1])

    def chosen(choice: Any, old: Any, *versions: Any) -> Any:
        first = versions[0]
        if all(each is first for each in versions) and (first is old or not _is_traced(first)):
            return first
        return choice if all(map(_is_numeric, versions)) else _UNBOUND

    *after, result = map(chosen, _core.trace_statement(run), [*before, _UNBOUND], *paths)
    if result is _UNBOUND:
        raise NotJoinable
    _set(cells, after)
    return result


def _branch(arms: Any, condition: Any, assigned: tuple[str, ...] = ()) -> Any:
    """An `if`, as a statement or an expression."""
    if not isinstance(condition, _core.Value):
        return arms(condition)
    cells = dict(zip(arms.__code__.co_freevars, arms.__closure__ or (), strict=True))
    return _join(arms, (condition,), [cells[name] for name in assigned])


def _choose(function: Callable[..., Any], /, *arguments: Any) -> Any:
    return _join(function, arguments, [])


def _callee(function: Any) -> Any:
    """What to call in a function's place. The paths of one that has several `return`s join after the call."""
    if type(function) is not types.FunctionType or _closures.is_pure(function):
        return function
    copy = joined(function)
    if not rewritten(function.__code__, function.__code__.co_filename).returns_early:
        return copy
    return lambda *given, **named: copy(*given, **named) if named else _choose(copy, *given)


def _pairwise(extreme: Callable[..., Any]) -> Callable[..., Any]:
    def function(*given: Any, **named: Any) -> Any:
        if named or not given:
            return extreme(*given, **named)
        items = list(given[0] if len(given) == 1 else given)
        if not any(map(_is_traced, items)):
            return extreme(items)
        return functools.reduce(functools.partial(_choose, extreme), items)

    return function


_BUILTINS = vars(builtins) | {"max": _pairwise(max), "min": _pairwise(min)}
_BUILTINS |= {"__branch__": _branch, "__choose__": _choose, "__callee__": _callee}


def joined(function: Any) -> Any:
    """The function with its statements made separate. If it has no source, only `max` and `min` are."""
    if type(function) is not types.FunctionType or function.__globals__.get("__builtins__") is _BUILTINS:
        return function
    code = rewritten(function.__code__, function.__code__.co_filename).code
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    copy = types.FunctionType(
        code,
        function.__globals__ | {"__builtins__": _BUILTINS},
        function.__name__,
        function.__defaults__,
        tuple(cells[name] for name in code.co_freevars),
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
