"""A fold that has been recorded as a Kernel, and the test of whether that Kernel may be called again."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ricci import _core, _frameworks
from ricci._errors import error


class Origin:
    """Stands for the text in the recipe of a Kernel that is made of folds."""

    def __reduce__(self) -> Any:
        raise error("type", "a Kernel that is made of folds cannot be pickled; pickle its function instead")


class Recorded(NamedTuple):
    """A fold as a Kernel and its arguments."""

    kernel: _core.Kernel
    arguments: dict[str, Any]
    structure: Any
    """The position of the result among the outputs, or tuples of positions, or None if there is no result."""

    def run(self, options: Mapping[str, Any], arguments: Mapping[str, Any] | None = None) -> Any:
        outputs = self.kernel(self.arguments if arguments is None else arguments, **options)
        return arranged(self.structure, outputs if isinstance(outputs, tuple) else (outputs,))


def arranged(structure: Any, outputs: Sequence[Any]) -> Any:
    if isinstance(structure, tuple):
        return tuple([arranged(part, outputs) for part in structure])
    return None if structure is None else outputs[structure]


class Watcher:
    """Follows the tracing of one fold, to decide whether and for how long its Kernel may be used again."""

    def __init__(self, sources: list[Any]) -> None:
        self.sources = sources
        self.guards: list[tuple[Any, Any, Any]] = []
        """See `_core.may_reuse`."""
        self.arrays: list[Any] = []
        self.is_sure = True
        """False once a function has met something whose changes no guard would show."""
        self.recorded: Recorded | None = None

    def offer(self, recorded: Recorded) -> None:
        # An array that is no argument was read as numbers, and an argument that nothing holds was made in the trace.
        arguments = {id(array) for array in recorded.arguments.values()}
        captured = {id(array) for array in self.arrays}
        if self.is_sure and captured <= arguments <= captured.union(map(id, self.sources)):
            self.recorded = recorded


def concrete(array: Any) -> Any:
    """An array's elements, from under whatever transform has wrapped it."""
    unwrap = _frameworks.classify(type(array)).unwrap
    plain = unwrap(array) if unwrap else array
    if plain is None or plain.shape != array.shape:
        raise error(
            "shape",
            "the length of this fold depends on data, which jax.jit and vmap do not give; reduce the elements, or map "
            "those that a filter would drop to a neutral value",
        )
    return plain
