"""What the operators for a fold do. A graph holds a token, from which `functions` makes the call again.

The fold is recorded on stand-ins for its tensors, when the graph is traced and again when it runs, so that its
functions see their globals and attributes as they are then. A ticket takes that Kernel to the backward pass.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import SymInt, Tensor

from ricci import _core, _recipes, _recorded
from ricci._errors import error
from ricci._specs import ArraySpec
from ricci._steps import Steps
from ricci.interop.torch import functions, operators, private, shapes, tickets

_CLIPPING_STEPS = {"take", "drop", "stride", "windows"}
"""Two lengths of their source may give one length, so a result that seems to have a fixed extent may not."""


class _Spec(ArraySpec):
    def __len__(self) -> int:
        return self.shape[0]


class _Fold(NamedTuple):
    kernel: _core.Kernel
    names: _recipes.Names
    positions: tuple[int, ...]
    """Among the graph's tensors, of each of `names`."""
    numbers: dict[str, Any]
    options: dict[str, Any]
    structure: Any
    guards: tuple[Any, ...] | None
    """None if only a new trace would show a change."""

    def arguments(self, tensors: Sequence[Any]) -> dict[str, Any]:
        return self.numbers | {name: tensors[k] for name, k in zip(self.names, self.positions, strict=True)}


class _Offered(Exception):
    """Ends a fold once it has been recorded."""


class _Interceptor(_recorded.Watcher):
    def offer(self, recorded: _recorded.Recorded) -> None:
        self.recorded = recorded
        raise _Offered


def _record(token: str, specs: list[_Spec]) -> _Fold:
    function, positional, named_options = functions.value_of(token, specs)
    watcher, options = _Interceptor([]), dict(named_options)
    if isinstance(function, _core.Kernel):
        outputs = tuple(range(len(function.outputs)))
        watcher.recorded = _recorded.Recorded(function, dict(positional), _recipes.as_result(outputs))
    else:
        try:
            function(*positional, {**options, "_watcher": watcher})
        except _Offered:
            pass
    if watcher.recorded is None or watcher.recorded.kernel.updated:
        raise error("trace", "a fold that stores, or that captures a ricci.Array, cannot join a graph")
    kernel, arguments, structure = watcher.recorded
    places = {id(spec): k for k, spec in enumerate(specs)}
    tensors = {name: places[id(value)] for name, value in arguments.items() if id(value) in places}
    numbers = {name: value for name, value in arguments.items() if name not in tensors}
    if not all(isinstance(value, int | float | complex) for value in numbers.values()):
        raise error("trace", "a fold in a graph may capture a tensor only in a closure; assign it to a local variable")
    is_sure = watcher.is_sure and all(id(array) in places for array in watcher.arrays)
    guards = tuple(watcher.guards) if is_sure else None
    return _Fold(kernel, tuple(tensors), tuple(tensors.values()), numbers, options, structure, guards)


_known: dict[Any, _Fold] = {}
structures: dict[str, Any] = {}
"""For each token that has been traced, how its results nest."""


def _current(token: str, tensors: list[Tensor]) -> _Fold:
    key = (token, *[(tensor.shape, tensor.dtype) for tensor in tensors])
    fold = _known.get(key)
    if fold is None or fold.guards is None or not _core.are_unchanged(fold.guards):
        if len(_known) >= 256:
            _known.clear()
        fold = _record(token, [_Spec(tensor.shape, tensor.dtype) for tensor in tensors])
        _known[key] = fold
    return fold


def _flattened(result: Any, leaves: list[Tensor]) -> Any:
    """Adds to `leaves`, and gives the structure."""
    if isinstance(result, tuple):
        return tuple(_flattened(part, leaves) for part in result)
    leaves.append(result)
    return len(leaves) - 1


def _run_as_usual(token: str, tensors: list[Tensor]) -> list[Tensor]:
    function, positional, options = functions.value_of(token, tensors)
    if isinstance(function, _core.Kernel):
        result = function(dict(positional), **dict(options))
    else:
        result = function(*positional, dict(options))
    leaves: list[Tensor] = []
    structures[token] = _flattened(result, leaves)
    return leaves


def fold(token: str, tensors: list[Tensor]) -> list[Tensor]:
    if not private.is_traced():  # as where the graph has broken here
        return _run_as_usual(token, tensors)
    saves = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    results: list[Tensor] = torch.ops.ricci.fold_awaited(token, tensors, saves)
    return results[:-1] if saves else results


