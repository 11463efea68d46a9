"""JAX's arrays."""

from typing import Any

import jax

from ricci import _core, _frameworks
from ricci._errors import error
from ricci.interop.jax import operands, primitive


def _adopt(array: _core.Array) -> Any:
    operands.require_fit(array, "result", "pass an argument through ricci.asarray")
    return jax.numpy.from_dlpack(array)


def _place(result: Any, arguments: list[Any]) -> Any:
    """JAX may make several devices of the CPU. As in its own operations, a committed argument decides."""
    model = next((array for array in arguments if array.committed), arguments[0])
    (wanted,), (found,) = model.devices(), result.devices()
    return jax.device_put(result, wanted) if wanted != found and wanted.platform == found.platform else result


def _before_update(name: str, _: Any) -> None:
    raise error("type", f"'{name}' is a JAX array's memory, which never changes; use the array that the call gives")


def _stand_in(array: Any) -> _core.Array | None:
    if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer) and len(array.devices()) == 1:
        return None
    if not all(isinstance(extent, int) for extent in array.shape):
        raise error("shape", "a symbolic extent is not supported; export the function for each shape")
    return _core.stand_in(array.dtype, array.shape)


_JAX = _frameworks.Framework(
    "dlpack",
    export=_frameworks.export,
    adopt=_adopt,
    place=_place,
    before_update=_before_update,
    stage=primitive.evaluate,
    stand_in=_stand_in,
    is_weak=primitive.is_weak,
    unwrap=lambda array: array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array,
)
_SPEC = _frameworks.Framework("dlpack", stage=_frameworks.refuse_specs, stand_in=_stand_in)


def _classify(kind: type) -> _frameworks.Framework | None:
    if issubclass(kind, jax.ShapeDtypeStruct):
        return _SPEC
    from_jaxlib = kind.__module__.startswith("jaxlib.") and hasattr(kind, "__dlpack__")
    return _JAX if from_jaxlib or issubclass(kind, (jax.Array, jax.core.Tracer)) else None


_frameworks.register(__name__, _classify)
