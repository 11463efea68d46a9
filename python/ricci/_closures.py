"""What a fold's functions capture.

NumPy and JAX cannot take a traced subscript, so a function is traced with a proxy in place of each array that it
captures. And a pipeline that is folded again is traced again only if something that they captured has changed.
"""

import dis
import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ricci import _core, _frameworks
from ricci._errors import error

_MOST_ITEMS = 256
"""A longer list or dict is not searched."""
_PURE_PACKAGES = {"ricci", "numpy", "math", "cmath", "operator", "_operator", "builtins", "functools", "itertools"}
"""Their functions give the same trace each time. Of NumPy's, those of `numpy.random` do not."""
_SOURCES = {"source", "zip", "slices", "cartesian_product"}
_CONSTANTS = (
    *(bool, int, float, complex, str, bytes, range, type(None)),
    *(_core.Value, _core.Subarray, _core.Function, _core.Philox),
)


class Origin:
    """Stands for the text in the recipe of a Kernel that is made of folds."""

    def __reduce__(self) -> Any:
        raise error("type", "a Kernel that is made of folds cannot be pickled; pickle its function instead")


class Recorded(NamedTuple):
    """A fold as a Kernel and its arguments."""

    kernel: _core.Kernel
    arguments: dict[str, Any]
    structure: Any
    """The position of the result among the outputs, or tuples of positions, or None if there is no result."""

    def run(self, options: Mapping[str, Any]) -> Any:
        outputs = self.kernel(self.arguments, **options)
        return _arranged(self.structure, outputs if isinstance(outputs, tuple) else (outputs,))


def _arranged(structure: Any, outputs: tuple[Any, ...]) -> Any:
    if isinstance(structure, tuple):
        return tuple(_arranged(part, outputs) for part in structure)
    return None if structure is None else outputs[structure]


class Watcher:
    """Follows the tracing of one fold, to decide whether and for how long its Kernel may be used again."""

    def __init__(self, sources: list[Any]) -> None:
        self.sources = sources
        self.guards: list[tuple[Any, Any, Any]] = []
        """See `_core.may_reuse`."""
        self.arrays: list[Any] = []
        self.is_sure = True
        """False once a function has met something whose changes no guard would show."""
        self.recorded: Recorded | None = None

    def offer(self, recorded: Recorded) -> None:
        # An array that is no argument was read as numbers, and an argument that nothing holds was made in the trace.
        arguments = {id(array) for array in recorded.arguments.values()}
        captured = {id(array) for array in self.arrays}
        if self.is_sure and captured <= arguments <= captured.union(map(id, self.sources)):
            self.recorded = recorded


class Captured:
    """An array that takes traced subscripts. Anything else is passed on to the array."""

    __array_priority__ = 1000

    def __init__(self, array: Any, in_body: bool, watcher: Watcher | None) -> None:
        self._array, self._in_body, self._watcher = array, in_body, watcher
        self._parts: dict[str, Any] = {}

    def _read(self) -> Any:
        if self._watcher:
            self._watcher.is_sure = False
        return self._array

    def _part(self, name: str, find: Callable[[Any], Any]) -> Any:
        """A function is run once for each of its paths, and must meet the same array each time."""
        if name not in self._parts:
            part = find(self._read())
            is_array = _is_foreign_array(part) and part.ndim > 0
            self._parts[name] = Captured(part, self._in_body, self._watcher) if is_array else part
        return self._parts[name]

    def _from_start(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, int) and part < 0 for part in parts) or len(parts) > self._array.ndim:
            return key
        pairs = zip(parts, self._array.shape, strict=False)
        return tuple(part + extent if isinstance(part, int) and part < 0 else part for part, extent in pairs)

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        names_element = len(parts) == self._array.ndim and all(isinstance(part, int) for part in parts)
        if any(isinstance(part, _core.Value) for part in parts) or (self._in_body and names_element):
            return _core.load(self._array, self._from_start(key))
        if all(isinstance(part, int | slice | str) for part in parts):
            return self._part(repr(key), operator.itemgetter(key))
        return self._read()[_unwrap_all(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        _core.store(self._array, self._from_start(key), value)

    def __len__(self) -> int:
        return len(self._array)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype", "size", "device"):
            return getattr(self._array, name)
        return self._part("." + name, operator.attrgetter(name))

    def __jax_array__(self) -> Any:
        return self._read()

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, positional: Any = (), named: Any = None) -> Any:
        return function(*_unwrap_all(positional), **{name: _unwrap_all(each) for name, each in (named or {}).items()})


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Captured, *others: Any) -> Any:
        own = getattr(self._read(), name, None)
        return NotImplemented if own is None else own(*_unwrap_all(others))

    return method


