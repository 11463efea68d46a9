"""Formulas for the extents of a program's results, so that one compiled graph serves many shapes.

Ricci plans for known sizes, so the formulas are fitted to its plans for sample sizes, near and far. Each range of the
notation is the least of some rounded affine functions, and samples that far apart tell one function from several. A
size that no formula follows is left out, and the graph is compiled again when it changes. Samples prove nothing, so
each run is also checked against what its graph was promised.
"""

import math
import random
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

Point = tuple[int, ...]
Group = tuple[int, ...]
"""The positions of some sizes that change only together."""
Measure = Callable[[Point], Sequence[int] | None]
"""All the results' extents for these sizes, or None if the program refuses them."""

_MOST_DIVISOR = 64
_LONG_STEP = 20160  # a multiple of every likely stride
_FAR_SIZES = (1, 2, 3, 1021, 2**20 + 7, 2**31 + 11)
_MIXED_SAMPLES = 16


class Formula(NamedTuple):
    offset: int
    weights: tuple[int, ...]
    divisor: int

    def at(self, sizes: Sequence[Any]) -> Any:
        """For one size of each group. They may be symbolic."""
        return sum((w * size for w, size in zip(self.weights, sizes, strict=True) if w), self.offset) // self.divisor


class Unknown(NamedTuple):
    """A symbolic integer, by its position among those of a call."""

    position: int


class Promise(NamedTuple):
    """What a graph was told of the results' extents."""

    operands: tuple[Any, ...]
    """The call's sizes and numbers, each a value or an Unknown."""
    hints: Point
    groups: tuple[Group, ...]
    formulas: tuple[Formula, ...]

    def assumptions(self, sizes: Sequence[Any]) -> list[Any]:
        """The conditions under which it holds. The sizes may be symbolic."""
        leaders = {k: sizes[group[0]] for group in self.groups for k in group}
        kept = [size == leaders.get(k, self.hints[k]) for k, size in enumerate(sizes)]
        return kept + [extent >= 0 for extent in self.extents(sizes)]

    def extents(self, sizes: Sequence[Any]) -> list[Any]:
        return [formula.at([sizes[group[0]] for group in self.groups]) for formula in self.formulas]

    def is_broken(self, operands: Sequence[Any], extents: Sequence[int]) -> bool:
        """Whether it covers a run with these operands, and gives other extents."""
        sizes = [operands[self.operands.index(Unknown(k))] for k in range(len(self.hints))]
        covers = filled(self.operands, sizes) == list(operands) and all(self.assumptions(sizes))
        return covers and self.extents(sizes) != list(extents)


def filled(items: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    return [sizes[item.position] if isinstance(item, Unknown) else item for item in items]


def _replaced(point: Point, positions: Group, value: int) -> Point:
    return tuple(value if k in positions else old for k, old in enumerate(point))


def _slopes(measure: Measure, start: Point, axis: int) -> list[Fraction] | None:
    """Of each extent. The step is long enough to show a stride, unless that empties a range."""
    for step in (_LONG_STEP, 1, -1):
        before, after = measure(start), measure(_replaced(start, (axis,), start[axis] + step))
        if before is not None and after is not None and all(b or not a for a, b in zip(before, after, strict=True)):
            return [Fraction(b - a, step) for a, b in zip(before, after, strict=True)]
    return None


def _samples(start: Point, divisor: int) -> list[Point]:
    points = [start]
    for axis, size in enumerate(start):
        points += [_replaced(start, (axis,), value) for value in (*range(size, size + divisor + 1), *_FAR_SIZES, -size)]
    points += [(value,) * len(start) for value in _FAR_SIZES]
    seeded = random.Random(0)
    for _ in range(_MIXED_SAMPLES):
        points.append(tuple(size + seeded.randrange(2 ** seeded.randrange(12)) for size in start))
        points.append(tuple(seeded.choice((size, *_FAR_SIZES)) for size in start))
    return points


def _fit(measure: Measure, start: Point, extents: Sequence[int]) -> list[Formula] | None:
    """One for each extent, if they hold at every sample. Where one gives less than 0 it claims nothing."""
    columns = []
    for axis in range(len(start)):
        columns.append(_slopes(measure, start, axis) or [])
        if measure(start) and not columns[-1]:
            return None
    formulas = []
    for k, extent in enumerate(extents):
        divisor = math.lcm(*(column[k].denominator for column in columns))
        if divisor > _MOST_DIVISOR:
            return None
        weights = tuple(int(column[k] * divisor) for column in columns)
        known = [(point, found[k]) for point in _samples(start, divisor) if (found := measure(point)) is not None]
        least = extent * divisor - Formula(0, weights, 1).at(start)
        for offset in range(least, least + divisor):
            formula = Formula(offset, weights, divisor)
            if all(formula.at(point) == found or formula.at(point) < 0 for point, found in known):
                formulas.append(formula)
                break
        else:
            return None
    return formulas


def find_formulas(measure: Measure, sizes: Point, extents: Sequence[int]) -> tuple[list[Group], list[Formula]]:
    """The groups of sizes that may change, and each extent in terms of them. `extents` is `measure(sizes)`."""
    groups: list[Group] = []
    formulas = [Formula(extent, (), 1) for extent in extents]

    def admit(group: Group) -> bool:
        trial = [*groups, group]

        def measure_groups(values: Point) -> Sequence[int] | None:
            point = sizes
            for each, value in zip(trial, values, strict=True):
                point = _replaced(point, each, value)
            return measure(point)

        fitted = _fit(measure_groups, tuple(sizes[each[0]] for each in trial), extents)
        if fitted is not None:
            groups[:], formulas[:] = trial, fitted
        return fitted is not None

    bound = [k for k in range(len(sizes)) if not admit((k,))]
    for size in sorted({sizes[k] for k in bound}):
        admit(tuple(k for k in bound if sizes[k] == size))
    return groups, formulas
