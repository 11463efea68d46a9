"""What a framework's graph knows of a pipeline. It lies below both, since a pipeline's folds call on the graph."""

from typing import Any


class Steps:
    """`type(self)(*self._steps)` makes an equal one."""

    __slots__ = ("_steps",)

    def __init__(self, *steps: tuple[Any, ...]) -> None:
        self._steps = steps
