"""What a range that depends on indices means at its edges, and what bad offsets do."""

import numpy as np
import pytest
from test_ragged import INF, NAN, anywhere, host, placed, run, same  # noqa: F401

import ricci

CSR = "(k in p[i]:p[i+1])"
SEGMENTS = {"v": [3.0, 1, 5, 2, NAN], "p": [0, 2, 2, 4], "c": [1, 0, 1, 2, -1], "x": [1.0, 2, 4], "n": [2, 0, 3]}
MOST = np.iinfo(np.int64).max

VALUES = [
    (f"(argmax) a[i] := v[k] {CSR}", [0, MOST, 2]),
    (f"(mean) m[i] := v[k] {CSR}", [2, NAN, 3.5]),
    (f"(mean) m := v[k] {CSR}", 2.75),
    (f"m[i] := 1 {CSR}", [2, 0, 2]),
    (f"(max) m[i] := v[k] {CSR} init=4", [4, 4, 5]),
    (f"m[i] := all[k](v[k] > 1) {CSR}", [False, True, True]),
    (f"s := sum[i](max[k](v[k]) > 4 ? i : 0) {CSR}", 2),
    (f"w[k] := v[k] * i {CSR}", [0, 0, 10, 4, 0]),
    (f"(max) w[k] := v[k] {CSR}", [3, 1, 5, 2, -INF]),
    (f"(mean) w[k] := v[k] {CSR}", [3, 1, 5, 2, NAN]),
    (f"w[k] := v[k] |> _ + k {CSR}", [3, 2, 7, 5, 4]),
    (f"row[k] := i {CSR}", [0, 0, 2, 2]),
    (f"H[c[k]] := v[k] {CSR}", [1, 8, 2]),
    (f"(median) H[c[k]] := v[k] {CSR}", [1, 4, 2]),
    (f"(median) m := v[k] {CSR}", 2.5),
    (f"w[k] := argsort[k](v[k]) {CSR}", [1, 0, 3, 2, 0]),
    (f"w[k,f] := cummax[k](v[k] * x[f]) {CSR}", np.outer([3, 3, 5, 5, 0], [1, 2, 4])),
    ("T[i,r] := r < p[i+1]-p[i] ? sort[k in p[i]:p[i+1]](v[k])[r] : 0 (r in 0:3)", [[1, 3, 0], [0, 0, 0], [2, 5, 0]]),
    ("y[i] := p[i] < p[i+1] ? softmax[k in p[i]:p[i+1]](log(v[k]))[end] : 0", [1 / 4, 0, 2 / 7]),
    ("s := sort[k in 0:j, j in 0:3](x[k] + j)[end]", 4),
    (f"P[i,k-p[i]] := v[k] {CSR}", [[3, 1], [0, 0], [5, 2]]),
    (f"v[k] = i {CSR}", [0, 0, 2, 2, NAN]),
    (f"v[k] *= 2 {CSR}", [6, 2, 10, 4, NAN]),
    (f"x[i] = v[k] {CSR}", [4, 0, 7]),
    (f"(min) x[i] ^= v[k] {CSR}", [1, 2, 2]),
    ("x[i] += x[c[k]] (i in 0:3 serial, k in p[i]:p[i+1])", [4, 2, 10]),
    ("for t in 0:3\n x[t] += v[k] (k in p[t]:p[t+1])\nend", [5, 2, 11]),
    ("w[k] := softmax[k in p[i]:p[i+1]](0 * v[k])", [0.5, 0.5, 0.5, 0.5, 0]),
    ("y[i] := x[k] (k in 0:n[i])", [3, 0, 7]),
    ("y[i] := x[mod(k)] (k in -n[i]:0)", [6, 0, 7]),
    ("y[i] := sum[i in 0:i](x[i]) + 0 * x[i]", [0, 1, 3]),
    ("y[i] := begin a = n[i] - 1; sum[k in a:a+2](k) end", [3, -1, 5]),
    ("y[i] := sum[k in 0:j, j in 0:i+1](x[k]) + 0 * x[i]", [0, 1, 4]),
    ("y[i] := x[i-j] * x[j] (j in 0:i+1, i in 0:3)", [1, 4, 12]),
    ("y[i] := x[j] (j in max(0,i-1):min(3,i+2), i in 0:3)", [3, 7, 6]),
    ("y := sum[k in 1:3](x[k])", 6),
    ("L[i,j] := x[i] (j in 0:i)", [[0, 0], [2, 0], [4, 4]]),
    ("L[i,j] := x[i] * x[j] (j in i:3)", [[1, 2, 4], [0, 4, 8], [0, 0, 16]]),
    ("(max) L[i,j] := x[i] * x[j] (j in i:i+1)", [[1, -INF, -INF], [-INF, 4, -INF], [-INF, -INF, 16]]),
    ("q[i] := 2 * n[i]; y[i] := v[k] (k in n[i]:q[i]÷2+1)", [5, 3, 2]),
]


