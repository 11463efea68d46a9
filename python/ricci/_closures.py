"""Finds what a fold's functions capture: to put a proxy in place of each array, and to notice later changes."""

import dis
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ricci import _core
from ricci._captured import Captured, is_foreign_array, is_unchanged, kind_of, watch_elements
from ricci._errors import error
from ricci._recorded import Watcher

_MOST_ITEMS = 256
"""A longer list or dict is not searched."""
_PURE_PACKAGES = {"ricci", "numpy", "math", "cmath", "operator", "_operator", "builtins", "functools", "itertools"}
"""Their functions give the same trace each time. Of NumPy's, those of `numpy.random` do not."""
_SOURCES = {"source", "zip", "slices", "cartesian_product"}
_MOST_BYTES = 1 << 20
"""A larger array is not copied to notice a change."""
_CONSTANTS = (
    *(bool, int, float, complex, str, bytes, range, type(None)),
    *(_core.Value, _core.Subarray, _core.Function, _core.Philox, _core.Local),
)
_OPAQUE = types.FunctionType, types.ModuleType, _core.Kernel
"""Their attributes are taken for constants."""


class _Code(NamedTuple):
    """What is known of a code object and those inside it."""

    parameters: int
    """-1 if it takes any number."""
    globals: tuple[str, ...]
    attributes: tuple[str, ...]
    has_subscripts: bool
    binds_globals: bool
    evades_guards: bool
    """Whether it reads or changes something that it does not capture by name."""
    assigns_outside: bool
    """To a global, a captured variable or an attribute."""


_NO_CODE = _Code(0, (), (), False, False, False, False)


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


def _evades_guards(step: dis.Instruction) -> bool:
    if step.opname == "LOAD_GLOBAL":
        return step.argval in ("globals", "vars", "eval", "exec", "open", "input", "setattr", "__import__")
    return step.opname in ("IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR")


def _assigns_outside(step: dis.Instruction, code: types.CodeType) -> bool:
    is_captured = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
    return is_captured or step.opname in ("STORE_GLOBAL", "STORE_ATTR")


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
            any(map(_evades_guards, steps)),
            any(_assigns_outside(step, code) for step in steps),
        )
        known = _codes[id(code)] = code, facts
    return known[1]


def assigns_outside(function: Any) -> bool:
    plain = function.__func__ if type(function) is types.MethodType else function
    return type(plain) is types.FunctionType and _code_of(plain.__code__).assigns_outside


def is_pure(value: Any) -> bool:
    if not isinstance(getattr(value, "__self__", None), types.ModuleType | None):
        return False  # a method, whose object may change
    module = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    if type(value) is types.FunctionType:  # its `__module__` may be missing, or copied from a function that it wraps
        module = value.__globals__.get("__name__", "__main__")
    parts = str(module or type(value).__module__).split(".")
    holds_state = getattr(value, "__closure__", None) or type(type(value).__call__) is types.FunctionType
    return parts[0] == "ricci" or (parts[0] in _PURE_PACKAGES and "random" not in parts and not holds_state)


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
            if self.watcher and not is_pure(value):
                self.doubt()
            elif self.watcher and "random" in code.attributes:
                self.doubt()
            return value
        if kind is types.FunctionType:
            return value if is_pure(value) else self.function(value, wraps)
        if kind in (tuple, list, dict):
            return self.container(value, code, wraps)
        if kind is _core.Array or is_foreign_array(value):
            return self.array(value, wraps)
        is_fixed = callable(value) or kind_of(kind) == "scalar"
        if kind is not Captured and not (is_fixed and is_pure(value) and kind is not functools.partial):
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
        return self.seen.setdefault(id(array), Captured(array, self.in_body))

    def container(self, whole: Any, code: _Code, wraps: bool) -> Any:
        if id(whole) in self.seen:
            return self.seen[id(whole)]
        self.seen[id(whole)] = whole
        if len(whole) > _MOST_ITEMS:
            self.doubt()
            return whole
        items = dict(whole if isinstance(whole, dict) else enumerate(whole))
        if not isinstance(whole, tuple):
            self.guard(whole, None, tuple(whole) if isinstance(whole, dict) else len(whole))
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
        self.guard(function, function.__defaults__, function.__code__)
        if code.evades_guards or function.__dict__:
            self.doubt()
        cells, new_globals, changed = list(function.__closure__ or ()), {}, False
        for k, cell in enumerate(cells):
            if (value := _contents(cell)) is cell:
                self.doubt()
            else:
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
            type(each) is types.FunctionType and not is_pure(each) and _code_of(each.__code__).has_subscripts
            for each in near
        )


