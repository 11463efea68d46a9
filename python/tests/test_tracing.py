import functools
import itertools
import math
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ricci

X = np.linspace(-2, 2, 9)


@pytest.mark.parametrize(
    "function",
    [
        operator.truediv,
        operator.floordiv,
        operator.mod,
        operator.xor,
        lambda a, b: a**2 - b**-1,
        lambda a, b: 7 // b + (a << 2) + abs(~a),
        lambda a, b: max(a, b) if a and not b > 0 else -1,
        lambda a, b: sum(divmod(7, b)),
        lambda a, b: math.floor(a / b) + round(a / 2),
    ],
)
def test_operators_are_pythons(function):
    pairs = list(itertools.product([-7, 0, 5], [-2, 3]))
    a, b = np.array(pairs).T
    assert_allclose(ricci.map(function, a, b), [function(*pair) for pair in pairs], rtol=1e-15)


def test_float_division_floors():
    quotient, remainder = ricci.map(lambda v: divmod(v, -0.75), X)
    assert_array_equal(quotient, X // -0.75)
    assert_array_equal(remainder, X % -0.75)


def test_map_keeps_the_shape_and_precision():
    x = X.astype(np.float32).reshape(3, 3)
    y = ricci.map(lambda v: np.float32(0.5) * np.exp(v) if v < 0 else v * 0.1, x)
    assert y.dtype == np.float32
    assert_allclose(y, np.where(x < 0, 0.5 * np.exp(x), x * 0.1), rtol=2e-6)


def test_filter_keeps_the_order():
    assert ricci.filter(lambda v: v > 1 or v < -1.5, X).tolist() == [-2, 1.5, 2]
    kept, where = ricci.filter(lambda v, _: v > 1, X, np.arange(9))
    assert (kept.tolist(), where.tolist()) == ([1.5, 2], [7, 8])


def test_reduce(raises):
    assert_allclose(ricci.reduce(lambda a, b: ricci.math.logaddexp(a, b), X), np.logaddexp.reduce(X), rtol=1e-14)
    assert ricci.reduce(operator.add, np.arange(5), 100) == 110
    assert ricci.reduce(lambda a, b: b, np.arange(10_000)) == 9_999
    assert ricci.reduce(operator.add, X[:0], 3) == 3
    with raises("shape"):
        ricci.reduce(operator.add, X[:0])


def test_scan():
    grid = np.arange(6, dtype=np.int32).reshape(2, 3)
    assert_array_equal(ricci.scan(operator.add, grid[0]), np.cumsum(grid[0], dtype=np.int32), strict=True)
    assert_array_equal(ricci.scan(operator.add, grid, axis=-2), grid.cumsum(0))
    assert ricci.scan(operator.mul, (2, 3, 4), 1, exclusive=True).tolist() == [1, 2, 6]


def test_a_tuple_of_arrays_folds_tuples():
    def compose(left, right):
        return left[0] * right[0], left[1] * right[0] + right[1]

    gain, offset = X / 4 + 1, X
    steps = list(zip(gain, offset, strict=True))
    assert_allclose(np.transpose(ricci.scan(compose, (gain, offset))), list(itertools.accumulate(steps, compose)))
    assert_allclose(ricci.reduce(compose, (gain, offset)), functools.reduce(compose, steps))


def test_records_and_captured_arrays():
    bodies = np.array([(2, [1, 3]), (5, [0, 2])], [("mass", "f8"), ("cell", "i8", 2)])
    table = ricci.asarray([10.0, 20, 30, 40])
    assert ricci.map(lambda b: b.mass * sum(table[k] for k in b["cell"]), bodies).tolist() == [120, 200]


def test_while_loop():
    def collatz_steps(n):
        return ricci.while_loop(
            (n, 0), lambda s: s[0] != 1, lambda s: (3 * s[0] + 1 if s[0] % 2 else s[0] // 2, s[1] + 1)
        )[1]

    assert ricci.map(collatz_steps, np.array([1, 6, 27])).tolist() == [0, 8, 111]


def test_a_plain_function_sees_its_captures_and_a_function_object_is_traced_once():
    traces = []

    def scale(v):
        traces.append(v)
        return v * factor

    factor, fixed = 3, ricci.Function(scale)
    assert ricci.eval("s := f(x[i])", x=[1, 2], f=fixed) == 9
    assert ricci.eval("s := f(x[i])", x=[1, 2], f=scale) == 9
    factor = 5
    assert ricci.eval("s := f(x[i])", x=[1, 2], f=scale) == 15
    count = len(traces)
    assert ricci.map(fixed, [1, 2]).tolist() == [3, 6] and len(traces) == count


def test_registered_functions_and_overrides():
    ricci.register_function(ricci.Function(lambda v: ricci.math.exp(v) + 1, "exp_plus_one"))
    mine = ricci.Overrides().replace("exp", "cpu", "float64", lambda v: 10 * v)
    assert ricci.eval("s := exp_plus_one(x[i])", {"x": [2.0]}, overrides=mine) == 21


def test_math_takes_numbers_and_arrays():
    assert ricci.math.hypot(3, 4.0) == 5
    assert_allclose(ricci.math.logaddexp(X, ricci.math.pi), np.logaddexp(X, np.pi), rtol=1e-14)
    assert ricci.map(lambda v: ricci.math.where(v > 0, ricci.math.sqrt(4.0), v), X[3:6]).tolist() == [-0.5, 0, 2]


def test_every_math_function_is_in_the_library():
    names = [name for name, each in vars(ricci.math).items() if "math library's" in (each.__doc__ or "")]
    assert len(names) > 80
    for name in names:
        with pytest.raises(ricci.TypeError):
            ricci.map(lambda v, name=name: getattr(ricci.math, name)((v, v)), X)


def test_what_cannot_be_traced(raises):
    with raises("trace", "ricci.math"):
        ricci.map(lambda v: math.exp(v), X)
    with raises("trace", "ricci.Array"):
        ricci.map(lambda v: [1.0, 2.0][v], [0])
    with raises("trace", "makes an array"):
        ricci.map(lambda v: v * ricci.scan(max, X), X)
    with raises("type", "no parts"):
        ricci.map(lambda v: sum(v), X)
    with raises("type", "NoneType"):
        ricci.map(lambda v: None, X)
    with pytest.raises(KeyError):
        ricci.eval("s := f(x[i])", x=X, f=lambda v: {}["missing"])
    kept = []
    ricci.map(lambda v: kept.append(v) or v, X)
    with raises("trace"):
        kept[0] + 1


def test_folds_are_explained_and_compiled_ahead():
    x = np.arange(7.0)

    def work():
        return ricci.map(lambda v: ricci.math.sin(v) * ricci.math.tanh(v), x)

    assert "IR:" in ricci.explain(work, ir=True) and "IR:" not in ricci.explain(work)
    ricci.compile(work)
    before = ricci.cache_info()
    assert np.allclose(work(), np.sin(x) * np.tanh(x))
    assert all(ricci.cache_info()[count] == before[count] for count in ("compiled", "loaded_from_disk"))
