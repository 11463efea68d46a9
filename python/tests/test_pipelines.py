"""Lazy pipelines, against NumPy and plain Python."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ricci

X = np.array([3.0, -1, 4, -1, 5, 9, -2, 6])
GRID = np.array([[3, -1, 4, 1], [5, 9, -2, 6], [5, 3, 5, 8]])


def host(result):
    return tuple(map(host, result)) if isinstance(result, tuple) else np.asarray(ricci.asarray(result).numpy())


@pytest.fixture
def on(device):
    return lambda array, **layout: ricci.asarray(np.array(array), device=device, **layout)


def test_a_pipeline_is_lazy_and_is_one_kernel():
    traces = []
    pipeline = ricci.source(X).map(lambda v: traces.append(v) or v * v).filter(lambda v: v > 2)
    assert not traces
    assert pipeline.sum() == 171
    assert "kernel 1 of 1" in ricci.explain(pipeline.sum)


TRANSDUCERS = [
    (lambda p: p.map(lambda v: 2 * v - 3), lambda s: [2 * v - 3 for v in s]),
    (lambda p: p.filter(lambda v: v % 3 != 0), lambda s: [v for v in s if v % 3]),
    (lambda p: p.take(11), lambda s: s[:11]),
    (lambda p: p.drop(3), lambda s: s[3:]),
    (lambda p: p.take_while(lambda v: v != 7), lambda s: list(itertools.takewhile(lambda v: v != 7, s))),
    (lambda p: p.drop_while(lambda v: v < 5), lambda s: list(itertools.dropwhile(lambda v: v < 5, s))),
    (lambda p: p.stride(3), lambda s: s[::3]),
    (lambda p: p.dedupe(), lambda s: [v for v, _ in itertools.groupby(s)]),
    (lambda p: p.adjacent().map(operator.sub), lambda s: [a - b for a, b in itertools.pairwise(s)]),
    (lambda p: p.windows(3, 2).map(lambda w: sum(w)), lambda s: [sum(s[k : k + 3]) for k in range(0, len(s) - 2, 2)]),
    (lambda p: p.enumerate().map(lambda k, v: k + v), lambda s: [k + v for k, v in enumerate(s)]),
    (lambda p: p.flat_map(lambda v: ricci.iota(v % 3)), lambda s: [k for v in s for k in range(v % 3)]),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_pipelines(on, seed):
    rng = np.random.default_rng(seed)
    expected = rng.integers(-4, 9, rng.integers(0, 40)).tolist()
    pipeline = ricci.source(on(np.array(expected, np.int64)))
    for k in (seed, *rng.integers(0, len(TRANSDUCERS), 2)):
        pipeline, expected = TRANSDUCERS[k][0](pipeline), TRANSDUCERS[k][1](expected)
    for _ in range(3):  # traced, recorded, and called again
        assert pipeline.collect().tolist() == expected
        assert pipeline.sum().item() == sum(expected)


def test_folds(on):
    x = ricci.source(on(X))
    assert_allclose(host((x.prod(), x.mean(), x.logsumexp())), (X.prod(), X.mean(), np.logaddexp.reduce(X)))
    assert host(x.extrema()) == (-2, 9) == (x.min().item(), x.max().item())
    assert host(x.findmin()) == (-2, 6) and x.argmax().item() == 5
    assert host(x.reduce(ricci.tee("+", lambda a, b: b))) == (23, 6)
    assert host((x.count(), x.count(lambda v: v < 0))) == (8, 3)
    assert host((x.any(lambda v: v > 8), x.all(lambda v: v > 0), x.is_sorted())) == (True, False, False)
    assert host((x.find_first(lambda v: v < 0), x.find_last(lambda v: v < 0))) == (1, 6)
    assert x.find_all(lambda v: v < 0).tolist() == [1, 3, 6]
    assert_array_equal(host(x.exclusive_scan("+", 1)), 1 + X.cumsum() - X)
    assert_array_equal(host(x.histogram(3, -3, 9)), np.histogram(X, 3, (-3, 9))[0])
    keys = on([0, 0, 2, 2, 2, 1, 0, 0])
    assert ricci.zip(keys, x).group_by(3, "+").tolist() == [6, 9, 8]
    assert [part.tolist() for part in ricci.reduce_by_key(keys, x, "max")] == [[0, 2, 1, 0], [3, 5, 9, 6]]
    assert ricci.cartesian_product(ricci.iota(2), x).map(lambda k, v: k * v).sum().item() == 23


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_along_an_axis(on, axis):
    grid = on(GRID)
    for name in ("sum", "prod", "mean", "min", "max", "argmin", "argmax"):
        assert_allclose(host(getattr(ricci, name)(grid, axis=axis)), getattr(GRID, name)(axis))
    assert_array_equal(host(ricci.findmax(grid, axis=axis)), (GRID.max(axis), GRID.argmax(axis)))
    assert_array_equal(host(ricci.all(grid, lambda v: v > 0, axis=axis)), (GRID > 0).all(axis))
    assert_array_equal(host(ricci.count(grid, lambda v: v > 3, axis=axis)), (GRID > 3).sum(axis))
    first = np.where((GRID > 5).any(axis), (GRID > 5).argmax(axis), -1)
    assert_array_equal(host(ricci.find_first(grid, lambda v: v > 5, axis=axis)), first)
    assert_array_equal(host(ricci.is_sorted(grid, axis=axis)), (np.diff(GRID, axis=axis) >= 0).all(axis))
    assert_array_equal(host(ricci.source(grid).filter(lambda v: v > 1).sum(axis)), GRID.sum(axis, where=GRID > 1))


def test_several_axes_and_bad_ones(raises):
    cube = np.arange(24).reshape(2, 3, 4)
    assert_array_equal(ricci.sum(cube, axis=(0, 2)), cube.sum((0, 2)))
    assert ricci.sum(X, axis=0) == 23
    with raises("shape", "no axis 3"):
        ricci.sum(cube, axis=3)
    with raises("shape", "twice"):
        ricci.sum(cube, axis=(0, -3))
    with raises("type", "axis"):
        ricci.sum(cube, axis=0.5)


def test_indices(on):
    flags = on(GRID > 5, origin=(-1, 10))
    for found in (
        ricci.indices(flags).map(lambda i, j: flags[i, j]).findmax(),
        ricci.indices(flags).map(lambda index: flags[index]).findmax(),
        ricci.zip(flags, ricci.indices(flags)).findmax(),
    ):
        assert [part.tolist() for part in found] == [True, [0, 11]]
    grid = on(GRID)
    assert_array_equal(host(ricci.indices(grid).filter(lambda at: grid[at] > 5).collect()), np.argwhere(GRID > 5))


def test_map_broadcasts(on, raises):
    column, row = np.arange(3.0).reshape(3, 1), np.arange(4.0)
    assert_array_equal(host(ricci.map(lambda a, b: a * 10 + b, on(column), on(row))), column * 10 + row)
    assert ricci.map(operator.mul, row.astype(np.float32), 2.5).dtype == np.float32
    with raises("shape", "[4]", "[3]"):
        ricci.map(operator.add, row, row[:3])


def test_for_each_stores_to_what_it_captures(on):
    grid, rows, counts = on(GRID), on(np.zeros(3, np.int64)), on(np.zeros(2, np.int32))

    def body(i):
        rows[i] = ricci.source(grid[i]).filter(lambda v: v > 0).sum() + ricci.max(grid[:, i])
        ricci.for_loop(0, 4, lambda j: ricci.atomic_add(counts[grid[i, j] % 2], 1))

    ricci.for_each(ricci.iota(3), body)
    assert rows.tolist() == [13, 29, 26] and counts.tolist() == [4, 8]


def test_numpy_arrays_take_traced_subscripts(raises):
    out, most, table = np.zeros(8), np.zeros(1), {"x": X}

    def read(i):
        return table["x"][i]

    def body(i):
        out[i] += read(i) * X[-1]
        ricci.atomic_max(most[0], read(i))

    ricci.for_each(range(8), body)
    assert_array_equal(out, 6 * X)
    assert most[0] == 9
    assert ricci.map(lambda i: X[i] / X.max() + len(X) + np.sum(X[:2]), [5]).tolist() == [11]
    assert ricci.slices(GRID).map(lambda row: row[0] * ricci.sum(row)).collect().tolist() == [21, 90, 105]
    with raises("bounds", "8"):
        ricci.map(lambda i: X[i], [8])
    with raises("trace", "traced function"):
        ricci.atomic_add(out, 0, 1)


def test_traced_slices_and_tuples_are_sources():
    starts = np.array([0, 3, 3, 8])
    assert ricci.iota(3).map(lambda i: X[starts[i] : starts[i + 1]].sum()).collect().tolist() == [6, 0, 17]
    assert ricci.source(X[:2]).flat_map(lambda v: (v, 0, -v)).collect().tolist() == [3, 0, -3, -1, 0, 1]
    assert ricci.source(X).windows(4, 4).map(lambda w: ricci.max(w)).collect().tolist() == [4, 9]


def test_for_loop():
    horner = ricci.map(lambda v: ricci.for_loop(0, 8, 0.0, lambda k, total: total * v + X[k]), [0.5, 2.0])
    assert_allclose(horner, np.polyval(X, [0.5, 2]))


@pytest.mark.parametrize("fold", ["sum", "collect", "findmax", "take"])
@pytest.mark.parametrize("filtered", [False, True])
def test_a_map_stores_once_for_each_element(on, fold, filtered):
    r, visits = on(X), on(np.zeros(8, np.int32))

    def update(i):
        r[i] -= 1
        visits[i] += 1
        return r[i] * r[i]

    chosen = np.arange(8) % 3 != 0 if filtered else np.full(8, True)
    pipeline = ricci.iota(8).filter(lambda i: i % 3 != 0) if filtered else ricci.iota(8)
    for count in (1, 2, 3):
        squares = (X - count)[chosen] ** 2
        if fold == "take":
            result, expected = (
                pipeline.map(update).adjacent().take(2).map(operator.add).sum(),
                squares[[0, 1, 1, 2]].sum(),
            )
        else:
            result = getattr(pipeline.map(update), fold)()
            expected = {"sum": squares.sum(), "collect": squares, "findmax": (squares.max(), squares.argmax())}[fold]
        assert_array_equal(host(result), expected)
        assert_array_equal(host(visits), count * chosen)


def test_a_reduction_and_its_stores_are_one_kernel():
    x, y = np.arange(100_000.0), np.zeros(100_000)

    def double(i):
        y[i] = 2 * x[i]
        return y[i] * x[i]

    pipeline = ricci.iota(x.size).map(double)
    assert "kernel 1 of 1" in ricci.explain(pipeline.sum)
    assert pipeline.sum() == 2 * x @ x
    assert_array_equal(y, 2 * x)


def test_a_kept_pipeline_is_not_traced_again_until_a_capture_changes(monkeypatch):
    x, weights, scale, offsets = X.copy(), np.ones(8), 2.0, [1.0]
    pipeline = ricci.enumerate(x).map(lambda k, v: scale * v * weights[k] + offsets[0])
    assert [pipeline.sum(), pipeline.sum()] == [54, 54]
    x[0] = weights[0] = 4
    with monkeypatch.context() as patch:
        patch.setattr(ricci._core, "fold_reduce", None)
        assert pipeline.sum() == 80
    scale = 3.0
    assert [pipeline.sum() for _ in range(3)] == [116] * 3
    offsets[0] = 0.0
    assert pipeline.sum() == 108


def test_a_kept_pipeline_sees_what_no_guard_can_watch():
    class Settings:
        scale = 1.0

    settings, weights = Settings(), np.ones(2)
    pipelines = ricci.source(X).map(lambda v: v * settings.scale), ricci.source(X).map(lambda v: v * weights[1])
    table = {}
    look_up = table.get
    pipelines += ricci.source(X).map(lambda v: v * look_up("scale")), ricci.source([X]).map(lambda v: v * weights[1])
    for scale in range(5):
        settings.scale = weights[1] = table["scale"] = scale
        assert [pipeline.sum() for pipeline in pipelines] == [23 * scale] * 4


def test_fold_kernel(on, raises):
    traces = []

    @ricci.fold_kernel
    def energy(x, w, c):
        traces.append(x.shape)
        return ricci.enumerate(x).filter(lambda _, v: v > 0).map(lambda k, v: c * w[k % 2] * v * v).sum()

    w = np.array([1.0, 2])
    assert [energy(on(X), on(w), c).item() for c in (1.0, 0.5)] == [284, 142] and len(traces) == 1
    assert energy(X.astype(np.float32), w.astype(np.float32), 1.0).dtype == np.float32
    gradients = energy.vjp({"x": on(X), "w": on(w), "c": 1.0}, on(1.0), ["w", "c"])
    assert gradients["w"].tolist() == [50, 117] and gradients["c"].item() == 284

    def scale(x, y):
        def body(i):
            y[i] = 2 * x[i]

        ricci.for_each(len(x), body)

    y = on(np.zeros(8))
    ricci.fold_kernel(scale, ["y"])(on(X), y)
    assert_array_equal(host(y), 2 * X)
    with raises("name", "stores to its argument y"):
        ricci.fold_kernel(scale)(X, X.copy())
    with raises("trace", "hold no elements"):
        ricci.fold_kernel(lambda x: ricci.sum(x).item())(X)


def test_a_number_or_a_result_has_arithmetic_in_a_function():
    @ricci.fold_kernel
    def spread(x, c):
        mean = ricci.mean(x)
        return ricci.source(x).map(lambda v: (1 - ricci.math.abs(c)) * (v / mean) + (10 if c == 0.5 else -mean)).sum()

    assert_allclose([spread(X, 0.5), spread(X, 0.0)], [84, 8 - 23])


def test_a_captured_array_leaves_the_kind_of_result_alone():
    table = ricci.asarray(X)
    pipeline = ricci.source(np.array([2, 0])).map(lambda i: table[i])
    for _ in range(3):
        assert_array_equal(pipeline.collect(), [4.0, 3], strict=True)
        assert isinstance(pipeline.sum(), np.ndarray)


def test_philox(device, raises):
    def draws(i):
        rng = ricci.Philox(42, i)
        return rng(), rng.uniform(), rng.uniform(dtype="float64"), rng.integer(-3, 4), rng.uniform(1, 3, "float64")

    traced = host(ricci.iota(50).map(draws).collect(device=device))
    assert [part.dtype for part in traced] == [np.uint32, np.float32, np.float64, np.int64, np.float64]
    assert_array_equal(np.transpose(traced), [draws(i) for i in range(50)])
    normal = host(ricci.iota(20_000).map(lambda i: ricci.Philox(1, i).normal()).collect(device=device))
    assert abs(normal.mean()) < 0.03 and abs(normal.std() - 1) < 0.03
    with raises("type", "integers"):
        ricci.Philox(0.5)


def test_register_reducer(raises):
    ricci.register_reducer("hypotenuse", ricci.math.hypot, 0.0)
    assert ricci.source([3.0, 4]).reduce("hypotenuse") == 5 == ricci.eval("s := hypotenuse[i](x[i])", x=[3.0, 4])
    assert ricci.source(X[:0]).reduce("hypotenuse") == 0
    with raises("name", "hypotenuse"):
        ricci.source(X).reduce("hypotenus")


def test_a_kept_pipeline_sees_what_its_functions_read_on_the_host():
    numbers, line = np.array([1.0, 3]), np.poly1d([1.0, 0])
    x = ricci.asarray(numbers)

    def scaled(v, factor=1):
        return v * factor

    functions = [lambda v: v * x.numpy()[0], lambda v: v * line(1.0), scaled]
    pipelines = [ricci.source(x).map(function) for function in functions]
    for _ in range(3):
        assert [pipeline.sum().item() for pipeline in pipelines] == [4, 4, 4]
    numbers[0], line[1], scaled.__defaults__ = 2, 3, (4,)
    assert [pipeline.sum().item() for pipeline in pipelines] == [10, 15, 20]


def test_a_kept_pipeline_finds_its_length_on_the_reference_device():
    positives = ricci.source(X).filter(lambda v: v > 0)
    for _ in range(3):
        assert_array_equal(positives.collect(device="reference"), X[X > 0])


def test_a_read_on_the_host_does_not_miss_a_store(raises):
    y = np.zeros((2, 2))

    def totals(i):
        y[0][i] = 5
        y[1, i] = y.sum()

    def stores_and_reads(i):
        y[i, i] = 5
        return y[0, 0]

    with raises("trace", "reads it on the host"):
        ricci.for_each(2, totals)
    with raises("trace", "reads it on the host"):
        ricci.iota(1).map(stores_and_reads).sum()


def test_a_loop_cannot_count_in_a_python_variable(raises):
    count = 0

    def count_positive(v):
        nonlocal count
        if v > 0:
            count += 1

    def thrice(v):
        total = [0]
        ricci.for_loop(0, 3, lambda _: total.__setitem__(0, total[0] + 1))
        return v * total[0]

    with raises("trace", "loop's state"):
        ricci.for_each(X, count_positive)
    with raises("trace", "loop's state"):
        ricci.map(thrice, X)


class Tally:
    def __init__(self, array):
        self.count, self.array = 0, array

    def add(self, _):
        self.count += 1


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_body_may_not_change_an_array_or_an_object_on_the_host(raises, library, shape):
    zeros = pytest.importorskip(library).zeros
    y, out, tally = zeros(shape), zeros(3), Tally(zeros(2))

    def whole(_):
        nonlocal y
        y += 1

    def beside_a_store(i):
        alias = y
        alias += 1
        out[i] = 1

    def by_a_method(i):
        y.fill(7) if library == "numpy" else y.fill_(7)
        out[i] = 1

    def by_an_attribute(_):
        tally.array[0] += 1

    for body in (whole, beside_a_store, by_a_method, by_an_attribute, tally.add, lambda i: tally.add(i)):
        with raises("trace", "not run for each element"):
            ricci.for_each(3, body)

    def store(i):
        tally.array[i] = i + 5

    if library == "torch":
        ricci.for_each(2, store)
        assert tally.array.tolist() == [5, 6]


def test_a_result_may_not_depend_on_what_its_function_assigns(raises):
    count = 0

    def numbered(v):
        nonlocal count
        count += 1
        return v + count

    def counted(v):
        nonlocal count
        count += 1
        return v + 3

    assert ricci.map(counted, X).tolist() == (X + 3).tolist()
    for call in (lambda: ricci.map(numbered, X), lambda: ricci.eval("y[i] := f(x[i])", f=numbered, x=X)):
        with raises("trace", "outside state"):
            call()


def test_a_number_must_fit_what_it_meets_in_a_function(on, raises):
    x, add = on(np.array([1, 2], np.uint8)), ricci.Function(lambda a, b: a + 4 * b // 2)
    for call in (
        lambda n: ricci.eval("y[i] := f(x[i], n)", f=add, x=x, n=n),
        lambda n: ricci.eval(f"y[i] := f(x[i], {n})", f=add, x=x),
        lambda n: ricci.map(lambda v: add(v, n), x),
    ):
        assert call(100).tolist() == [201, 202]
        with raises("type", "300", "does not fit"):
            call(150)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: ricci.iota(n).map(lambda i: x[i] + i).collect(),
        lambda x, n: ricci.enumerate(x).take(n).map(lambda pair: pair[0] + pair[1]).collect(),
        lambda x, n: ricci.map(lambda v: ricci.for_loop(0, n, v, lambda i, _: v + i), x),
    ],
)
def test_a_position_must_fit_what_it_meets(on, raises, call):
    x = on(np.ones(300, np.uint8))
    assert call(x, 200).tolist()[-1] == 200
    with raises("type", "does not fit in the uint8"):
        call(x, 300)


THRESHOLD = 0


def test_a_new_pipeline_sees_its_own_array_and_the_globals(on, monkeypatch):
    for threshold, values in [(0, X)] * 3 + [(4, X)] * 3 + [(4, -X), (4, X[:5]), (4, X.astype(np.int8))]:
        monkeypatch.setitem(globals(), "THRESHOLD", threshold)
        total = ricci.source(on(values)).filter(lambda v: v > THRESHOLD).map(lambda v: v * v).sum()
        assert host(total) == (values[values > threshold].astype(float) ** 2).sum()
    for origin in (0, 0, 0, 7):
        assert host(ricci.argmax(on(X, origin=[origin]))) == X.argmax() + origin


def test_a_traced_bound_of_a_slice_counts_from_the_end():
    heads, tails = ricci.iota(-3, 3).map(lambda k: (X[:k].sum(), X[k:].sum())).collect()
    assert heads.tolist() == [X[:k].sum() for k in range(-3, 3)]
    assert tails.tolist() == [X[k:].sum() for k in range(-3, 3)]


def test_a_product_has_one_rounding(on):
    x = on(np.random.default_rng(0).normal(size=500).astype(np.float32))
    function = ricci.Function(lambda v: v * 0.3)

    @ricci.fold_kernel
    def excess(x):
        greatest = ricci.source(x).map(lambda v: v * 0.3).max()
        return ricci.source(x).map(lambda v: v * 0.3 - greatest).max()

    assert excess(x).item() == 0
    assert not host(ricci.map(lambda v: function(v) - v * 0.3, x)).any()