class _StateWalk(_Walk):
    """Also goes into methods and into the attributes that their code names, and lists the proxies that it meets."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(False, watcher)
        self.proxies: list[Captured] = []

    def visit(self, value: Any, code: _Code, wraps: bool) -> Any:
        if type(value) is Captured:
            self.proxies.append(value)
        elif type(value) is types.MethodType and type(value.__func__) is types.FunctionType:
            self.visit(value.__func__, code, wraps)
            self.visit(value.__self__, _code_of(value.__func__.__code__), wraps)
        elif type(value) is functools.partial:
            self.visit((value.func, value.args, value.keywords), code, wraps)
        elif code.attributes or callable(value):
            self.attributes(value, code)
        return super().visit(value, code, wraps)

    def attributes(self, owner: Any, code: _Code) -> None:
        members = getattr(owner, "__dict__", None) if not isinstance(owner, _CONSTANTS) else None
        if type(members) is not dict or isinstance(owner, _OPAQUE) or is_foreign_array(owner):
            return
        if id(owner) in self.seen.setdefault(id(code), {}):
            return
        self.seen[id(code)][id(owner)] = owner
        for name in (*code.attributes, "__call__"):
            if name in members:
                self.guard(members, name, members[name])
                self.visit(members[name], code, False)
            elif type(method := inspect.getattr_static(owner, name, None)) is types.FunctionType:
                if not is_pure(method):
                    self.visit(types.MethodType(method, owner), code, False)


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
            watcher.is_sure &= is_pure(function) and not isinstance(function, functools.partial)
        return as_loop_body(function) if in_body else function, -1
    code, defaults = _code_of(function.__code__), function.__defaults__
    required = max(code.parameters - len(defaults), 1) if defaults and code.parameters > 0 else code.parameters
    if not (watcher or code.globals or function.__closure__ or defaults or function.__kwdefaults__):
        return function, required
    if (watcher or code.has_subscripts or _calls_functions(function, code)) and not is_pure(function):
        function = _Walk(in_body, watcher).function(function, False)
    return as_loop_body(function) if in_body else function, required


def as_loop_body(function: Any) -> Any:
    """The same function, which fails if it changes a Python variable, item, attribute or array that lies outside it."""
    watcher = Watcher([])
    walk = _StateWalk(watcher)
    walk.visit(function, _NO_CODE, False)
    watches = [watch_elements(array) for array in watcher.arrays if not isinstance(array, _core.Array)]
    # A list may grow, as a log does.
    guards = tuple(guard for guard in watcher.guards if guard[1] is not None or not isinstance(guard[0], list | dict))

    def body(*arguments: Any) -> Any:
        result = function(*arguments)
        are_same = all(watch() for watch in watches) and all(map(is_unchanged, walk.proxies))
        if not (are_same and _core.are_unchanged(guards)):
            raise error(
                "trace",
                "the body of a loop changes a Python variable, list, dict, object or whole array from outside it, but "
                "it is traced, and not run for each element. Use the loop's state or a fold, or store to an element of "
                "an array that it captures by name, or of a ricci.local",
            )
        return result

    return body


def _is_small_numpy_array(array: Any) -> bool:
    kind: type = type(array)
    return kind_of(kind) == "numpy" and array.nbytes <= _MOST_BYTES


def watch(roots: tuple[Any, ...], cells: list[types.CellType]) -> Callable[[], bool] | None:
    """A test of whether all that the roots can reach, but for `cells`, is as it is now. None if there can be none."""
    watcher = Watcher([])
    unbound = [cell for cell in cells if _contents(cell) is cell]
    for cell in unbound:
        cell.cell_contents = None
    _Walk(False, watcher).visit(roots, _NO_CODE, True)
    for cell in unbound:
        del cell.cell_contents
    # The tracer follows stores to a ricci.Array, as to a proxy.
    arrays = [array for array in watcher.arrays if not isinstance(array, _core.Array)]
    if not watcher.is_sure or not all(map(_is_small_numpy_array, arrays)):
        return None
    guards = tuple(guard for guard in watcher.guards if not any(guard[0] is cell for cell in cells))
    contents = [array.tobytes() for array in arrays]
    return lambda: _core.are_unchanged(guards) and contents == [array.tobytes() for array in arrays]
