"""What torch.compile traces in place of a call: one operator, or else a graph break that says why.

A function marked `assume_constant_result` is run once, while tracing. All the rest must be simple enough to trace.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from ricci import _autograd, _core, _einsum, _names, _operators, _recipes
from ricci._errors import Error

_PLAIN_OPTIONS = ("threads", "deterministic", "checks")
_Break = Callable[..., Any]


def _graph_break(reason: str) -> _Break:
    def outside_graph(function: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
        return function(*positional, **keywords)

    return cast(_Break, torch.compiler.disable(outside_graph, reason=f"ricci: {reason}"))


_other_argument = _graph_break(
    "a graph takes only tensors, lists of tensors and Python numbers as arguments, and at least one tensor. Write a "
    "function in the notation, or make it known by name with ricci.register_function"
)
_other_option = _graph_break(f"a graph takes only the options {', '.join(_PLAIN_OPTIONS)}")
_other_update = _graph_break(
    "a graph takes an update only if no tensor requires grad and the program gives no new array; use := throughout"
)
_transformed = _graph_break("inside torch.func or forward-mode AD a call cannot join a graph; use Kernel.vjp_kernel")
_faulty = _graph_break("this call has an error; run it outside torch.compile to see which")


def _constant(function: Callable[..., Any]) -> Any:
    """It gives None where the call has an error, which is then left for the real call to raise."""

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Error, TypeError):
            return None

    return torch.compiler.assume_constant_result(guarded)


@_constant
def _is_transformed() -> bool:
    return _autograd.is_transformed()


@_constant
def _recipe_of(text: str) -> _recipes.Recipe:
    return _core.Kernel(text)._recipe


@_constant
def _einsum_recipe(subscripts: str, stretched: tuple[tuple[bool, ...], ...]) -> _recipes.Recipe:
    operands = [_core.stand_in("float32", [1 if one else 2 for one in axes]) for axes in stretched]
    return _core.Kernel(_core.einsum_notation(subscripts, operands))._recipe


@_constant
def _signature(recipe: _recipes.Recipe, count: int, keywords: _recipes.Names) -> Any:
    """The names of all the arguments as the program spells them, its outputs, and what it updates."""
    kernel = _operators.kernel_of(recipe)
    names = kernel.inputs[:count] + tuple(_names.spelling(name, kernel.text) for name in keywords)
    if len(set(names)) != count + len(keywords) or not set(kernel.updated) <= set(names):
        return None
    return names, kernel.outputs, kernel.updated


@_constant
def _describe(recipe: _recipes.Recipe, tensors: Any, boxed: Any, numbers: Any, flags: Any, options: Any) -> str:
    return _operators.Description(recipe, tensors, boxed, numbers, dict(flags), dict(options)).text()


def _is_list_of_tensors(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and len(value) > 0 and all(isinstance(item, Tensor) for item in value)


def _record(recipe: _recipes.Recipe | None, positional: Any, keywords: Any) -> tuple[_Break | None, Any]:
    """Why the graph must break, or else the results."""
    options = {}
    if len(positional) == 1 and isinstance(positional[0], Mapping):
        options = {name: value for name, value in keywords.items() if value is not None}
        positional, keywords = (), positional[0]
    signature = None if recipe is None else _signature(recipe, len(positional), tuple(keywords))
    if signature is None:
        return _faulty, None
    if _is_transformed():
        return _transformed, None
    if any(name not in _PLAIN_OPTIONS for name in options):
        return _other_option, None

    names, outputs, updated = signature
    targets: dict[str, Tensor] = {}
    tensors: dict[str, Tensor] = {}
    boxed, numbers, flags = [], {}, {}
    for name, value in zip(names, (*positional, *keywords.values()), strict=True):
        if isinstance(value, Tensor):
            (targets if name in updated else tensors)[name] = value
        elif _is_list_of_tensors(value):
            tensors[name] = torch.stack(list(value))
        elif isinstance(value, bool):
            flags[name] = value
        elif isinstance(value, float) and not has_static_value(value):
            # As a number, each new value would be compiled again.
            tensors[name] = torch.ones((), dtype=torch.float64, device="cpu") * value
            boxed.append(name)
        elif isinstance(value, (int, float, complex)):
            numbers[name] = value
        else:
            return _other_argument, None
    if len(targets) != len(updated) or len(targets) + len(tensors) == len(boxed):
        return _other_argument, None

    call = _describe(
        recipe, (*targets, *tensors), tuple(boxed), tuple(numbers), tuple(flags.items()), tuple(options.items())
    )
    if not updated:
        results = torch.ops.ricci.run(call, list(tensors.values()), list(numbers.values()))
    elif (
        any(name not in updated for name in outputs)
        or any(target.requires_grad for target in targets.values())
        or (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors.values()))
    ):
        return _other_update, None
    else:
        torch.ops.ricci.update(call, list(targets.values()), list(tensors.values()), list(numbers.values()))
        results = [targets[name] for name in outputs]
    return None, results[0] if len(outputs) == 1 else tuple(results)


def run(kernel: _core.Kernel, /, *positional: Any, **keywords: Any) -> Any:
    refusal, results = _record(kernel._recipe, positional, keywords)
    return results if refusal is None else refusal(_core.Kernel._run, kernel, *positional, **keywords)


def eval(text: str | _core.Kernel, /, *positional: Any, **keywords: Any) -> Any:
    refusal, results = _record(_recipe_of(text) if isinstance(text, str) else text._recipe, positional, keywords)
    return results if refusal is None else refusal(_core.eval, text, *positional, **keywords)


def einsum(subscripts: Any, *operands: Any, **keywords: Any) -> Any:
    if not isinstance(subscripts, str) or "out" in keywords or "dtype" in keywords:
        return _einsum.einsum(subscripts, *operands, **keywords)
    refusal: _Break | None = _other_argument
    if all(isinstance(operand, Tensor) for operand in operands):
        # Each test of a symbolic size must be a branch, to give a constant.
        stretched = tuple(tuple(True if size == 1 else False for size in operand.shape) for operand in operands)
        arguments = {f"x{k}": operand for k, operand in enumerate(operands)}
        options = {name: value for name, value in keywords.items() if name != "optimize"}
        refusal, results = _record(_einsum_recipe(subscripts, stretched), (arguments,), options)
    return results if refusal is None else refusal(_core.einsum, subscripts, *operands, **keywords)
