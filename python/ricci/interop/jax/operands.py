"""Other libraries' arrays as JAX's, with an error for whatever JAX would lose of them."""

from typing import Any

import jax
import jax.numpy as jnp

from ricci import _core, _frameworks
from ricci._errors import error

_BEYOND_FLOAT32 = "(isfinite({0}) && !isfinite(float32({0})))"
_IS_CUT = {
    "int64": "x[...] < -2147483648 || x[...] > 2147483647",
    "uint64": "x[...] > 4294967295",
    "float64": _BEYOND_FLOAT32.format("x[...]"),
    "complex128": " || ".join(_BEYOND_FLOAT32.format(f"{part}(x[...])") for part in ("real", "imag")),
}
"""For each type that JAX narrows while its 64-bit types are off, whether an element loses more than a rounding."""


def require_fit(array: _core.Array, role: str, remedy: str) -> None:
    wide = str(array.dtype)
    if wide in _IS_CUT and (narrow := jax.dtypes.canonicalize_dtype(wide)) != wide:
        if _core.eval(f"(|) cut := {_IS_CUT[wide]}", x=array):
            raise error(
                "type",
                f"the {wide} {role} does not fit in the {narrow} that JAX would make of it; turn on jax_enable_x64, "
                f"or {remedy}",
            )


def as_operand(name: str, value: Any) -> Any:
    if isinstance(value, jax.Array):
        return value
    if isinstance(value, list | tuple) and any(hasattr(item, "shape") for item in jax.tree.leaves(value)):
        return jnp.stack([as_operand(name, item) for item in value])
    _frameworks.require_constant(value, f"'{name}' is", "pass a JAX array")
    array = _core.asarray(value)
    if any(array.origin):
        raise error("shape", f"'{name}' has an origin, which a JAX array cannot hold; shift its subscripts instead")
    if array.axes:
        raise error("shape", f"'{name}' has named axes, which a JAX array cannot hold; subscript it by position")
    if array.dtype == "record":
        raise error("type", f"'{name}' holds records, which a JAX array cannot; pass each field as an argument")
    require_fit(array, f"argument '{name}'", "cast it")
    # JAX reads it later, by which time its owner might have changed it.
    return jnp.from_dlpack(array.copy()) if array.device.startswith("cuda") else jnp.array(array.numpy())