_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_OTHERS = (
    "lt",
    "le",
    "gt",
    "ge",
    "eq",
    "ne",
    "neg",
    "pos",
    "abs",
    "invert",
    "iter",
    "contains",
    "bool",
    "int",
    "float",
)
for _name in (*_ARITHMETIC, *("r" + name for name in _ARITHMETIC), *_OTHERS, "index", "complex", "repr"):
    setattr(Captured, f"__{_name}__", _forward(f"__{_name}__"))


def unwrap(value: Any) -> Any:
    return value._array if isinstance(value, Captured) else value


def _unwrap_all(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrap_all, value))
    return value._read() if isinstance(value, Captured) else value


@functools.lru_cache(maxsize=256)
def _kind_of(kind: type) -> str:
    return _frameworks.classify(kind).kind


def _is_foreign_array(value: Any) -> bool:
    kind: type = type(value)
    return _kind_of(kind) in ("numpy", "dlpack") and hasattr(value, "ndim")


class _Code(NamedTuple):
    """What is known of a code object and those inside it."""

    parameters: int
    """-1 if it takes any number."""
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    has_subscripts: bool
    binds_globals: bool


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


_codes: dict[int, tuple[types.CodeType, _Code]] = {}
"""By identity, since hashing a code object costs as much as a call."""


def _may_subscript(step: dis.Instruction) -> bool:
    name = step.argval if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL") else ""
    return step.opname.endswith("_SUBSCR") or step.argrepr == "[]" or name.startswith("atomic_") or name in _SOURCES


def _code_of(code: types.CodeType) -> _Code:
    if (known := _codes.get(id(code))) is None:
        if len(_codes) >= 1024:
            _codes.clear()
        steps = list(_instructions(code))
        facts = _Code(
            -1 if code.co_flags & 4 else code.co_argcount,
            tuple({step.argval for step in steps if step.opname == "LOAD_GLOBAL"}),
            tuple({step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}),
            any(map(_may_subscript, steps)),
            any(step.opname == "STORE_GLOBAL" for step in steps),
        )
        known = _codes[id(code)] = code, facts
    return known[1]


def _is_pure(value: Any) -> bool:
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    parts = str(module or type(value).__module__).split(".")
    return parts[0] in _PURE_PACKAGES and "random" not in parts


class _Walk:
    """Goes through all that a function can reach by name. What holds an array is copied, with a proxy for it."""

    def __init__(self, in_body: bool, watcher: Watcher | None) -> None:
        self.in_body, self.watcher = in_body, watcher
        self.seen: dict[int, Any] = {}

    def guard(self, holder: Any, key: Any, value: Any) -> None:
        if self.watcher:
            self.watcher.guards.append((holder, key, value))

    def doubt(self) -> None:
        if self.watcher:
            self.watcher.is_sure = False

    def visit(self, value: Any, code: _Code, wraps: bool) -> Any:
        if isinstance(value, _CONSTANTS):
            return value
        kind: type = type(value)
        if kind is types.ModuleType:
            if self.watcher and not _is_pure(value):
                self.doubt()
            elif self.watcher and "random" in code.attributes:
                self.doubt()
            return value
        if kind is types.FunctionType:
            return value if _is_pure(value) else self.function(value, wraps)
        if kind in (tuple, list, dict):
            return self.container(value, code, wraps)
        if kind is _core.Array or _is_foreign_array(value):
            return self.array(value, wraps)
        is_fixed = callable(value) or _kind_of(kind) == "scalar"
        if kind is not Captured and not (is_fixed and _is_pure(value) and kind is not functools.partial):
            self.doubt()
        return value

    def array(self, array: Any, wraps: bool) -> Any:
        if self.watcher:
            self.watcher.arrays.append(array)
        if isinstance(array, _core.Array) or (array.ndim == 0 and not self.in_body):
            return array
        if not wraps:
            self.doubt()
            return array
        return self.seen.setdefault(id(array), Captured(array, self.in_body, self.watcher))

    def container(self, whole: Any, code: _Code, wraps: bool) -> Any:
        if id(whole) in self.seen:
            return self.seen[id(whole)]
        self.seen[id(whole)] = whole
        if len(whole) > _MOST_ITEMS:
            self.doubt()
            return whole
        items = dict(whole if isinstance(whole, dict) else enumerate(whole))
        if not isinstance(whole, tuple):
            self.guard(whole, None, len(whole))
            for key, item in items.items():
                self.guard(whole, key, item) if key is not None else self.doubt()
        # A copy would not get what the function adds to the original.
        may_copy = wraps and not {"append", "extend", "update", "setdefault"}.intersection(code.attributes)
        visited = {key: self.visit(item, code, may_copy) for key, item in items.items()}
        if may_copy and any(visited[key] is not item for key, item in items.items()):
            self.seen[id(whole)] = visited if isinstance(whole, dict) else type(whole)(visited.values())
        return self.seen[id(whole)]

    def function(self, function: types.FunctionType, wraps: bool) -> Any:
        if id(function) in self.seen:
            return self.seen[id(function)]
        self.seen[id(function)] = function
        code, scope = _code_of(function.__code__), function.__globals__
        wraps = wraps or code.has_subscripts or self.reaches_subscripts(function, code)
        cells, new_globals, changed = list(function.__closure__ or ()), {}, False
        for k, cell in enumerate(cells):
            if (value := _contents(cell)) is not cell:
                self.guard(cell, None, value)
                if (visited := self.visit(value, code, wraps)) is not value:
                    cells[k], changed = types.CellType(visited), True
        for name in code.globals:
            if name in scope:
                self.guard(scope, name, value := scope[name])
                if (visited := self.visit(value, code, wraps and not code.binds_globals)) is not value:
                    new_globals[name] = visited
        defaults = function.__defaults__ and self.visit(function.__defaults__, code, wraps)
        named_defaults = function.__kwdefaults__ and self.visit(function.__kwdefaults__, code, wraps)
        if (
            changed
            or new_globals
            or defaults is not function.__defaults__
            or named_defaults is not function.__kwdefaults__
        ):
            copy = types.FunctionType(
                function.__code__,
                scope | new_globals if new_globals else scope,
                function.__name__,
                defaults,
                tuple(cells),
            )
            copy.__kwdefaults__ = named_defaults
            self.seen[id(function)] = copy
        return self.seen[id(function)]

    @staticmethod
    def reaches_subscripts(function: types.FunctionType, code: _Code) -> bool:
        """Whether it may hand an array to a function that subscripts it."""
        near = (*map(_contents, function.__closure__ or ()), *map(function.__globals__.get, code.globals))
        return any(
            type(each) is types.FunctionType and not _is_pure(each) and _code_of(each.__code__).has_subscripts
            for each in near
        )


