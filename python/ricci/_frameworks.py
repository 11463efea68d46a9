"""What the extension needs to know about each library's arrays. A library is only imported by its own user."""

import functools
import numbers
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ricci import _core
from ricci._errors import error


class Framework(NamedTuple):
    """Whatever `export` raises becomes a type error that names the argument."""

    kind: str
    export: Callable[[Any], Any] | None = None
    """A DLPack capsule, ready on the current stream, or on the default one if the library has no such notion."""
    adopt: Callable[[_core.Array], Any] | None = None
    adopt_capsule: Callable[[Any], Any] | None = None
    """A faster `adopt`, for a library whose streams are never destroyed."""
    current_stream: Callable[[int], int] | None = None
    is_grad_enabled: Callable[[], bool] | None = None
    """Only PyTorch has this and the next two."""
    forward_ad: Any = None
    """The module whose `_current_level` is negative while no tensor can have a tangent."""
    inside_func: Callable[[], bool] | None = None
    """Whether a transform of torch.func is at work."""
    before_update: Callable[[str, Any], None] | None = None
    exchange: Any = None
    """The capsule of DLPack's C functions, which are faster than `export`."""


def _export(array: Any, stream: int | None = None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(stream=stream)


@functools.cache
def _refused(reason: str) -> Framework:
    def refuse(_: Any) -> None:
        raise TypeError(reason)

    return Framework("dlpack", export=refuse)


@functools.cache
def _torch() -> Framework:
    torch = sys.modules["torch"]

    def before_update(name: str, tensor: Any) -> None:
        if tensor.requires_grad:
            raise error("type", f"'{name}' requires grad, so it cannot be updated; use := to make a new tensor")
        if tensor.is_conj() or tensor.is_neg():
            raise error("type", f"'{name}' is a lazily conjugated view, so it cannot be updated; resolve_conj() it")
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)

    # Tensor.__dlpack__, torch.from_dlpack and torch.cuda.current_stream are Python, and too slow for small calls.
    return Framework(
        "dlpack",
        export=torch.utils.dlpack.to_dlpack,
        adopt_capsule=torch._C._from_dlpack,
        current_stream=getattr(torch._C, "_cuda_getCurrentRawStream", None),
        is_grad_enabled=torch.is_grad_enabled,
        before_update=before_update,
        forward_ad=torch.autograd.forward_ad,
        inside_func=torch._C._are_functorch_transforms_active,
        exchange=getattr(torch.Tensor, "__dlpack_c_exchange_api__", None),
    )


@functools.cache
def _cupy() -> Framework:
    cupy = sys.modules["cupy"]
    return Framework(
        "dlpack",
        export=lambda array: _export(array, stream=-1),
        adopt=cupy.from_dlpack,
        current_stream=lambda device: cupy.cuda.get_current_stream(device).ptr,
    )


@functools.cache
def _jax() -> Framework:
    def before_update(name: str, _: Any) -> None:
        raise error("type", f"'{name}' is a JAX array, which cannot be updated; use := to make a new one")

    return Framework("dlpack", export=_export, adopt=sys.modules["jax"].numpy.from_dlpack, before_update=before_update)


_INSIDE_JAX = (
    "Ricci cannot run inside jax.jit, jax.grad or jax.vmap; call it outside them or through jax.pure_callback, and "
    "take gradients with ricci.vjp"
)
_SIMPLE = {kind: Framework(kind) for kind in ("scalar", "function", "sequence", "array_like", "numpy", "ricci")}
_OTHER_DLPACK = Framework("dlpack", export=_export, adopt=lambda array: array)


def classify(kind: type) -> Framework:
    """How to treat the instances of a type."""

    def derives_from(module: str, name: str) -> bool:
        return issubclass(kind, getattr(sys.modules.get(module), name, ()))

    if derives_from("numpy.ma", "MaskedArray"):
        return _refused("a masked array's mask would be ignored; pass filled(value) instead")
    if derives_from("jax.core", "Tracer"):
        return _refused(_INSIDE_JAX)
    if issubclass(kind, _core.Array):
        return _SIMPLE["ricci"]
    if derives_from("numpy", "ndarray"):
        return _SIMPLE["numpy"]
    if issubclass(kind, numbers.Number) or derives_from("numpy", "bool_"):
        return _SIMPLE["scalar"]
    if issubclass(kind, list | tuple):
        return _SIMPLE["sequence"]
    if derives_from("torch", "Tensor"):
        return _torch()
    if derives_from("cupy", "ndarray"):
        return _cupy()
    if derives_from("jax", "Array") or kind.__module__.startswith("jaxlib."):
        return _jax()
    if hasattr(kind, "__dlpack__"):
        return _OTHER_DLPACK
    return _SIMPLE["function" if any("__call__" in vars(base) for base in kind.__mro__) else "array_like"]


def refusal(cause: Exception) -> str:
    """Why an argument could not be taken."""
    if "doesn't have storage" in str(cause):
        return "it has no memory of its own; for is_grads_batched or vectorize=True, use torch.func.jacrev instead"
    if "FakeTensor" in str(cause):
        return "it is being traced with no data; use torch.compile, or torch.export with strict=True"
    return str(cause)


def captured_number(array: Any) -> Any:
    """A 0-d array that a traced function uses. It becomes a constant, which must not lose a derivative."""
    framework = classify(type(array))
    if framework is _refused(_INSIDE_JAX):
        raise error("type", _INSIDE_JAX)
    if framework.forward_ad and (array.requires_grad or framework.forward_ad.unpack_dual(array).tangent is not None):
        raise error(
            "type",
            "a traced function captures a tensor that requires grad or has a tangent, and would take it for a "
            "constant; pass it through the notation, as in ricci.eval('y[i] := f(x[i], c)', x=x, c=c, f=f), "
            "or detach() it",
        )
    return array.item()


def stream_number(stream: Any) -> Any:
    """CUDA's handle for a stream of PyTorch's or CuPy's."""
    return getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
