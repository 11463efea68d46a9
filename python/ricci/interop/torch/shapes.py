"""The types and symbolic shapes of a call's results, from the formulas of Ricci's range inference."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ricci import _core
from ricci._recipes import Step, as_tuple
from ricci.interop.torch import private


def _min(a: Any, b: Any) -> Any:
    return a if statically_known_true(a <= b) else b if statically_known_true(b <= a) else torch.sym_min(a, b)


def _max(a: Any, b: Any) -> Any:
    return b if statically_known_true(a <= b) else a if statically_known_true(b <= a) else torch.sym_max(a, b)


_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "min": _min,
    "max": _max,
}


class _Formulas:
    """Each step's value in terms of the arguments' symbolic sizes, or None if it depends on data."""

    def __init__(self, steps: list[tuple[str, int, int, str]], arguments: dict[str, Any]) -> None:
        self.steps, self.arguments = steps, arguments
        self.values: list[Any] = []

    def __getitem__(self, position: int) -> Any:
        while len(self.values) <= position:
            self.values.append(self._evaluate(*self.steps[len(self.values)]))
        return self.values[position]

    def _evaluate(self, op: str, a: int, b: int, name: str) -> Any:
        if op in _OPERATIONS:
            left, right = self.values[a], self.values[b]
            return None if left is None or right is None else _OPERATIONS[op](left, right)
        if op == "extent":
            return self.arguments[name].shape[a]
        if op == "argument":
            return self.arguments[name]
        if op == "frozen":
            freeze(self.arguments.values())
        return None if op == "unknown" else a


def outline(argument: tuple[str, Any]) -> tuple[Any, ...]:
    """An argument's name, and all that a program depends on, with the sizes of the call that is being traced."""
    name, value = argument
    if not isinstance(value, Tensor):
        return name, type(value), 1.0 if isinstance(value, float | torch.SymFloat) else private.example(value)
    return name, value.dtype, tuple(map(private.example, value.shape)), tuple(map(private.example, value.stride()))


def from_outlines(outlines: Iterable[tuple[Any, ...]]) -> dict[str, Any]:
    return {
        name: _core.stand_in(kind, *rest) if isinstance(kind, torch.dtype) else rest[0]
        for name, kind, *rest in outlines
    }


def stand_ins(arguments: dict[str, Any]) -> dict[str, Any]:
    return from_outlines(map(outline, arguments.items()))


def device_of(tensors: Sequence[Tensor]) -> torch.device:
    """A 0-d tensor on the host may join work on a GPU."""
    return next((tensor.device for tensor in tensors if tensor.device.type != "cpu"), tensors[0].device)


def freeze(values: Iterable[Any]) -> None:
    """Ties the graph to the sizes of this call."""
    for value in values:
        for size in value.shape if isinstance(value, Tensor) else [value]:
            if isinstance(size, SymInt):
                private.require(size == private.example(size))


def result_layouts(kernel: _core.Kernel, arguments: dict[str, Any]) -> list[tuple[torch.dtype, list[Any]]]:
    """The formulas' conditions become guards of the graph."""
    steps = [Step(step) for step, _ in kernel._recipe[3]]
    # A gradient, and any tangent of it, is like the argument that it is named after.
    is_gradient = Step.VJP in steps and Step.VMAP not in steps[steps.index(Step.VJP) :]
    likes = [arguments[name] for name in kernel.outputs] if is_gradient else []
    if likes and all(isinstance(like, Tensor) for like in likes) and steps[-1] == Step.VJP:
        return [(like.dtype, list(like.shape)) for like in likes]

    forecast = _core.forecast(kernel, stand_ins(arguments))
    types = [getattr(torch, str(result.dtype)) for result in forecast.results]
    if Step.VMAP in steps:  # which has no formulas
        freeze(arguments.values())
        specs = as_tuple(kernel.eval_shape(stand_ins(arguments)))
        return [(dtype, list(spec.shape)) for dtype, spec in zip(types, specs, strict=True)]
    formulas = _Formulas(forecast.steps, arguments)
    for zero in forecast.zeros:
        if formulas[zero] is not None:
            private.require(formulas[zero] == 0)

    def size(step: int) -> Any:
        return torch.library.get_ctx().new_dynamic_size() if formulas[step] is None else formulas[step]

    shapes = [list(getattr(like, "shape", ())) for like in likes] or [
        list(map(size, each)) for each in forecast.extents
    ]
    return list(zip(types, shapes, strict=True))
