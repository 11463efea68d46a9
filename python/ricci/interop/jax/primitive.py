"""The primitive that stands for a call under JAX's transforms. Each rule binds it again, with a transformed Kernel."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import NamedSharding, PartitionSpec

from ricci import _core, _frameworks, _recipes
from ricci._errors import error
from ricci._recipes import Step, as_result, as_tuple
from ricci._specs import ArraySpec
from ricci.interop.jax import lowering
from ricci.interop.jax.calls import Call
from ricci.interop.jax.operands import as_operand

_run = Primitive("ricci")
_run.multiple_results = True


def is_weak(array: Any) -> bool:
    """Whether it stands for a Python number."""
    return bool(array.ndim == 0 and jax.typeof(array).weak_type)


def _varying_axes(array: Any) -> frozenset[Any]:
    kind = jax.typeof(array)
    return frozenset(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def _varying_alike(operands: Sequence[Any]) -> list[Any]:
    """Inside shard_map, a call's results differ between devices along each axis that any operand does."""
    axes = frozenset().union(*map(_varying_axes, operands))
    missing = [tuple(sorted(axes - _varying_axes(operand), key=str)) for operand in operands]
    return [
        jax.lax.pcast(operand, own, to="varying") if own else operand
        for operand, own in zip(operands, missing, strict=True)
    ]


def evaluate(kernel: _core.Kernel, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    for name in ("out", "stream", "device"):
        if options.get(name) is not None:
            raise error("type", f"JAX decides where this call runs and where its results go; leave out {name}=")
    constants, operands = {}, {}
    for name, value in arguments.items():
        kind = _frameworks.classify(type(value)).kind
        if kind == "function":
            # A Function is traced once, so XLA's program and its derivatives see the captures as they are now.
            constants[name] = value if isinstance(value, _core.Function) else _core.Function(value)
        elif kind == "scalar":
            constants[name] = value.item() if hasattr(value, "item") else value
        else:
            operands[name] = as_operand(name, value)
    if any(isinstance(value, _core.Function) for value in constants.values()):
        # They are traced here, where JAX can still work out what they capture, rather than in one of its rules.
        with jax.ensure_compile_time_eval():
            _core.forecast(kernel, constants | operands)
    if weak := tuple(name for name, operand in operands.items() if is_weak(operand)):
        kernel = _recipes.transformed(kernel, Step.WEAK, weak)
    updating = kernel if kernel.updated else None
    if updating:
        kernel = _recipes.transformed(kernel, Step.NO_UPDATES)
    narrow = jax.dtypes.canonicalize_dtype("float64") != "float64"
    call = Call(kernel, tuple(operands), tuple(constants.items()), tuple(options.items()), narrow, updating)
    return as_result(_run.bind(*_varying_alike(list(operands.values())), call=call))


@functools.lru_cache(maxsize=256)
def _jitted(call: Call) -> Any:
    return jax.jit(functools.partial(_run.bind, call=call))


def _run_now(*operands: Any, call: Call) -> list[Any]:
    """Outside jit, Ricci runs it directly: that spares XLA's compiler, and errors keep their classes."""
    arrays = [jnp.asarray(operand) for operand in operands]
    if len({device for array in arrays for device in array.devices()}) > 1:
        with jax.disable_jit(False):
            return list(_jitted(call)(*arrays))
    strong = [array.astype(array.dtype) if is_weak(array) else array for array in arrays]
    return list(as_tuple(call.program(call.arguments(strong), **dict(call.options))))


def _result_types(*operands: Any, call: Call) -> list[Any]:
    for name, operand in zip(call.operands, operands, strict=True):
        if any(axis is not None for axis in operand.sharding.spec):
            raise error(
                "type",
                f"'{name}' is sharded as {operand.sharding.spec}; call Ricci inside jax.shard_map, on each device's "
                "part, or jax.reshard the array so that every device has all of it",
            )
    given = call.arguments([ArraySpec(operand.shape, operand.dtype) for operand in operands])
    specs = as_tuple(call.program.eval_shape(given))
    for name, spec in zip(call.kernel.outputs, specs, strict=True):
        if any(spec.origin):
            raise error(
                "shape",
                f"the result '{name}' has origin {list(spec.origin)}, which a JAX array cannot hold; write i+_ on the "
                "left to start an axis at 0",
            )
        if spec.dtype == "record":
            raise error("type", f"the result '{name}' holds records, which a JAX array cannot; give each field a name")
    like = next((operand for operand in operands if not operand.sharding.mesh.empty), operands[0])
    whole = NamedSharding(like.sharding.mesh, PartitionSpec())
    return [
        like.update(shape=spec.shape, dtype=jnp.dtype(spec.dtype), weak_type=False, sharding=whole) for spec in specs
    ]


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero) or tangent.dtype == jax.dtypes.float0


