"""Functions as arguments of a call in a graph, which holds a token for each.

torch.compile reuses a graph for any function with the same code. So `token_for` reads, in code that it traces, all
that a closure holds, and each value becomes a guard. Globals and attributes are read when the graph runs, as they are
by a plain call, provided that the traced code has not changed them.
"""

import functools
import gc
import itertools
import sys
import types
import uuid
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from ricci import _core
from ricci._errors import error
from ricci._steps import Steps
from ricci.interop.torch import private
from ricci.interop.torch.reach import Reach

_Function = TypeVar("_Function", bound=Callable[..., Any])
Maker = Callable[[Sequence[Any]], Any]
"""It takes the tensors that a fold's token leaves out."""
_makers: dict[str, Maker] = {}
_CONSTANTS = (str, complex, type, types.ModuleType, types.BuiltinFunctionType, np.ufunc)
_DEEPEST = 14  # which also ends a function that captures itself


def _while_tracing(function: _Function) -> _Function:
    """torch.compile runs it once, and keeps its result as a constant."""
    return cast(_Function, torch.compiler.assume_constant_result(function))


def value_of(token: str, tensors: Sequence[Any] = ()) -> Any:
    if token not in _makers:
        raise error(
            "name",
            "this graph was made in another process, with a Python function as an argument; write the function in the "
            "notation, or make it known in both with ricci.register_function",
        )
    return _makers[token](tensors)


def _issue(maker: Maker) -> str:
    token = uuid.uuid4().hex
    _makers[token] = maker
    return token


@_while_tracing
def _constant_token(value: Any) -> str:
    return _issue(lambda _: value)


@_while_tracing
def _tensor_token(position: int) -> str:
    return _issue(lambda tensors: tensors[position] if tensors else None)


@_while_tracing
def _pipeline_token(kind: type[Steps], steps: str) -> str:
    return _issue(lambda tensors: kind(*value_of(steps, tensors)))


@_while_tracing
def _object_token(identity: int, kind: type) -> str | None:
    """In PyTorch 2.11, traced code can hand over an object's identity, which it guards, but not the object."""
    tracked = gc.get_objects()
    known = itertools.chain(tracked, itertools.chain.from_iterable(map(gc.get_referents, tracked)))
    value = next((each for each in known if id(each) == identity), None)
    if type(value) is not kind:  # it is made in the traced code, and does not exist yet
        return None
    # The token must not keep a model alive. A graph that is guarded on one never outlives it.
    find: Callable[[], Any] = weakref.ref(value) if isinstance(value, torch.nn.Module) else lambda: value
    return _issue(lambda _: find())


@_while_tracing
def _tuple_token(items: tuple[str, ...]) -> str:
    return _issue(lambda tensors: tuple(value_of(item, tensors) for item in items))


@_while_tracing
def _partial_token(function: str, positional: str, names: tuple[str, ...], values: str) -> str:
    def make(tensors: Sequence[Any]) -> Any:
        keywords = dict(zip(names, value_of(values, tensors), strict=True))
        return functools.partial(value_of(function, tensors), *value_of(positional, tensors), **keywords)

    return _issue(make)


@_while_tracing
def _function_token(code: types.CodeType, home: Any, defaults: str, cells: str) -> str | None:
    """`home` is a function with the same globals, or the name of their module."""
    if isinstance(home, types.FunctionType):
        names = home.__globals__
    elif home in sys.modules:
        names = vars(sys.modules[home])
    else:
        return None

    def make(tensors: Sequence[Any]) -> Any:
        closure = tuple(map(types.CellType, value_of(cells, tensors)))
        return types.FunctionType(code, names, None, value_of(defaults, tensors), closure)

    return _issue(make)


@_while_tracing
def misses_change(token: str) -> bool:
    """torch.compile makes the traced code's changes to Python's objects only after the graph has run."""
    names, identities = private.deferred_changes()
    reach = Reach(value_of(token), callers=private.compiled_stack())
    return not (names.isdisjoint(reach.names) and identities.isdisjoint(reach.objects))


def fixed(token: str) -> str:
    """For a tracer that runs Python as usual, whose graph holds the function as it is now."""
    value = value_of(token)
    return _constant_token(value if isinstance(value, _core.Function) else _core.Function(value))


def _position_among(tensors: list[torch.Tensor], tensor: torch.Tensor) -> int:
    for position, known in enumerate(tensors):
        if known is tensor:
            return position
    tensors.append(tensor)
    return len(tensors) - 1


def token_for(value: Any, tensors: list[torch.Tensor] | None = None, depth: int = 0) -> Any:
    """None if a graph cannot hold the value. It holds tensors only if they can be added to `tensors`."""
    if tensors is not None and isinstance(value, torch.Tensor):
        return _tensor_token(_position_among(tensors, value))
    if isinstance(value, Steps):
        steps = token_for(value._steps, tensors, depth)
        return steps and _pipeline_token(type(value), steps)
    if depth > _DEEPEST or isinstance(value, (torch.Tensor, list, dict, set)):
        return None
    if isinstance(value, (bool, int, float, torch.SymInt, torch.SymFloat)):
        return _constant_token(guard_scalar(value))
    if value is None or isinstance(value, _CONSTANTS):
        return _constant_token(value)
    if isinstance(value, tuple):
        items = tuple([token_for(item, tensors, depth + 1) for item in value])
        return None if None in items or hasattr(value, "_fields") else _tuple_token(items)
    if isinstance(value, types.MethodType):
        parts = token_for(value.__func__, tensors, depth + 1), token_for((value.__self__,), tensors, depth + 1)
        return None if None in parts else _partial_token(*parts, (), _tuple_token(()))
    if isinstance(value, functools.partial):
        function, positional = token_for(value.func, tensors, depth + 1), token_for(value.args, tensors, depth + 1)
        values = token_for(tuple(value.keywords.values()), tensors, depth + 1)
        if None in (function, positional, values):
            return None
        return _partial_token(function, positional, tuple(value.keywords), values)
    if not isinstance(value, types.FunctionType):
        return _object_token(id(value), type(value))
    return _plain_function_token(value, tensors, depth)


def _plain_function_token(function: Any, tensors: list[torch.Tensor] | None, depth: int) -> Any:
    code = function.__code__
    keywords = (function.__kwdefaults__ if code.co_kwonlyargcount else None) or {}
    # A function that is made in traced code can itself be a constant only if all that it holds is.
    numbers = [each for each in (*(function.__defaults__ or ()), *keywords.values()) if isinstance(each, (int, float))]
    has_tensor = any([isinstance(each, torch.Tensor) for each in function.__defaults__ or ()])
    may_vary = len(code.co_freevars) > 0 or has_tensor or not all([has_static_value(number) for number in numbers])
    defaults = token_for(function.__defaults__, tensors, depth + 1)
    cells = token_for(
        tuple([cell.cell_contents for cell in function.__closure__]) if code.co_freevars else (), tensors, depth + 1
    )
    values = token_for(tuple(keywords.values()), tensors, depth + 1)
    if None in (defaults, cells, values):
        return None
    token = _function_token(code, function.__module__ if may_vary else function, defaults, cells)
    return _partial_token(token, _tuple_token(()), tuple(keywords), values) if token and keywords else token
