"""`vjp`, `jvp` and `value_and_grad` as plain calls of Kernels, which a framework can record in its turn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ricci import _core, _recipes
from ricci._errors import error
from ricci._recipes import as_tuple

Named = Mapping[str, Any]


def _with_seeds(arguments: Named, names: _recipes.Names, seeds: Iterable[Any]) -> Named:
    for name in names:
        if name in arguments:
            raise error("name", f"the program never uses the argument {name}: leave it out")
    return {**arguments, **dict(zip(names, seeds, strict=True))}


def vjp(kernel: _core.Kernel, arguments: Named, cotangents: Sequence[Any], wrt: list[str], options: Named) -> Named:
    count = len(kernel.outputs)
    if len(cotangents) != count:
        raise error("name", f"this Kernel has {count} outputs, so it needs as many cotangents, not {len(cotangents)}")
    program, seeds = _recipes.backward(kernel, tuple(wrt), (True,) * count)
    gradients = program(_with_seeds(arguments, seeds, cotangents), **options)
    return dict(zip(wrt, as_tuple(gradients), strict=True))


def jvp(kernel: _core.Kernel, arguments: Named, tangents: Named, options: Named) -> Any:
    program, seeds = _recipes.forward(kernel, tuple(tangents))
    return program(_with_seeds(arguments, seeds, tangents.values()), **options)


def value_and_grad(
    kernel: _core.Kernel, arguments: Named, wrt: list[str], cotangent: Any, options: Named
) -> tuple[Any, Named]:
    gradients = vjp(kernel, arguments, [1.0 if cotangent is None else cotangent], wrt, options)
    value = kernel(arguments, **options)
    if cotangent is None and value.ndim != 0:
        raise error(
            "shape", f"the result has the shape {list(value.shape)}; reduce it to a scalar, or give a cotangent"
        )
    return value, gradients
