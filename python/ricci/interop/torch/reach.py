"""What a function may read when it is traced, beyond the values that its token holds."""

import functools
import gc
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from ricci._steps import Steps

_LIBRARIES = {"numpy", "ricci", "torch", *sys.stdlib_module_names}
"""Their code is not searched."""
_HOLDERS = (
    *(tuple, list, dict, set, frozenset, Steps),
    *(types.CellType, types.MethodType, functools.partial, property, staticmethod, classmethod),
)


def _names_in(code: types.CodeType) -> Iterator[str]:
    """With its strings, any of which `getattr` may take."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):
            yield constant


def _is_from_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


class Reach:
    """It errs towards too much: any name in any of the code is taken for an attribute of every object."""

    def __init__(self, function: Any, callers: list[types.CodeType]) -> None:
        """It does not call its callers, such as the `forward` of a module that it holds."""
        self.callers = callers
        self.names = {"__call__", "__getattr__", "__getitem__", "forward"}
        self.objects = {id(function): function}
        size = 0
        while size != (size := len(self.names) + len(self.objects)):
            for value in list(self.objects.values()):
                self.objects.update({id(part): part for part in self._parts(value)})

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, types.FunctionType):
            if value.__code__ in self.callers:
                return []
            if _is_from_library(value.__globals__.get("__name__")):
                return [value.__closure__]
            self.names.update(names := set(_names_in(value.__code__)))
            return [value.__closure__, value.__defaults__, value.__kwdefaults__, *map(value.__globals__.get, names)]
        if isinstance(value, _HOLDERS):
            return gc.get_referents(value)
        if isinstance(value, types.ModuleType) and _is_from_library(value.__name__):
            return []
        children = value.children() if isinstance(value, torch.nn.Module) else ()
        return [*children, *(inspect.getattr_static(value, name, None) for name in self.names)]
