"""Sorts in the notation, beside NumPy's stable sort. Shapes are chosen to reach each method of each back end."""

import numpy as np
import pytest

import ricci


def run(device, text, outputs=None, **arrays):
    results = ricci.Kernel(text, outputs=outputs)({name: ricci.asarray(x, device=device) for name, x in arrays.items()})
    return results.to("cpu").numpy() if outputs is None else [one.to("cpu").numpy() for one in results]


def keys(dtype, *shape):
    """Many ties, and every special value."""
    rng = np.random.default_rng(shape)
    if dtype == np.bool_:
        return rng.random(shape) < 0.5
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        x, special = rng.integers(limits.min, limits.max, shape, dtype), [limits.min, limits.max, 0, 1]
    else:
        limits = np.finfo(dtype)
        x = rng.normal(size=shape).astype(dtype)
        special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, limits.max, -limits.smallest_subnormal, 1]
    return np.where(rng.random(shape) < 0.2, rng.choice(np.array(special, dtype), shape), x)


def assert_same(got, want):
    """Zeros too have their signs."""
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def check_ranks(device, x, ranks, chosen):
    order = x.argsort(axis=1, kind="stable")[:, chosen]
    assert_same(run(device, f"p[i,r] := argsort[j](x[i,j]){ranks}", x=x), order)
    assert_same(run(device, f"y[i,r] := sort[j](x[i,j]){ranks}", x=x), np.take_along_axis(x, order, 1))


@pytest.mark.parametrize(
    "shape", [(3, 1), (3000, 7), (5, 37), (131, 1000), (3, 4000), (3, 20011), (2, 150001)], ids=str
)
def test_whole_rows(device, shape):
    check_ranks(device, keys(np.float32, *shape), "[r]", slice(None))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int32, np.int64, np.uint64, np.float16, np.float64])
def test_every_kind_of_key(device, dtype):
    for shape in (5, 300), (1, 70001):
        check_ranks(device, keys(dtype, *shape), "[r]", slice(None))


@pytest.mark.parametrize("shape", [(1200, 14), (40, 5003), (2, 200003)], ids=str)
def test_a_few_ranks(device, shape):
    x, middle = keys(np.float32, *shape), shape[1] // 2
    check_ranks(device, x, "[r+1] (r in 0:11)", slice(1, 12))
    check_ranks(device, x, "[end-r] (r in 0:12)", slice(-1, -13, -1))
    check_ranks(device, x, f"[r+{middle}] (r in 0:3)", slice(middle, middle + 3))


@pytest.mark.parametrize("pattern", ["ascending", "descending", "equal", "periodic"])
def test_inputs_that_defeat_pivots(device, pattern):
    n = np.arange(140000, dtype=np.float32)[None]
    x = {"ascending": n, "descending": -n, "equal": 0 * n + 3, "periodic": n % 64}[pattern]
    check_ranks(device, x, "[r]", slice(None))
    check_ranks(device, x, "[end-r] (r in 0:12)", slice(-1, -13, -1))
    check_ranks(device, x, "[r+70010] (r in 0:12)", slice(70010, 70022))


def test_zeros_stay_in_order_in_a_very_long_vector(device):
    x = np.resize(keys(np.float32, 1009), (1 << 23) + 5)
    y = run(device, "y[i] := sort[i](x[i])", x=x)
    np.testing.assert_array_equal(y, np.sort(x))
    assert_same(y[y == 0], x[x == 0])


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("length", [100, 9001])
def test_several_keys(device, count, length):
    x = np.round(keys(np.float64, count, length).clip(-1, 1))
    terms = ", ".join(f"x[{k},j]" for k in range(count))
    assert_same(run(device, f"p[j] := argsort[j]({terms})", x=x), np.lexsort(x[::-1]))


def test_any_axis_and_layout(device):
    x = keys(np.float32, 90, 5, 7)[::-1]
    assert_same(run(device, "y[a,b,c] := sort[a](x[a,b,c])", x=x), np.sort(x, 0, kind="stable"))
    want = x.transpose(1, 2, 0).reshape(5, -1).argsort(1, kind="stable").T
    assert_same(run(device, "p[r,b] := argsort[c,a](x[a,b,c])[r]", x=x), want)


