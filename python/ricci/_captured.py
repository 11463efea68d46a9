"""Arrays as a traced function sees them. NumPy and JAX cannot take a traced subscript, so a proxy stands for theirs."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ricci import _core, _frameworks
from ricci._errors import error
from ricci._pipeline import Pipeline, iota


def watch_elements(array: Any) -> Callable[[], bool]:
    """A test of whether the host has left an array as it is now."""
    if hasattr(array, "_version") and not array.is_inference():  # PyTorch counts a tensor's changes, Ricci's among them
        version = array._version
        return lambda: array._version == version or _core.is_stored_to(array)
    if framework_of(type(array)).stage or not hasattr(array, "tobytes"):
        return lambda: True
    contents = array.tobytes()
    return lambda: array.tobytes() == contents


class Captured:
    """An array that takes traced subscripts. Anything else is passed on to the array."""

    __array_priority__ = 1000

    def __init__(self, array: Any, in_body: bool, whole: "Captured | None" = None) -> None:
        self._array, self._in_body = array, in_body
        self._parts: dict[str, Any] = {}
        self._views: list[Any] = [] if whole is None else whole._views
        """The captured array, and the views that have been taken of it."""
        self._views.append(array)
        self._watches: list[Callable[[], bool]] = [] if whole is None else whole._watches
        """In a loop's body, a `watch_elements` for each of those that the host has been handed."""

    def _read(self) -> Any:
        _core.note_host_read(self._views)
        if self._in_body and "watched" not in self._parts:
            self._parts["watched"] = True
            self._watches.append(watch_elements(self._array))
        return self._array

    def _part(self, name: str, find: Callable[[Any], Any]) -> Any:
        """A function is run once for each of its paths, and must meet the same array each time."""
        if name not in self._parts:
            part = find(self._array)
            is_view = is_foreign_array(part) and part.ndim > 0
            _core.note_host_read([]) if is_view else self._read()
            self._parts[name] = Captured(part, self._in_body, self) if is_view else part
        return self._parts[name]

    def _from_start(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(part, int) and part < 0 for part in parts) or len(parts) > self._array.ndim:
            return key
        pairs = zip(parts, self._array.shape, strict=False)
        return tuple(part + extent if isinstance(part, int) and part < 0 else part for part, extent in pairs)

    def _bound(self, given: Any, default: int) -> Any:
        if given is None:
            return default
        if not isinstance(given, _core.Value):
            return given + len(self) if given < 0 else given
        wide = given.astype("int64") if str(given.dtype).startswith(("int", "uint")) else given
        return _core.where(wide < 0, wide + len(self), wide)

    def _range(self, key: slice) -> Pipeline:
        """The elements, or rows, between traced bounds."""
        if not isinstance(key.step, int | None) or (key.step is not None and key.step < 1):
            raise error("type", "a slice with a traced bound takes a step of 1 or more; fold ricci.iota for any other")
        subscripts = iota(self._bound(key.start, 0), self._bound(key.stop, len(self)), key.step or 1)
        return subscripts.map(lambda k: _core.load_element(self._array, k))

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if isinstance(key, slice) and any(isinstance(end, _core.Value) for end in (key.start, key.stop)):
            return self._range(key)
        names_element = len(parts) == self._array.ndim and all(isinstance(part, int) for part in parts)
        if any(isinstance(part, _core.Value) for part in parts) or (self._in_body and names_element):
            return _core.load_element(self._array, self._from_start(key))
        if all(isinstance(part, int | slice | str) for part in parts):
            return self._part(repr(key), operator.itemgetter(key))
        return self._read()[_unwrap_all(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        _core.store_element(self._array, self._from_start(key), value)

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


def _refuse_update(*_: Any) -> None:
    raise error(
        "trace",
        "a function updates a whole array that it has captured, but it is traced, and not run for each element. Store "
        "to one element, as in a[i] += v, or use ricci.atomic_add where iterations share it",
    )


def _on_element(name: str) -> Callable[..., Any]:
    """In a traced function a 0-d ricci.Array, such as a fold's result or a Kernel's parameter, acts as its element."""

    def method(self: _core.Array, *others: Any) -> Any:
        element = _core.as_traced(self)
        if element is None and not others:
            raise error("type", "a ricci.Array has no arithmetic outside a traced function; use ricci.map")
        return NotImplemented if element is None else getattr(element, name)(*others)

    return method


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift"
_OPERATORS = [*_BINARY.split(), *("r" + name for name in _BINARY.split()), "lt", "le", "gt", "ge", "eq", "ne"]
_OPERATORS += ["neg", "pos", "abs", "invert"]
for _name in _OPERATORS:
    setattr(_core.Array, f"__{_name}__", _on_element(f"__{_name}__"))
for _name in (*_OPERATORS, "matmul", "rmatmul", "iter", "contains", "bool", "int", "float", "index", "complex", "repr"):
    setattr(Captured, f"__{_name}__", _forward(f"__{_name}__"))
for _name in (*_BINARY.split(), "matmul"):
    setattr(Captured, f"__i{_name}__", _refuse_update)


def is_unchanged(proxy: Captured) -> bool:
    """Whether a loop's body has left the array alone, but for the stores that were traced."""
    return all(watch() for watch in proxy._watches)


def unwrap(value: Any) -> Any:
    return value._array if isinstance(value, Captured) else value


def _unwrap_all(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_unwrap_all, value))
    return value._read() if isinstance(value, Captured) else value


framework_of: Callable[[type], _frameworks.Framework] = functools.lru_cache(maxsize=256)(_frameworks.classify)


def kind_of(kind: type) -> str:
    return framework_of(kind).kind


def is_foreign_array(value: Any) -> bool:
    kind: type = type(value)
    return kind_of(kind) in ("numpy", "dlpack") and hasattr(value, "ndim")


def _subscript_tensor(_: Any, function: Any, kinds: Any, positional: Any = (), named: Any = None) -> Any:
    """PyTorch asks this when a tensor meets a traced value, so one that no proxy stands for takes subscripts too."""
    if function.__name__ == "__getitem__":
        return _core.load_element(*positional)
    if function.__name__ == "__setitem__":
        _core.store_element(*positional)
        return None
    return NotImplemented


_core.Value.__torch_function__ = classmethod(_subscript_tensor)  # type: ignore[attr-defined]
