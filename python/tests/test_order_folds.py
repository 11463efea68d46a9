"""The folds that sort, search and group, beside NumPy."""

import itertools

import numpy as np
import pytest
from test_order import assert_same, keys

import ricci


def call(device, fold, *arguments, **named):
    def there(x):
        if isinstance(x, tuple):
            return tuple(map(there, x))
        return ricci.asarray(x, device=device) if isinstance(x, np.ndarray) else x

    def here(result):
        return tuple(map(here, result)) if isinstance(result, tuple) else result.to("cpu").numpy()

    return here(fold(*there(arguments), **named))


@pytest.mark.parametrize("axis", [-1, 0, 1, None])
def test_sort_along_an_axis(device, axis):
    x = keys(np.float32, 20, 3, 50)
    assert_same(call(device, ricci.sort, x, axis=axis), np.sort(x, axis, kind="stable"))
    assert_same(call(device, ricci.argsort, x, axis=axis), np.argsort(x, axis, kind="stable"))


def test_keys_tuples_and_pipelines(device):
    a, b = keys(np.int8, 3000) // 16, keys(np.float64, 3000)
    order = np.lexsort((b, a))
    for got, want in zip(call(device, ricci.sort, (a, b)), (a[order], b[order]), strict=True):
        assert_same(got, want)
    assert_same(call(device, ricci.sort, b, key=abs), b[np.argsort(abs(b), kind="stable")])
    assert_same(call(device, ricci.argsort, (a, b), key=lambda a, b: (b > 0, -a)), np.lexsort((-a, b > 0)))
    assert_same(
        call(device, lambda b: ricci.source(b).filter(lambda v: v < 1).sort(), b), np.sort(b[b < 1], kind="stable")
    )


@pytest.mark.parametrize("length", [5, 1003])
def test_comparators(device, length):
    x = np.random.default_rng(0).integers(0, 100, (2, length))
    assert_same(call(device, ricci.argsort, x, less=lambda a, b: a % 7 > b % 7), np.argsort(-(x % 7), kind="stable"))
    by_digits = lambda a, b: (a % 10 < b % 10) | ((a % 10 == b % 10) & (a > b))  # noqa: E731
    assert_same(call(device, ricci.argsort, x, less=by_digits), np.lexsort((-x, x % 10)))
    chaos = call(device, ricci.argsort, x, less=lambda a, b: (a * 31 + b * 17) % 3 == 0)
    assert_same(np.sort(chaos), np.tile(np.arange(length), (2, 1)))


@pytest.mark.parametrize(("shape", "k"), [((9, 40), 40), ((9, 40), 0), ((3, 70000), 7)])
def test_top_k(device, shape, k):
    x = keys(np.float32, *shape)
    order = np.lexsort((-x, ~np.isnan(x)))[:, :k]
    values, positions = call(device, ricci.top_k, x, k)
    assert_same(positions, order)
    assert_same(values, np.take_along_axis(x, order, 1))


@pytest.mark.parametrize("sizes", [(0, 9), (9, 0), (300, 1001)], ids=str)
def test_searchsorted_and_merge(device, sizes):
    a, b = (np.sort(keys(np.float32, size), kind="stable") for size in sizes)
    assert_same(call(device, ricci.searchsorted, a, b[::-1]), np.searchsorted(a, b[::-1]))
    assert_same(call(device, ricci.merge, a, b), np.sort(np.concatenate([a, b]), kind="stable"))


# Many elements with few keys take the hash table, and the rest a sort.
@pytest.mark.parametrize(("count", "distinct"), [(0, 1), (500, 60), (40000, 5), (150000, 15000), (40000, 40000)])
@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_groups(device, dtype, count, distinct):
    rng = np.random.default_rng(count)
    x, values = rng.choice(keys(dtype, distinct), count), rng.integers(0, 1000, count)
    found, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
    same = np.testing.assert_array_equal
    same(call(device, ricci.unique, x), found, strict=True)
    for fold, second in (ricci.unique_counts, counts), (ricci.unique_inverse, inverse):
        got = call(device, fold, x)
        same(got[0], found), same(got[1], second)
    got, sums = call(device, ricci.group_by, x, values, "+")
    same(got, found), same(sums, np.bincount(inverse, values))
    last = np.zeros(len(found), int)
    last[inverse] = values
    same(call(device, ricci.group_by, x, values, lambda a, b: b)[1], last)
    order = np.lexsort((values, inverse))
    same(call(device, ricci.group_by, x, values, "argmin")[1], order[np.cumsum(counts) - counts])


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_groups_of_pairs(device, dtype):
    pairs = np.random.default_rng(0).integers(-3, 4, (2, 40000)).astype(dtype)
    found, counts = np.unique(pairs, axis=1, return_counts=True)
    got, totals = call(device, ricci.group_by, tuple(pairs), np.ones(40000, int), "+")
    np.testing.assert_array_equal(got, found), np.testing.assert_array_equal(totals, counts)


def test_keys_chosen_to_collide(device):
    def with_hash(bits):
        folded = bits * pow(0xD6E8FEB86659FD93, -1, 1 << 64) % (1 << 64)
        return (folded ^ folded >> 32) * pow(0x9E3779B97F4A7C15, -1, 1 << 64) % (1 << 64)

    distinct = np.array([with_hash(k) for k in range(1000)], np.uint64)
    assert_same(call(device, ricci.unique, np.tile(distinct, 40)), np.sort(distinct))


def test_scan_by_key(device):
    rng = np.random.default_rng(0)
    runs, values = np.cumsum(rng.random(5000) < 0.1) % 3, rng.integers(0, 9, 5000)
    groups = itertools.groupby(zip(runs, values, strict=True), lambda pair: pair[0])
    want = np.concatenate([np.cumsum([value for _, value in group]) for _, group in groups])
    assert_same(call(device, ricci.scan_by_key, runs, values, "+"), want)
    assert_same(call(device, ricci.scan_by_key, runs, values, "+", 100), want + 100)


def test_gradients_of_folds(device):
    torch = pytest.importorskip("torch")
    x = torch.tensor([3.0, -1, 5, 2], device=device, requires_grad=True)
    weights, key = torch.tensor([1.0, 10, 100, 1000], device=device), torch.tensor([7, 10**12, 7, -1], device=device)

    def gradient(y):
        return torch.autograd.grad(y @ weights[: len(y)], x)[0].tolist()

    assert gradient(ricci.sort(x)) == [100, 1, 1000, 10]
    assert gradient(ricci.top_k(x, 2)[0]) == [10, 0, 1, 0]
    assert gradient(ricci.group_by(key, x, "+")[1]) == [10, 100, 10, 1]
    assert ricci.unique_inverse(x)[1].tolist() == [2, 0, 3, 1]


def test_bad_input(raises):
    x = np.ones((2, 3))
    for k in -1, 4, 10**30:
        with raises("bounds"):
            ricci.top_k(x, k)
    with raises("shape"):
        ricci.sort(x, axis=2)
    with raises("shape", "vector"):
        ricci.searchsorted(x, x)
    for fold in ricci.sort, ricci.unique, lambda z: ricci.searchsorted(z, z):
        with raises("type", "order"):
            fold(np.ones(3, complex))
    assert ricci.sort(np.array([2j, 1]), key=abs).tolist() == [1, 2j]
