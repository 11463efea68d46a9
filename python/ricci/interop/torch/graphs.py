"""What torch.compile and make_fx trace in place of a call: one operator, or else a graph break that says why.

A function marked `assume_constant_result` is run once, while tracing. All the rest must be simple enough to trace.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar, has_static_value

from ricci import _core, _einsum, _names, _recipes, _recorded
from ricci._errors import Error, error
from ricci.interop.torch import autocast, folds, functions, operators, private

_PLAIN_OPTIONS = ("threads", "deterministic", "checks", "precision", "trap")

_OTHER_ARGUMENT = (
    "a graph takes only tensors, lists of tensors, Python numbers and functions as arguments, and at least one tensor"
)
_OTHER_CAPTURE = "a function in a graph may not capture a tensor or a container; pass it as an argument"
_CHANGED_CAPTURE = "the compiled code has changed something that a function reads; pass that as an argument"
_OTHER_OPTION = f"a graph takes only the options out, {', '.join(_PLAIN_OPTIONS)}"
_OTHER_UPDATE = (
    "a graph takes an update only if no tensor requires grad and the program gives no new array; use := throughout"
)
_TRANSFORMED = "inside torch.func or forward-mode AD a call cannot join a graph; use Kernel.vjp_kernel"
_FOLD = "a fold can join only the graphs of torch.compile; write it in the notation"
_OTHER_FOLD = (
    "a fold joins a graph only if it stores nothing, has a length that does not depend on data, and takes tensors, "
    "numbers and functions whose closures hold no list, dict or set"
)
_FAULTY = "this call has an error; run it outside torch.compile or the tracer to see which"


def _graph_break(reason: str) -> Callable[..., Any]:
    def outside_graph(function: Callable[..., Any], /, *positional: Any, **keywords: Any) -> Any:
        return function(*positional, **keywords)

    return cast(Callable[..., Any], torch.compiler.disable(outside_graph, reason=f"ricci: {reason}"))


_BREAKS = {
    reason: _graph_break(reason)
    for reason in (
        *(_OTHER_ARGUMENT, _OTHER_CAPTURE, _CHANGED_CAPTURE, _OTHER_OPTION, _OTHER_UPDATE),
        *(_TRANSFORMED, _OTHER_FOLD, _FAULTY),
    )
}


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
    return private.is_transformed()


@_constant
def _recipe_of(text: str) -> _recipes.Recipe:
    return _core.Kernel(text)._recipe


@_constant
def _einsum_recipe(subscripts: str, stretched: tuple[tuple[bool, ...], ...]) -> _recipes.Recipe:
    operands = [_core.stand_in("float32", [1 if one else 2 for one in axes]) for axes in stretched]
    return _core.Kernel(_core.einsum_notation(subscripts, operands))._recipe


@_constant
def _has_input(recipe: _recipes.Recipe, name: str) -> bool:
    return name in operators.kernel_of(recipe).inputs


@_constant
def _signature(recipe: _recipes.Recipe, count: int, keywords: _recipes.Names) -> Any:
    """The names of all the arguments as the program spells them, its outputs, and what it updates."""
    kernel = operators.kernel_of(recipe)
    names = kernel.inputs[:count] + tuple(_names.spelling(name, kernel.text) for name in keywords)
    if len(set(names)) != count + len(keywords) or not set(kernel.updated) <= set(names):
        return None
    return names, kernel.outputs, kernel.updated


@_constant
def _describe(recipe: _recipes.Recipe, tensors: Any, boxed: Any, numbers: Any, constants: Any, options: Any) -> str:
    spelt = {name: operators.spelt(value) for name, value in constants}
    return operators.Description(recipe, tensors, boxed, numbers, spelt, dict(options)).text()


def _is_list_of_tensors(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and len(value) > 0 and all(isinstance(item, Tensor) for item in value)


def _can_take(target: Any, result: Tensor) -> bool:
    if not isinstance(target, Tensor):
        return False
    return target.dtype == result.dtype and target.device == result.device and target.shape == result.shape


def _record(recipe: _recipes.Recipe | None, positional: Any, keywords: Any) -> tuple[str | None, Any]:
    """Why the graph must break, or else the results."""
    options = {}
    if len(positional) == 1 and isinstance(positional[0], Mapping):
        options = {name: value for name, value in keywords.items() if value is not None}
        positional, keywords = (), positional[0]
    elif recipe is not None and "out" in keywords and not _has_input(recipe, "out"):
        options = {"out": keywords["out"]}
        keywords = {name: value for name, value in keywords.items() if name != "out"}
    if recipe is not None and not isinstance(recipe[0], str):
        return _FOLD, None
    out = options.pop("out", None)
    signature = None if recipe is None else _signature(recipe, len(positional), tuple(keywords))
    if signature is None:
        return _FAULTY, None
    if any(name not in _PLAIN_OPTIONS for name in options):
        return _OTHER_OPTION, None

    names, outputs, updated = signature
    targets: dict[str, Tensor] = {}
    tensors: dict[str, Tensor] = {}
    constants: dict[str, Any] = {}
    boxed, numbers = [], {}
    for name, value in zip(names, (*positional, *keywords.values()), strict=True):
        if isinstance(value, Tensor):
            (targets if name in updated else tensors)[name] = value
        elif _is_list_of_tensors(value):
            tensors[name] = torch.stack(list(value))
        elif isinstance(value, (bool, complex)):
            constants[name] = value
        elif isinstance(value, (int, float, torch.SymInt, torch.SymFloat)) and has_static_value(value):
            constants[name] = guard_scalar(value)
        elif isinstance(value, (float, torch.SymFloat)):
            # As a number, each new value would be compiled again.
            tensors[name] = torch.ones((), dtype=torch.float64, device="cpu") * cast(float, value)
            boxed.append(name)
        elif isinstance(value, (int, torch.SymInt)):
            numbers[name] = value
        elif callable(value):
            token = functions.token_for(value)
            if token is None:
                return _OTHER_CAPTURE, None
            if not torch.compiler.is_dynamo_compiling():
                token = functions.fixed(token)
            elif functions.misses_change(token):
                return _CHANGED_CAPTURE, None
            constants[name] = token
        else:
            return _OTHER_ARGUMENT, None
    if len(targets) != len(updated) or len(targets) + len(tensors) == len(boxed):
        return _OTHER_ARGUMENT, None

    call = _describe(
        recipe, (*targets, *tensors), tuple(boxed), tuple(numbers), tuple(constants.items()), tuple(options.items())
    )
    if out is not None and (updated or (torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values()))):
        return _OTHER_UPDATE, None
    if out is not None:
        results = autocast.switched_off(torch.ops.ricci.run, call, list(tensors.values()), list(numbers.values()))
    elif not updated:
        results = torch.ops.ricci.run(call, list(tensors.values()), list(numbers.values()))
    elif any(name not in updated for name in outputs) or (
        torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*targets.values(), *tensors.values()))
    ):
        return _OTHER_UPDATE, None
    else:
        torch.ops.ricci.update(call, list(targets.values()), list(tensors.values()), list(numbers.values()))
        results = [targets[name] for name in outputs]
    if out is not None:
        given = list(out) if isinstance(out, (tuple, list)) else [out]
        if len(given) != len(results) or not all(map(_can_take, given, results)):
            return _FAULTY, None
        results = [target.copy_(result) for target, result in zip(given, results, strict=True)]
    return None, results[0] if len(outputs) == 1 else tuple(results)


def _compile(recipe: _recipes.Recipe | None, positional: Any, keywords: Any) -> tuple[str | None, Any]:
    return (_TRANSFORMED, None) if _is_transformed() else _record(recipe, positional, keywords)


def trace(kernel: _core.Kernel, arguments: dict[str, Any], options: dict[str, Any]) -> Any:
    """For make_fx and its like, which run Python as usual and have no way to leave a call out."""
    if private.is_jit_tracing():
        raise error("trace", "torch.jit.trace cannot record a call; use torch.export or torch.compile")
    refusal, results = _record(kernel._recipe, (arguments,), options)
    if refusal is not None:
        raise error("trace", f"PyTorch is tracing this call, and {refusal}")
    return results


@_constant
def _structure(token: str) -> Any:
    return folds.structures[token]


def _record_fold(function: Any, positional: tuple[Any, ...], options: Mapping[str, Any]) -> tuple[str | None, Any]:
    """`function` is a Kernel, whose `positional` are (name, value) pairs, or else takes those and the options."""
    if _is_transformed():
        return _TRANSFORMED, None
    given = tuple([(name, value) for name, value in options.items() if value is not None])
    if any(name not in _PLAIN_OPTIONS for name, _ in given):
        return _OTHER_OPTION, None
    tensors: list[Tensor] = []
    token = functions.token_for((function, positional, given), tensors)
    if token is None or not tensors:
        return _OTHER_FOLD, None
    if functions.misses_change(token):
        return _CHANGED_CAPTURE, None
    results = torch.ops.ricci.fold(token, tensors)
    return None, _recorded.arranged(_structure(token), results)


def fold(function: Any, positional: tuple[Any, ...], options: dict[str, Any], may_join: bool) -> Any:
    refusal, results = _record_fold(function, positional, options) if may_join else (_OTHER_FOLD, None)
    return results if refusal is None else _BREAKS[refusal](function, *positional, options)


def _run_folds(kernel: _core.Kernel, positional: Any, keywords: Any) -> tuple[str | None, Any]:
    if len(positional) == 1 and isinstance(positional[0], Mapping):
        return _record_fold(kernel, tuple(positional[0].items()), keywords)
    named = tuple(zip(kernel._recipe[1], positional, strict=False)) + tuple(keywords.items())
    return _record_fold(kernel, named, {}) if len(named) == len(positional) + len(keywords) else (_FAULTY, None)


def run(kernel: _core.Kernel, /, *positional: Any, **keywords: Any) -> Any:
    if not isinstance(kernel._recipe[0], str):
        refusal, results = _run_folds(kernel, positional, keywords)
        return results if refusal is None else _BREAKS[refusal](_core.Kernel._run, kernel, *positional, **keywords)
    refusal, results = _compile(kernel._recipe, positional, keywords)
    return results if refusal is None else _BREAKS[refusal](_core.Kernel._run, kernel, *positional, **keywords)


def eval(text: str | _core.Kernel, /, *positional: Any, **keywords: Any) -> Any:
    if isinstance(text, _core.Kernel):
        return run(text, *positional, **keywords)
    refusal, results = _compile(_recipe_of(text), positional, keywords)
    return results if refusal is None else _BREAKS[refusal](_core.eval, text, *positional, **keywords)


def einsum(subscripts: Any, *operands: Any, **keywords: Any) -> Any:
    if not isinstance(subscripts, str) or any(name in keywords for name in ("out", "dtype", "casting", "order")):
        return _einsum.einsum(eval, einsum, subscripts, *operands, **keywords)
    refusal: str | None = _OTHER_ARGUMENT
    if all(isinstance(operand, (Tensor, int, float, complex)) for operand in operands):
        shapes = [operand.shape if isinstance(operand, Tensor) else () for operand in operands]
        # Each test of a symbolic size must be a branch, to give a constant.
        stretched = tuple(tuple(True if size == 1 else False for size in shape) for shape in shapes)
        arguments = {f"x{k}": operand for k, operand in enumerate(operands)}
        options = {name: value for name, value in keywords.items() if name != "optimize"}
        refusal, results = _compile(_einsum_recipe(subscripts, stretched), (arguments,), options)
    return results if refusal is None else _BREAKS[refusal](_core.einsum, subscripts, *operands, **keywords)