@pytest.mark.parametrize(("text", "want"), VALUES)
def test_values(anywhere, text, want):  # noqa: F811
    same(run(anywhere, text, **SEGMENTS), want)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64])
def test_offsets_that_decrease_give_empty_ranges(anywhere, dtype):  # noqa: F811
    same(run(anywhere, f"y[i] := v[k] {CSR}", v=[1.0, 2, 4], p=np.array([100, 0, 3, 1, 2], dtype)), [0, 7, 0, 2])


@pytest.mark.parametrize("text", [f"y[i] := v[k] {CSR}", f"w[k] := v[k] {CSR}", f"v[k] += 1 {CSR}"])
@pytest.mark.parametrize(
    ("offsets", "fragment"),
    [
        ([0, 2, 9], "ends at 9"),
        ([-2, 1], "starts at -2"),
        ([0, MOST], f"ends at {MOST}"),
        ([-MOST - 1, MOST], "outside"),
    ],
)
def test_offsets_outside_the_array(anywhere, raises, text, offsets, fragment):  # noqa: F811
    given = placed(anywhere, text, {"v": np.ones(3), "p": np.array(offsets)})
    with raises("bounds", "outside 0:3", fragment):
        ricci.eval(text, given)
    same(host(given["v"]), [1, 1, 1])


def test_bad_ranges(anywhere, raises):  # noqa: F811
    same(run(anywhere, f"y[i] := v[k] {CSR}", v=np.ones(0), p=[7, 7, -3]), [0, 0])
    with raises("bounds", "outside 0:0"):
        run(anywhere, f"y[i] := v[k] {CSR}", v=np.ones(0), p=[0, 1])
    with raises("bounds", "subscript -1"):
        run(anywhere, f"y[i] := x[c[k]] {CSR}", **SEGMENTS | {"p": [0, 5]})
    with raises("bounds", "the limit is"):
        run(anywhere, f"y[i] := k {CSR}", p=[-MOST, MOST])
    with raises("type", "needs an integer"):
        run(anywhere, f"y[i] := v[k] {CSR}", v=[1.0], p=[0.0, 1.0])
    with raises("name", "cycle", "^"):
        run(anywhere, "s := x[i] * x[j] (i in 0:j, j in 0:i)", x=[1.0])
    with raises("name", "cycle"):
        run(anywhere, "s := sum[k](x[k]) (k in 0:k)", x=[1.0])
    with raises("name", "serial range"):
        run(anywhere, "x[j] += x[i] (j in 0:i serial)", x=[1.0])
    with raises("syntax", "two ranges"):
        run(anywhere, f"w[k] := softmax[k in 0:2](v[k]) {CSR}", **SEGMENTS)


def test_a_sparse_matrix_goes_in_by_its_arrays(raises):
    sparse = pytest.importorskip("scipy.sparse")
    with raises("type", "indptr"):
        ricci.eval("s := A[i,j]", A=sparse.eye(3, format="csr"))


def test_other_offsets_compile_nothing(device):
    rng, text = np.random.default_rng(0), f"y[c[k] in 0:500] := v[k] {CSR}"
    compiled = []
    for _ in range(3):
        p, c, v = np.sort(rng.integers(0, 4000, 501)), rng.integers(0, 500, 4000), rng.normal(size=4000)
        same(run(device, text, p=p, c=c, v=v), np.bincount(c[p[0] : p[-1]], v[p[0] : p[-1]], 500))
        compiled.append([ricci.cache_info()[count] for count in ("compiled", "loaded_from_disk")])
    assert compiled[1] == compiled[2]


