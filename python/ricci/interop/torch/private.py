"""Every private name of PyTorch's that Ricci uses, each with what serves if it is missing.

Most only save time: their public equivalents are Python, and would double the cost of a small call.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad


def _find(path: str, otherwise: Any = None) -> Any:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return otherwise if found is None else found


def _perhaps() -> bool:
    return True


COMPILER = "torch._dynamo"
_SOME_SIZE = 1009

current_stream = _find("_C._cuda_getCurrentRawStream", lambda device: torch.cuda.current_stream(device).cuda_stream)
current_device = _find("_C._cuda_getDevice", torch.cuda.current_device)
is_deterministic = _find("_C._get_deterministic_algorithms", torch.are_deterministic_algorithms_enabled)
empty_on_host = _find("_C._dynamo.guards._empty_strided_cpu")
empty_on_gpu = _find("_C._dynamo.guards._empty_strided_cuda")

dual_level: Callable[[], int] = functools.partial(getattr, forward_ad, "_current_level", 0)
inside_func = _find("_C._are_functorch_transforms_active", _perhaps)
is_zero = _find("Tensor._is_zerotensor", lambda tensor: False)
are_tangents_enabled = _find("_C._is_fwd_grad_enabled", _perhaps)
enable_tangents = _find("autograd.forward_ad._set_fwd_grad_enabled", contextlib.nullcontext)

is_autocasting = _find("_C._is_any_autocast_enabled", _perhaps)
is_profiling = _find("_C._autograd._profiler_enabled", lambda: False)
profiler_event = _find("_C._profiler._RecordFunctionFast", torch.profiler.record_function)

is_in_old_vmap = _find("_C._functorch.is_legacy_batchedtensor", lambda tensor: False)
_remove_batch_axis = _find("_remove_batch_dim")
_add_batch_axis = _find("_add_batch_dim")
_OLD_VMAP_LEVELS = 64


class Levels(NamedTuple):
    """The parts of torch.func that carry a call through one transform. Its own way takes several times as long."""

    innermost: Callable[[], Any]
    unwrap_if_dead: Callable[..., Any]
    unwrap_batch: Callable[..., Any]
    wrap_batch: Callable[..., Any]
    unwrap_grad: Callable[..., Any]
    wrap_grad: Callable[..., Any]
    one_level_functions: Callable[[], Any]
    function: Any


def _find_levels() -> Levels | None:
    levels = Levels(
        _find("_functorch.pyfunctorch.retrieve_current_functorch_interpreter"),
        _find("_C._functorch.unwrap_if_dead"),
        _find("_C._functorch._unwrap_batched"),
        _find("_C._functorch._add_batch_dim"),
        _find("_C._functorch._unwrap_for_grad"),
        _find("_C._functorch._wrap_for_grad"),
        _find("_functorch.utils.enable_single_level_autograd_function"),
        _find("autograd.function._SingleLevelFunction"),
    )
    return levels if all(levels) and inside_func is not _perhaps else None


LEVELS = _find_levels()


def lift(transform: Any, tensor: torch.Tensor) -> Any:
    """As a tensor of this `grad`, even if it comes from outside."""
    return transform._cptr.lift(tensor) if hasattr(transform, "_cptr") else transform.lift((tensor,), {})[0][0]


is_exporting = _find("compiler.is_exporting", lambda: False)
is_jit_tracing = _find("_C._is_tracing", lambda: False)
_dispatch_mode = _find("_C._get_dispatch_mode")
_FAKE_MODE = _find("_C._TorchDispatchModeKey.FAKE")

WATCHERS = (
    _find("_C._len_torch_dispatch_stack", _perhaps),
    _find("_C._is_torch_function_mode_enabled", _perhaps),  # which is how a trace before dispatch shows
    is_jit_tracing,
)


def is_traced() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(
        is_jit_tracing()
        or (proxies is not None and proxies.get_proxy_mode() is not None)
        or (_dispatch_mode is not None and _FAKE_MODE is not None and _dispatch_mode(_FAKE_MODE) is not None)
    )


def _compiler_output() -> Any:
    """Nothing serves if this is missing, since a graph that overlooked a change would be wrong."""
    return sys.modules[COMPILER].symbolic_convert.InstructionTranslator.current_tx().output


def compiled_stack() -> list[types.CodeType]:
    """The functions that torch.compile is in the middle of."""
    frame, codes = _compiler_output().current_tx, []
    while frame is not None:
        codes.append(frame.f_code)
        frame = frame.parent
    return codes


def deferred_changes() -> tuple[set[str], set[int]]:
    """What the code that torch.compile is tracing has changed so far.

    These are the names of attributes and globals, and the identities of containers, cells and new objects.
    """
    effects = _compiler_output().side_effects
    names, identities = set(), set()
    for identity, variable in effects.id_to_variable.items():
        if not effects.is_modified(variable):
            continue
        is_new = type(variable.mutation_type).__name__.endswith("New")
        assigned = set(() if is_new else effects.store_attr_mutations.get(variable, ())) - {"cell_contents"}
        names |= assigned
        if not assigned:
            identities.add(identity)
    return names, identities


def is_transformed() -> bool:
    """Whether forward mode or torch.func may be at work."""
    return dual_level() >= 0 or bool(inside_func())


def unwrap_old_vmap(tensor: torch.Tensor, level: int) -> torch.Tensor | None:
    """The whole batch, along a first axis; or None if the vmap at this level does not map over the tensor."""
    if not is_in_old_vmap(tensor):
        return None
    batch: torch.Tensor = _remove_batch_axis(tensor, level, 0, 0)  # any other is expanded to the size given
    return batch if batch.shape[0] != 0 else None


def wrap_old_vmap(batch: torch.Tensor, level: int) -> torch.Tensor:
    member: torch.Tensor = _add_batch_axis(batch, 0, level)
    return member


def old_vmap_level(tensor: torch.Tensor) -> int:
    """That of the innermost vmap of the kind that `is_grads_batched` uses, or 0 if none maps over the tensor."""
    for level in range(1, _OLD_VMAP_LEVELS) if is_in_old_vmap(tensor) else ():
        batch = unwrap_old_vmap(tensor, level)
        if batch is not None:
            return max(level, old_vmap_level(batch))
    return 0


def is_tracers_own(kind: type) -> bool:
    """Whether these are the tensors with no data that PyTorch traces with."""
    return kind.__module__.startswith("torch._subclasses.")


def example(value: Any) -> Any:
    """A symbolic size's value in the call that is being traced; anything else as it is."""
    if not isinstance(value, torch.SymInt):
        return value
    if not hasattr(getattr(value, "node", None), "hint"):
        return int(value)  # which ties the graph to this value
    # One that comes from data has no value yet. Any will do, since what the formulas assume is checked.
    return _SOME_SIZE if value.node.hint is None else int(value.node.hint)


def require(condition: Any) -> None:
    """Makes a symbolic condition a guard of the graph, or a check when it runs."""
    _find("_check", bool)(condition)