@pytest.mark.parametrize("depth", [3, 40])
def test_nearest_neighbours(device, depth):
    x = np.random.default_rng(depth).integers(0, 3, (700, depth)).astype(np.float32)
    x[5, 0] = np.nan
    order = ((x[:300, None] - x) ** 2).sum(2).argsort(1, kind="stable")
    pairs = "sum[d]((x[i,d] - y[j,d])^2)"
    for ranks, chosen in (
        ("[r] (r in 0:10)", slice(10)),
        ("[end-r] (r in 0:3)", slice(-1, -4, -1)),
        ("[r] (r in 0:50)", slice(50)),
    ):
        assert_same(run(device, f"N[i,r] := argsort[j]({pairs}){ranks}", x=x[:300], y=x), order[:, chosen])


def test_nearest_neighbours_in_tiles(device):
    """Enough pairs for tensor cores. Each point stands six times, in tiles that are not visited in order."""
    x = np.tile(np.random.default_rng(0).integers(0, 3, (251, 128)), (6, 1))
    order = ((x * x).sum(1) - 2 * x[:251] @ x.T).argsort(1, kind="stable")
    text = "N[i,r] := argsort[j](sum[d]((x[i,d] - x[j,d])^2))[r] (r in 0:16)"
    assert_same(run(device, text, x=x.astype(np.float32)), np.tile(order[:, :16], (6, 1)))


def test_deep_distances_that_have_no_tiles_are_stored_in_blocks():
    text = "N[i,r] := argsort[j](sum[d](abs(x[i,d] - x[j,d])))[r] (r in 0:10)"
    plan = ricci.explain(text, {"x": np.zeros((8192, 128), np.float32)}, device="cuda")
    assert "selection" in plan and "float32, shape [8192, 8192]" not in plan


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_least_few_of_all_pairs_break_ties_by_position(device, dtype):
    """Tiles are visited out of order. Each row has two values, and the rarer is too rare to fill the list."""
    if dtype == np.int32:
        values = np.array([-(2**31), 1 - 2**31, 0, 2**31 - 2, 2**31 - 1], dtype)
    else:
        tiny, most = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
        values = np.array([-np.inf, -most, -1, -tiny, -0.0, 0, tiny, 1, most, np.inf, np.nan], dtype)
    rng = np.random.default_rng(1)
    low, high = values[rng.integers(0, len(values), (2, 512))]
    is_low = rng.random(1500) < 0.005
    order = np.where(is_low, low[:, None], high[:, None]).argsort(1, kind="stable")
    for ranks, chosen in (("[r]", slice(12)), ("[end-r]", slice(-1, -13, -1))):
        text = f"N[i,r] := argsort[j](c[j] ? a[i] : b[i]){ranks} (r in 0:12)"
        assert_same(run(device, text, c=is_low, a=low, b=high), order[:, chosen])


def test_median_filter(device):
    x = keys(np.float32, 40, 50)
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5)).reshape(36, 46, 25)
    got = run(device, "y[i+_,j+_] := sort[a,b](x[i+a,j+b])[12] (a in 0:5, b in 0:5)", x=x)
    assert_same(got, np.sort(windows, kind="stable")[..., 12])


def test_readers_and_updates(device):
    x = np.random.default_rng(0).normal(size=(9, 200))
    y, p = run(device, "y[i,j] := 2sort[j](x[i,j]) + j; p[i,j] := argsort[j](x[i,j])", ["y", "p"], x=x)
    assert_same(y, 2 * np.sort(x) + np.arange(200))
    assert_same(p, x.argsort())
    assert_same(
        run(device, "s[i,j] := sort[j](x[i,j]); t[r,i] := s[i,end-1-r] (r in 0:4)", x=x), np.sort(x)[:, -2:-6:-1].T
    )
    assert_same(run(device, "x[i,j] = sort[j](x[i,j])", x=x.copy()), np.sort(x))


def test_gradients(device):
    x, dy = (np.random.default_rng(seed).normal(size=(70, 90)) for seed in (0, 1))
    order = (x * x).argsort()[:, :5]
    text, arguments = "y[i,r] := sort[j](x[i,j]^2)[r] (r in 0:5)", {"x": ricci.asarray(x, device=device)}
    want = np.zeros_like(x)
    np.put_along_axis(want, order, dy[:, :5], 1)
    got = ricci.vjp(text, arguments, ricci.asarray(dy[:, :5], device=device), ["x"])["x"]
    np.testing.assert_allclose(got.to("cpu").numpy(), 2 * x * want, 1e-14)
    tangent = ricci.jvp(text, arguments, {"x": ricci.asarray(dy, device=device)})
    np.testing.assert_allclose(tangent.to("cpu").numpy(), np.take_along_axis(2 * x * dy, order, 1), 1e-14)


