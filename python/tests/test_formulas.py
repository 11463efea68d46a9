"""The formulas that range inference finds for one call give the shapes that real calls with other sizes have."""

import operator
import random

import numpy as np
import pytest

import ricci
from ricci import _core

OPERATIONS = {"add": operator.add, "multiply": operator.mul, "floor_divide": operator.floordiv, "min": min, "max": max}


def predicted(forecast, arguments):
    """None if a condition fails."""
    steps, extents, zeros = forecast.steps, forecast.extents, forecast.zeros
    values = []
    for op, a, b, name in steps:
        if op in OPERATIONS:
            if op == "floor_divide" and values[b] == 0:
                return None
            values.append(OPERATIONS[op](values[a], values[b]))
        else:
            assert op in ("number", "extent", "argument")
            values.append(a if op == "number" else arguments[name].shape[a] if op == "extent" else arguments[name])
    return None if any(values[zero] for zero in zeros) else tuple(values[step] for step in extents[0])


def random_program(dice):
    def number():
        return dice.choice(["1", "2", "$n", "($n ÷ 2)", "min($n, 3)", "($n & 2)", "mod(size(b,0), 3)", "abs($n - 2)"])

    def subscript(indices):
        index = dice.choice(indices)
        forms = [
            index,
            index,
            f"{index}+{number()}",
            f"2{index}-1",
            f"end-{index}",
            f"{number()}*{index}",
            "i+j",
            "3i-j",
        ]
        form = dice.choice(forms)
        return f"pad({form}, {number()}, 1)" if dice.random() < 0.2 else form

    def statement(target, sources):
        left = dice.choice(["i", "i+_", "i+j+_", "2i+_", "i+_,j+_" if target == "y" else "i"])
        given = dice.choice(["", "", f" (j in 0:{number()})", " (j in axes(b,0))", f" (i in 1:size(a,0)-{number()})"])
        return f"{target}[{left}] := {dice.choice(sources)}[{subscript('i')}] * b[{subscript('ij')}]{given}"

    return f"{statement('t', 'a')}; {statement('y', 'at')}"


def shape_of(kernel, arguments):
    try:
        return kernel(arguments).shape
    except ricci.Error:
        return None


def test_formulas_hold_for_other_sizes():
    dice, compared, served = random.Random(1), 0, 0
    for _ in range(200):
        kernel, forecast = ricci.Kernel(random_program(dice)), None
        for _ in range(6):
            everything = {name: ricci.asarray(np.ones(dice.randrange(9)), device="reference") for name in "ab"} | {
                "n": dice.randrange(5)
            }
            arguments = {name: everything[name] for name in kernel.inputs}
            if (shape := shape_of(kernel, arguments)) is None:
                continue
            if forecast is None:
                forecast = _core.forecast(kernel, arguments)
                assert predicted(forecast, arguments) == shape, kernel
            else:
                compared += 1
                served += predicted(forecast, arguments) is not None
                assert predicted(forecast, arguments) in (shape, None), kernel
    assert served > 100 and served > compared / 2


@pytest.mark.parametrize("text", ["H[p[n], j] := x[n,j]", "H[i, j] := x[0,j] (i in 0:p[0])"])
def test_only_an_extent_that_depends_on_data_is_unknown(text):
    *_, steps, (extents,), _ = _core.forecast(ricci.Kernel(text), {"p": np.zeros(3, int), "x": np.ones((3, 4))})
    unknown = []
    for op, a, b, _ in steps:
        unknown.append(op == "unknown" or (op in OPERATIONS and (unknown[a] or unknown[b])))
    assert [unknown[step] for step in extents] == [True, False]