def real_fold(token: str, tensors: list[Tensor], saves: bool) -> list[Tensor]:
    fold = _current(token, tensors)
    results = operators.call(fold.kernel, fold.arguments(tensors), fold.options)
    return [*results, tickets.issue_for({"fold": fold})] if saves else results


def _clips(value: Any) -> bool:
    if isinstance(value, Steps):
        return any(step[0] in _CLIPPING_STEPS or _clips(step) for step in value._steps)
    return isinstance(value, _core.Kernel) or (isinstance(value, tuple) and any(map(_clips, value)))


def _result_specs(token: str, tensors: list[Tensor], growth: int) -> tuple[ArraySpec, ...]:
    """With each symbolic size as it is in this call, or grown to another."""
    specs = [
        _Spec([n if isinstance(n, int) else private.example(n) * growth for n in tensor.shape], tensor.dtype)
        for tensor in tensors
    ]
    fold = _record(token, specs)
    structures[token] = fold.structure
    return _recipes.as_tuple(fold.kernel.eval_shape(fold.arguments(specs)))


def _symbolic_shapes(token: str, tensors: list[Tensor], specs: Sequence[ArraySpec]) -> list[list[Any]] | None:
    """None unless each extent is fixed, or is one of the tensors'."""
    sizes = [size for tensor in tensors for size in tensor.shape if isinstance(size, SymInt)]
    if not sizes or not any(spec.shape for spec in specs):
        return [list(spec.shape) for spec in specs]
    symbols = {private.example(size): size for size in sizes}
    if len(symbols) != len(set(map(str, sizes))) or _clips(functions.value_of(token)):
        return None
    try:
        grown = _result_specs(token, tensors, 3)
    except Exception:  # as where a symbolic size must equal a fixed one
        return None
    found = [
        [n if m == n else symbols.get(n) if m == 3 * n else None for n, m in zip(a.shape, b.shape, strict=True)]
        for a, b in zip(specs, grown, strict=True)
    ]
    return None if any(extent is None for shape in found for extent in shape) else found


def fake_fold(token: str, tensors: list[Tensor], saves: bool) -> list[Tensor]:
    try:
        specs = _result_specs(token, tensors, 1)
    except Exception:
        # This breaks the graph where that is allowed, and the fold then runs, or fails, as it would outside.
        torch.library.get_ctx().new_dynamic_size()
        raise
    if (found := _symbolic_shapes(token, tensors, specs)) is None:
        shapes.freeze(tensors)
        found = [list(spec.shape) for spec in specs]
    device = shapes.device_of(tensors)
    results = [
        torch.empty(shape, dtype=getattr(torch, str(spec.dtype)), device=device)
        for spec, shape in zip(specs, found, strict=True)
    ]
    return [*results, torch.empty((), dtype=torch.int64, device="cpu")] if saves else results


def save_fold(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(output[-1], *inputs[1])
    ctx.set_materialize_grads(False)


def pull_fold(ctx: Any, cotangents: list[Any]) -> Any:
    (ticket, *tensors), needed = ctx.saved_tensors, list(ctx.needs_input_grad[1])
    used = [cotangent is not None for cotangent in cotangents[:-1]]
    if not any(used):
        return None, [None] * len(needed), None
    found = iter(torch.ops.ricci.fold_gradients(ticket, tensors, needed, list(compress(cotangents, used)), used))
    return None, [next(found) if is_needed else None for is_needed in needed], None


def real_gradients(
    ticket: Tensor, tensors: list[Tensor], needed: list[bool], cotangents: list[Tensor], used: list[bool]
) -> list[Tensor]:
    fold = tickets.redeem(ticket)["fold"]
    moves = [needed[k] for k in fold.positions]
    gradients: dict[int, Tensor] = {}
    if any(moves):
        program, seeds = _recipes.backward(fold.kernel, tuple(compress(fold.names, moves)), tuple(used))
        arguments = fold.arguments(tensors) | dict(zip(seeds, cotangents, strict=True))
        # The forward pass has made the same checks, so a GPU need not be waited for.
        found = operators.call(program, arguments, fold.options | {"checks": "deferred"})
        for k, gradient in zip(compress(fold.positions, moves), found, strict=True):
            # A 0-d tensor may be both a source and a captured number.
            gradients[k] = gradient + gradients[k] if k in gradients else gradient
    return [
        gradients[k].to(tensor.device) if k in gradients else tensor.new_zeros(tensor.shape)
        for k, tensor in compress(enumerate(tensors), needed)
    ]


def fake_gradients(
    ticket: Tensor, tensors: list[Tensor], needed: list[bool], cotangents: list[Tensor], used: list[bool]
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in compress(tensors, needed)]