def test_scatters_repeat_their_bits_when_asked(device):
    rng, text = np.random.default_rng(0), "y[c[k] in 0:50] := v[k] * i (k in lo[i]:hi[i])"
    lo, c, v = rng.integers(0, 4900, 300), rng.integers(0, 50, 5000), rng.normal(size=5000).astype(np.float32)
    first, second = (run(device, text, {"deterministic": True}, lo=lo, hi=lo + 20, c=c, v=v) for _ in range(2))
    k = lo[:, None] + np.arange(20)
    same(first / 1e4, np.bincount(c[k].ravel(), (v[k] * np.arange(300)[:, None]).ravel(), 50) / 1e4, 1e-5)
    assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("seed", range(8))
def test_a_range_gives_what_its_mask_gives(device, seed):
    rng = np.random.default_rng(seed)
    reducer, identity = [("+", 0), ("*", 1), ("max", -1e9), ("min", 1e9)][seed % 4]
    starts, ends = ["0", "max(i-3,0)", "i÷2", "lo[i]", "min(lo[i],i)"], ["i", "i+1", "n", "hi[i]", "min(lo[i]+5,n)"]
    n, start, end = int(rng.integers(1, 70)), rng.choice(starts), rng.choice(ends)
    arguments = {"n": n, "lo": rng.integers(0, n, n), "hi": rng.integers(0, n + 1, n), "A": rng.normal(size=(n, n))}
    for left in ("y[i]", "y[k]", "y[i,k]", "y"):
        statement, init = f"({reducer}) {left} :=", f"init={float(identity)}"
        ranged = f"{statement} A[i,k] (k in {start}:{end}) {init}"
        masked = f"{statement} {start} <= k && k < {end} ? A[i,k] : {identity} {init}"
        same(run(device, ranged, **arguments), run("reference", masked, **arguments))


def test_a_reducer_of_ones_own(device):
    ricci.register_reducer(
        "compound", ricci.Function(lambda a, b: a + b + a * b, derivative=lambda a, b: (1 + b, 1 + a)), 0.0
    )
    text, arguments = (
        f"(compound) y[i] := v[k] {CSR}",
        {"v": np.array([3.0, 4, 5, 12, NAN]), "p": np.array([0, 2, 2, 4])},
    )
    same(run(device, text, **arguments), [19, 0, 77])
    gradient = ricci.vjp(text, placed(device, text, arguments), ricci.asarray(np.ones(3)).to(device), ["v"])["v"]
    same(host(gradient), [5, 4, 13, 6, 0])


def test_a_batch_of_offsets():
    torch = pytest.importorskip("torch")
    kernel, v = ricci.Kernel(f"y[i] := v[k] {CSR}"), torch.tensor([1.0, 2, 4])
    sums = torch.vmap(lambda p: kernel(v=v, p=p))(torch.tensor([[0, 1, 3], [0, 3, 3]]))
    assert sums.tolist() == [[1, 6], [7, 0]]


@pytest.mark.parametrize(("name", "function"), [("cumsum", np.cumsum), ("sort", np.sort)])
def test_a_batch_of_offsets_whose_points_are_counted(device, name, function):
    rng, text = np.random.default_rng(0), f"w[k] := {name}[k](v[k]) {CSR}"
    v, p = rng.normal(size=3000), np.sort(rng.integers(0, 3000, (3, 101))) // np.array([[9], [1], [3]])
    got = host(ricci.Kernel(text).vmap_kernel(["p"])(placed(device, text, {"v": v, "p": p})))
    for member, cuts in zip(got, p, strict=True):
        parts = np.split(v, cuts)
        same(member, np.concatenate([0 * parts[0], *map(function, parts[1:-1]), 0 * parts[-1]]))


def test_an_inner_fold_of_varying_length(device):
    offsets, values = np.array([0, 3, 3, 90_000, 90_007]), np.arange(90_007.0)
    p, v, y = (ricci.asarray(a).to(device) for a in (offsets, values, np.ones(4)))

    def body(i):
        y[i] = ricci.iota(p[i], p[i + 1]).map(lambda k: v[k]).sum()

    ricci.for_each(ricci.iota(4), body, device=device)
    same(host(y), [part.sum() for part in np.split(values, offsets[1:-1])])
