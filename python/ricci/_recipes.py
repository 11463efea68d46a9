"""A Kernel as plain data, from which it can be made again: by pickle, or inside a compiled graph."""

import enum
import functools
import itertools
from typing import Any

from ricci import _core

Names = tuple[str, ...]
Recipe = tuple[Any, Names, Names, tuple[tuple[bool | str, Names], ...]]
"""The text, inputs and outputs; then each Step that has been taken from there, with the names that it applies to."""


class Step(enum.Enum):
    """The transforms of a Kernel. Pickles and exported graphs hold the values, and none is a number,
    which torch.compile might make symbolic."""

    JVP = False
    VJP = True
    VMAP = "vmap"
    OUTPUTS = "outputs"
    NO_UPDATES = "no updates"
    WEAK = "weak"
    NARROW = "narrow"


def as_tuple(results: Any) -> tuple[Any, ...]:
    """What a Kernel gives, however many outputs it has."""
    return results if isinstance(results, tuple) else (results,)


def as_result(results: Any) -> Any:
    """The inverse, for any sequence."""
    return results[0] if len(results) == 1 else tuple(results)


def build(recipe: Recipe) -> _core.Kernel:
    text, inputs, outputs, steps = recipe
    kernel = _core.Kernel(text, inputs, outputs)
    for step, names in steps:
        kernel = kernel._transformed(Step(step).name, names)
    return kernel


def extended(recipe: Recipe, step: str, names: Names) -> Recipe:
    text, inputs, outputs, steps = recipe
    return text, inputs, outputs, (*steps, (Step[step].value, names))


@functools.lru_cache(maxsize=512)
def transformed(kernel: _core.Kernel, step: Step, names: Names = ()) -> _core.Kernel:
    return kernel._transformed(step.name, names)


def only(kernel: _core.Kernel, wanted: tuple[bool, ...]) -> _core.Kernel:
    """With the same inputs, and some of the outputs."""
    if all(wanted):
        return kernel
    return transformed(kernel, Step.OUTPUTS, tuple(itertools.compress(kernel.outputs, wanted)))


@functools.lru_cache(maxsize=256)
def backward(kernel: _core.Kernel, wrt: Names, used: tuple[bool, ...] = ()) -> tuple[_core.Kernel, Names]:
    """The backward program of the outputs that are used, by default all, and the names of their cotangents.

    The others are left out, since a cotangent of 0 times an infinite slope would be NaN.
    """
    program = transformed(only(kernel, used), Step.VJP, wrt)
    return program, program.inputs[len(kernel.inputs) :]


def forward(kernel: _core.Kernel, wrt: Names) -> tuple[_core.Kernel, Names]:
    """The forward-mode program, and the names of its tangents."""
    program = transformed(kernel, Step.JVP, wrt)
    return program, program.inputs[len(kernel.inputs) :]