def _contents(cell: types.CellType) -> Any:
    """The cell itself if it is empty."""
    try:
        return cell.cell_contents
    except ValueError:
        return cell


def _calls_functions(function: types.FunctionType, code: _Code) -> bool:
    scope = function.__globals__
    for name in code.globals:
        if type(scope.get(name)) is types.FunctionType:
            return True
    for cell in function.__closure__ or ():
        if type(_contents(cell)) is types.FunctionType:
            return True
    return False


def prepare(function: Any, in_body: bool, watcher: Watcher | None) -> tuple[Any, int]:
    """The function to trace in the place of this one, and how many parameters it requires, or -1 if that is unknown."""
    if type(function) is not types.FunctionType:
        if watcher and not isinstance(function, _core.Function):
            watcher.is_sure &= _is_pure(function) and not isinstance(function, functools.partial)
        return function, -1
    code, defaults = _code_of(function.__code__), function.__defaults__
    required = max(code.parameters - len(defaults), 1) if defaults and code.parameters > 0 else code.parameters
    if not (code.globals or function.__closure__ or defaults or function.__kwdefaults__):
        return function, required
    if not (watcher or code.has_subscripts or _calls_functions(function, code)) or _is_pure(function):
        return function, required
    return _Walk(in_body, watcher).function(function, False), required


def concrete(array: Any) -> Any:
    """An array's elements, from under whatever transform has wrapped it."""
    plain = array
    if _frameworks.classify(type(array)).autograd is not None and hasattr(array, "detach"):
        import torch

        plain = torch.func.debug_unwrap(array)
    elif hasattr(array, "to_concrete_value"):
        plain = array.to_concrete_value()
    if plain is None or plain.shape != array.shape:
        raise error(
            "shape",
            "the length of this fold depends on data, which jax.jit and vmap do not give; reduce the elements, or map "
            "those that a filter would drop to a neutral value",
        )
    return plain


def _subscript_tensor(_: Any, function: Any, kinds: Any, positional: Any = (), named: Any = None) -> Any:
    """PyTorch asks this when a tensor meets a traced value, so one that no proxy stands for takes subscripts too."""
    if function.__name__ == "__getitem__":
        return _core.load(*positional)
    if function.__name__ == "__setitem__":
        _core.store(*positional)
        return None
    return NotImplemented


_core.Value.__torch_function__ = classmethod(_subscript_tensor)  # type: ignore[attr-defined]