def _push_forward(primals: Sequence[Any], tangents: Sequence[Any], *, call: Call) -> tuple[list[Any], list[Any]]:
    results = _run.bind(*primals, call=call)
    inexact = tuple(jnp.issubdtype(result.dtype, jnp.inexact) for result in results)
    moving = [not _is_zero(tangent) for tangent in tangents]
    changes = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]
    if any(inexact) and any(moving):
        wrt = tuple(compress(call.operands, moving))
        smooth = call.with_kernel(_recipes.only(call.kernel, inexact))
        pushing = dataclasses.replace(call.with_kernel(*_recipes.forward(smooth.kernel, wrt)), tangent_of=(smooth, wrt))
        found = _run.bind(*primals, *compress(tangents, moving), call=pushing)
        for k, change in zip(compress(range(len(results)), inexact), found, strict=True):
            changes[k] = change
    return results, changes


def _transpose(cotangents: Sequence[Any], *operands: Any, call: Call) -> list[Any]:
    """The gradient with respect to the operands in which the call is linear."""
    linear = [ad.is_undefined_primal(operand) for operand in operands]
    used = tuple(not _is_zero(cotangent) for cotangent in cotangents)
    if not any(used):
        return [None] * len(operands)
    if call.tangent_of and not any(linear[: (count := len(call.tangent_of[0].operands))]):
        primal, primals, wrt = call.tangent_of[0], operands[:count], compress(call.tangent_of[1], linear[count:])
    else:
        primals = tuple(ad.zeros_like_aval(each.aval) if ad.is_undefined_primal(each) else each for each in operands)
        primal, wrt = call, compress(call.operands, linear)
    pulling = primal.with_kernel(*_recipes.backward(primal.kernel, tuple(wrt), used))
    # Ricci's complex gradients are PyTorch's, which are the conjugates of JAX's.
    seeds = [jnp.conj(seed) if jnp.iscomplexobj(seed) else seed for seed in compress(cotangents, used)]
    found = _run.bind(*primals, *seeds, call=pulling)
    gradients = (jnp.conj(gradient) if jnp.iscomplexobj(gradient) else gradient for gradient in found)
    return [next(gradients) if is_linear else None for is_linear in linear]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: Call) -> tuple[list[Any], list[int]]:
    mapped = tuple(name for name, axis in zip(call.operands, axes, strict=True) if axis is not None)
    batches = [each if not axis else jnp.moveaxis(each, axis, 0) for each, axis in zip(operands, axes, strict=True)]
    results = _run.bind(*batches, call=call.with_kernel(_recipes.transformed(call.kernel, Step.VMAP, mapped)))
    return results, [0] * len(results)


_run.def_impl(_run_now)
_run.def_abstract_eval(_result_types)
ad.primitive_jvps[_run] = _push_forward
ad.primitive_transposes[_run] = _transpose
batching.primitive_batchers[_run] = _batch
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(_run, lowering.lower, platform=_platform)