def test_bad_and_empty_input(device, raises):
    with raises("bounds"):
        run(device, "y := sort[i](x[i])[6]", x=np.ones(6))
    with raises("bounds"):
        run(device, "y[r] := sort[i](x[i])[k[r]]", x=np.ones(6), k=np.array([0, 6]))
    with raises("bounds"):
        run(device, "y[i] := sort[i](x[k[i]])", x=np.ones(6), k=np.arange(1000))
    with raises("type", "order"):
        run(device, "y[i] := sort[i](x[i])", x=np.ones(6, complex))
    for shape in (0, 4), (4, 0):
        assert run(device, "y[i,j] := sort[j](x[i,j])", x=np.ones(shape)).shape == shape


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_nearest_neighbours_store_no_pairs(target, named):
    distance = "sum[d]((x[i,d] - x[j,d])^2)"
    text = f"N[i,r] := argsort[j]({distance})[r] (r in 0:10)"
    if named:
        text = f"D[i,j] := {distance}; P[i,j] := argsort[j](D[i,j]); N[i,r] := P[i,r] (r in 0:10)"
    plan = ricci.explain(text, {"x": np.zeros((100000, 3), np.float32)}, device=target)
    assert "kernel 1 of 1" in plan and "temporary:" not in plan


@pytest.mark.parametrize("shape", [(4000, 5), (4, 6), (3, 3001), (2, 0)], ids=str)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_median(device, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    x[1, 2:3] = np.nan
    assert_same(run(device, "m[i] := median[j](x[i,j])", x=x), np.median(x, 1))
    whole = keys(np.int8, *shape)
    assert_same(run(device, "(median) m[i] := x[i,j]", x=whole), np.median(whole, 1))


def test_median_of_groups(device):
    rng = np.random.default_rng(0)
    group, x = rng.choice([0, 1, 2, 4, 5], 200), rng.normal(size=200)
    x[group.argmax()] = np.nan
    want = np.array([np.median(x[group == g]) if g != 3 else np.nan for g in range(6)])
    assert_same(run(device, "(median) m[g[k]] := x[k]", g=group, x=x), want)


def test_gradient_of_medians():
    arguments = {"x": np.array([3.0, -1, 5, 2]), "g": np.array([0, 1, 1, 1])}
    assert ricci.vjp("m := median[k](x[k])", {"x": arguments["x"]}, np.array(2.0), ["x"])["x"].tolist() == [1, 0, 0, 1]
    assert ricci.vjp("(median) m[g[k]] := x[k]", arguments, np.array([2.0, 7]), ["x"])["x"].tolist() == [2, 0, 0, 7]


@pytest.mark.parametrize("length", [0, 1, 100])
def test_searchsorted(device, length):
    a, v = np.sort(keys(np.float32, length)), keys(np.float64, 300).clip(-9, 9)
    assert_same(run(device, "n[i] := searchsorted(a, v[i])", a=a, v=v), np.searchsorted(a, v))


def test_searchsorted_counts_from_the_origin_and_gives_subscripts(raises):
    a, v = ricci.asarray(np.array([1.0, 3, 8]), origin=[5]), np.array([2.0, 8])
    assert ricci.eval("n[i] := searchsorted(a, v[i])", a=a, v=v).tolist() == [6, 7]
    text = "y[i] := a[searchsorted(a, v[i])] * v[i]"
    assert ricci.vjp(text, {"a": np.array([1.0, 3, 8]), "v": v}, np.ones(2), ["a"])["a"].tolist() == [0, 2, 8]
    assert ricci.jvp(text, {"a": np.array([1.0, 3, 8]), "v": v}, {"v": np.ones(2)}).tolist() == [3, 8]
    assert ricci.eval("n[i] := searchsorted(v[i])", v=v, searchsorted=lambda x: -x).tolist() == [-2, -8]
    with raises("shape", "vector"):
        ricci.eval("n := searchsorted(a, 1)", a=np.ones((2, 2)))
    with raises("type", "name"):
        ricci.eval("n[i] := searchsorted(a[i], 1)", a=np.ones(2))
