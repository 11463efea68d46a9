"""All of a call but its arrays: the one parameter of Ricci's primitive."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from ricci import _core, _recipes
from ricci._recipes import Names, Step


def _fingerprint(value: Any) -> Any:
    """Unlike ==, it tells 1 from 1.0 and 0.0 from -0.0. Only plain data gives the same in another process."""
    if isinstance(value, tuple):
        return tuple(map(_fingerprint, value))
    return repr(value) if value is None or isinstance(value, str | int | float | complex) else id(value)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Call:
    kernel: _core.Kernel
    """It updates no argument."""
    operands: Names
    constants: tuple[tuple[str, Any], ...]
    """The numbers and Functions."""
    options: tuple[tuple[str, Any], ...]
    narrow: bool
    """Whether JAX's 64-bit types were off."""
    updating: _core.Kernel | None = None
    """The Kernel whose updates `kernel` turns into new arrays, if there is one."""
    tangent_of: "tuple[Call, Names] | None" = None
    """If its last operands are tangents: the call that it differentiates, and with respect to what."""

    @functools.cached_property
    def fingerprint(self) -> str:
        return repr(_fingerprint((self.kernel._recipe, self.operands, self.constants, self.options, self.narrow)))

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and (self.fingerprint, self.tangent_of) == (other.fingerprint, other.tangent_of)

    def __repr__(self) -> str:
        steps = [f"{Step(step).name.lower()}({', '.join(names)})" for step, names in self.kernel._recipe[3]]
        return " ".join([repr(self.kernel.text), *steps])

    def _with_types_of_jax(self, kernel: _core.Kernel) -> _core.Kernel:
        return _recipes.transformed(kernel, Step.NARROW) if self.narrow else kernel

    @property
    def program(self) -> _core.Kernel:
        return self._with_types_of_jax(self.kernel)

    @property
    def in_place(self) -> _core.Kernel | None:
        """A program that may run instead, if each array that it updates shares its buffer with its result."""
        if self.updating is None or any(self.kernel.outputs.count(name) != 1 for name in self.updating.updated):
            return None
        return self._with_types_of_jax(self.updating)

    def arguments(self, operands: Sequence[Any]) -> dict[str, Any]:
        return dict(self.constants) | dict(zip(self.operands, operands, strict=True))

    def with_kernel(self, kernel: _core.Kernel, further_operands: Names = ()) -> "Call":
        return Call(kernel, self.operands + further_operands, self.constants, self.options, self.narrow)
