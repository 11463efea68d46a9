"""PyTorch's tensors and memory."""

import contextlib
import functools
import textwrap
from typing import Any

import torch
from torch import Tensor

from ricci import _core, _frameworks
from ricci._errors import error
from ricci.interop.torch import autocast, autograd, private
from ricci.interop.torch.streams import on_stream


def _empty(shape: tuple[int, ...], dtype: str, index: int, stream: int | None) -> tuple[Tensor, int]:
    device = torch.device("cpu") if index < 0 else torch.device("cuda", index)
    with on_stream(stream, device):
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
    if private.inside_func():
        tensor = torch.func.debug_unwrap(tensor)  # a transform wraps every new tensor, even a constant
    if stream is not None:
        tensor.record_stream(torch.cuda.current_stream(device))
    return tensor, tensor.data_ptr()


def _resolve(tensor: Tensor, stream: int | None) -> Tensor:
    with on_stream(stream, tensor.device):
        return tensor.resolve_conj().resolve_neg()


def _before_update(name: str, tensor: Tensor) -> None:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise error(
            "type",
            f"'{name}' requires grad, so it can be updated only under torch.no_grad(); use := to make a new tensor",
        )
    if tensor.is_conj() or tensor.is_neg():
        raise error("type", f"'{name}' is a lazily conjugated view, so it cannot be updated; resolve_conj() it")
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def _stand_in(tensor: Tensor, traced: bool) -> _core.Array | None:
    is_unseen = tensor.is_meta or private.is_in_old_vmap(tensor) or (traced and private.is_tracers_own(type(tensor)))
    if not is_unseen and torch.func.debug_unwrap(tensor, recurse=False) is tensor:
        return None
    # Reading a symbolic size would tie the graph to it. It is never 0 or 1, and nothing else about it matters here.
    return _stand_in_for(tensor.dtype, tuple([size if isinstance(size, int) else 2 for size in tensor.shape]))


_stand_in_for = functools.lru_cache(maxsize=256)(_core.stand_in)


def _begin_event(text: str, suffix: str) -> contextlib.ExitStack:
    event = contextlib.ExitStack()
    event.enter_context(private.profiler_event(f"ricci: {textwrap.shorten(text, 120, placeholder=' …')}{suffix}"))
    return event


def _trace(kernel: _core.Kernel, arguments: dict[str, Any], options: dict[str, Any]) -> Any:
    from ricci.interop.torch import graphs  # which imports torch.compile, and takes seconds

    return graphs.trace(kernel, arguments, options)


_TORCH = _frameworks.Framework(
    "dlpack",
    export=torch.utils.dlpack.to_dlpack,  # type: ignore[attr-defined]
    adopt=torch.utils.dlpack.from_dlpack,
    current_stream=private.current_stream,
    before_update=_before_update,
    unwrap=torch.func.debug_unwrap,
    exchange=getattr(Tensor, "__dlpack_c_exchange_api__", None),
    allocator=_frameworks.Allocator(
        _empty,
        torch.cuda.OutOfMemoryError,
        torch.cuda.empty_cache,
        on_host=True,
        quick_on_host=private.empty_on_host,
        quick_on_gpu=private.empty_on_gpu,
        current_device=private.current_device,
        dtype_named=functools.partial(getattr, torch),
    ),
    autograd=_frameworks.Autograd(
        is_grad_enabled=torch.is_grad_enabled,
        dual_level=private.dual_level,
        inside_func=private.inside_func,
        is_deterministic=private.is_deterministic,
        watchers=private.WATCHERS,
        is_traced=private.is_traced,
        compiler=private.COMPILER,
        is_autocasting=private.is_autocasting,
        is_profiling=private.is_profiling,
        autocast=autocast.narrowed,
        begin_event=_begin_event,
        has_tangent=autograd.has_tangent,
        is_zero=private.is_zero,
        is_in_old_vmap=private.is_in_old_vmap,
        resolve=_resolve,
        stand_in=_stand_in,
        apply=autograd.Program.apply,
        evaluate=autograd.evaluate,
        trace=_trace,
    ),
)


# A tracer that runs Python as usual hands over sizes in this form. Reading one's value would tie the graph to it.
_SYMBOL = _frameworks.Framework("dlpack", stage=_trace, stand_in=lambda _: _stand_in_for(torch.int64, ()))


def _classify(kind: type) -> _frameworks.Framework | None:
    if issubclass(kind, torch.SymInt | torch.SymFloat):
        return _SYMBOL
    if not issubclass(kind, Tensor):
        return None
    if kind.__torch_dispatch__ is Tensor.__torch_dispatch__:
        return _TORCH
    return _TORCH._replace(
        refusal=f"a {kind.__name__} gives operations a meaning of its own, and its memory may not hold its elements; "
        "pass a plain tensor, such as a DTensor's to_local() or full_tensor()"
    )


_frameworks.register(__name__, _classify)
