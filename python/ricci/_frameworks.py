"""The kinds of argument that the extension knows. Each module of `ricci.interop` registers one library here."""

import importlib
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from ricci import _core
from ricci._errors import error
from ricci._specs import ArraySpec

Hook = Callable[..., Any]


class Autograd(NamedTuple):
    """How PyTorch records calls. Those up to `watchers` are called on every call, so they should not be Python."""

    is_grad_enabled: Callable[[], bool]
    dual_level: Callable[[], int]
    """Negative while no tensor can have a tangent."""
    inside_func: Callable[[], bool]
    """False if no transform of torch.func is at work."""
    is_deterministic: Callable[[], bool]
    watchers: tuple[Callable[[], Any], ...]
    """`is_traced` is asked only if one of them is true."""
    is_traced: Callable[[], bool]
    """Whether a tracer such as make_fx is at work, which would take a result for a constant."""
    compiler: str
    """The module of torch.compile. Once it is loaded, it is told to keep out of the Python hooks."""
    is_autocasting: Callable[[], bool]
    is_profiling: Callable[[], bool]
    """These two are called on every call too."""
    autocast: Hook
    """A Kernel's arguments in the types that autocasting gives them, or None if none changes."""
    begin_event: Callable[[str, str], Any]
    """Opens the profiler's event for a text and a suffix. What it gives has `close`."""
    has_tangent: Callable[[Any], bool]
    is_zero: Callable[[Any], bool]
    is_in_old_vmap: Callable[[Any], bool]
    resolve: Hook
    """A lazily conjugated or negated tensor's elements, found on the given stream or else the current one."""
    stand_in: Hook
    """The like of a tensor whose memory cannot be seen, or None if neither autograd nor a tracer can handle it."""
    apply: Hook
    evaluate: Hook
    trace: Hook


class Allocator(NamedTuple):
    """How a library makes its own arrays, for results and large temporaries."""

    empty: Hook
    """(shape, dtype's name, GPU's number or -1, stream's handle or None) to a new array and its address. The array
    is ready for that stream, and its memory is not reused before the current stream is done with it."""
    out_of_memory: type[Exception]
    empty_cache: Callable[[], None]
    on_host: bool = False
    quick_on_host: Hook | None = None
    """These two take (shape, strides, dtype), give an array with `data_ptr`, and use the current stream."""
    quick_on_gpu: Hook | None = None
    current_device: Callable[[], int] | None = None
    dtype_named: Callable[[str], Any] | None = None


class Framework(NamedTuple):
    """Whatever `export` raises becomes a type error that names the argument."""

    kind: str
    export: Hook | None = None
    """A DLPack capsule, ready on the current stream, or on the default one if the library has no such notion."""
    adopt: Callable[[_core.Array], Any] | None = None
    """For a result in Ricci's own memory."""
    current_stream: Callable[[int], int] | None = None
    before_update: Callable[[str, Any], None] | None = None
    exchange: Any = None
    """The capsule of DLPack's C functions, which are faster than `export`."""
    allocator: Allocator | None = None
    autograd: Autograd | None = None
    refusal: str | None = None
    """Why these arrays cannot be taken."""
    stage: Hook | None = None
    """Makes a call of a Kernel in Ricci's place. It gets updates, and the calls that the next two pick."""
    stand_in: Callable[[Any], _core.Array | None] | None = None
    """The like of an array whose memory cannot be seen, or else None."""
    is_weak: Callable[[Any], bool] | None = None
    unwrap: Hook | None = None
    """What a transform has wrapped in an array, or None if that has no elements."""
    place: Callable[[Any, list[Any]], Any] | None = None
    """Moves what `adopt` gave to where these arguments are, if the library tells apart devices that Ricci does not."""


Classifier = Callable[[type], Framework | None]

_modules: dict[str, str] = {}
_classifiers: dict[str, Classifier] = {}


def load_on_sight(module: str, *packages: str) -> None:
    """Has `module` imported when a class of one of these packages is first seen. It should then `register`."""
    _modules.update(dict.fromkeys(packages, module))


def register(module: str, classifier: Classifier) -> None:
    _classifiers[module] = classifier


def export(array: Any, stream: int | None = None) -> Any:
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(stream=stream)


_BUILT_IN = {kind: Framework(kind) for kind in ("scalar", "function", "sequence", "array_like", "ricci")}
_OTHER_DLPACK = Framework("dlpack", export=export, adopt=lambda array: array)


def refuse_specs(*_: Any) -> None:
    raise error("type", "an argument is only a shape and a type, with no elements; ricci.eval_shape takes those")


_SPEC = Framework(
    "dlpack", stage=refuse_specs, stand_in=lambda spec: _core.stand_in(spec.dtype, spec.shape, origin=spec.origin)
)


def classify(kind: type) -> Framework:
    """How to treat the instances of a type."""
    if issubclass(kind, _core.Array):
        return _BUILT_IN["ricci"]
    if issubclass(kind, ArraySpec):
        return _SPEC
    if issubclass(kind, numbers.Number):
        return _BUILT_IN["scalar"]
    if issubclass(kind, list | tuple):
        return _BUILT_IN["sequence"]
    for base in kind.__mro__:
        if module := _modules.get(str(base.__module__).partition(".")[0]):
            importlib.import_module(module)
            if framework := _classifiers[module](kind):
                return framework
    if hasattr(kind, "__dlpack__"):
        return _OTHER_DLPACK
    return _BUILT_IN["function" if any("__call__" in vars(base) for base in kind.__mro__) else "array_like"]


def refusal(cause: Exception) -> str:
    """Why an argument could not be taken."""
    return str(cause).removeprefix("ricci: type error: ")


def require_constant(array: Any, use: str, remedy: str) -> None:
    """For an array that is about to be read as plain numbers, which must lose neither a mask nor a derivative."""
    framework = classify(type(array))
    if framework.refusal:
        raise error("type", framework.refusal)
    if framework.stand_in and framework.stand_in(array) is not None:
        raise error("type", f"{use} an array that JAX is tracing, whose elements are not known yet; {remedy}")
    if (autograd := framework.autograd) and (
        array.requires_grad or autograd.has_tangent(array) or autograd.is_traced()
    ):
        raise error(
            "type",
            f"{use} a tensor that requires grad, has a tangent or is being traced, and would take it for a constant; "
            f"{remedy}, or detach() it",
        )


def captured_number(array: Any) -> Any:
    """A 0-d array that a traced function uses."""
    remedy = "pass it through the notation, as in ricci.eval('y[i] := f(x[i], c)', x=x, c=c, f=f)"
    require_constant(array, "a traced function captures", remedy)
    return array.item()


def stream_number(stream: Any) -> Any:
    """CUDA's handle for a stream of PyTorch's or CuPy's."""
    return getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
