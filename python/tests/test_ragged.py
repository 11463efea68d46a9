"""Ranges that depend on indices, against loops in NumPy and against the same programs written with masks."""

import numpy as np
import pytest

import ricci

ROW = "(k in lo[i]:hi[i])"
INF, NAN = np.inf, np.nan


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def anywhere(request):
    return request.param


def placed(device, text, arguments):
    inputs = ricci.Kernel(text).inputs
    return {name: ricci.asarray(value).to(device) for name, value in arguments.items() if name in inputs}


def host(result):
    return np.asarray(result.to("cpu")) if isinstance(result, ricci.Array) else np.asarray(result)


def run(device, text, options=None, **arguments):
    arguments = {name: np.array(value) for name, value in arguments.items()}
    return host(ricci.eval(text, placed(device, text, arguments), **(options or {})))


def same(got, want, tolerance=1e-11):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def graph(seed, rows, entries, layout, features=3):
    """Elements that no range holds are NaN, and their columns are out of bounds."""
    rng = np.random.default_rng(seed)
    if layout == "overlapping":
        lo = rng.integers(0, entries - 2, rows)
        hi = np.minimum(lo + rng.integers(-20, 60, rows), entries - 2)
    else:
        cuts = np.sort(
            rng.integers(1, entries // 2, rows + 1) // (1 if layout == "even" else 40) * (1 if layout == "even" else 40)
        )
        cuts[rows // 2 :] += entries // 2 - 2 if layout == "skewed" else 0
        order = rng.permutation(rows)
        lo, hi = cuts[:-1][order], cuts[1:][order]
    held = np.zeros(entries, bool)
    for first, end in zip(lo, hi, strict=True):
        held[first : max(first, end)] = True
    return {
        "lo": lo.astype(np.int32),
        "hi": hi.astype(np.int32),
        "c": np.where(held, rng.integers(0, rows, entries), -1),
        "v": np.where(held, rng.normal(size=entries), NAN),
        "x": rng.normal(size=rows),
        "X": rng.normal(size=(rows, features)) / np.sqrt(features),
    }


def ranges(a):
    return [np.arange(first, end) for first, end in zip(a["lo"], a["hi"], strict=True)]


def by_row(function, empty=0.0):
    return lambda a: np.array([function(a, i, k) if len(k) else empty for i, k in enumerate(ranges(a))])


def by_features(function):
    return lambda a: np.array(
        [function(a, i, k) if len(k) else np.zeros(a["X"].shape[1]) for i, k in enumerate(ranges(a))]
    )


def scattered(start, place, term, combine=np.add):
    def oracle(a):
        total = start(a).copy()
        for i, k in enumerate(ranges(a)):
            if len(k):
                combine.at(total, place(a, i, k), term(a, i, k))
        return total

    return oracle


def softmax(scores):
    weights = np.exp(scores - scores.max())
    return weights / weights.sum()


def terms(a, i, k):
    return a["v"][k] * a["x"][a["c"][k]]


def zeros_like(name):
    return lambda a: np.zeros_like(a[name])


def pairs(a, i, k):
    return np.triu(np.sin(a["v"][k][:, None] - 2 * a["v"][k])).sum()


TERM = "v[k] * x[c[k]]"
PROGRAMS = {
    "sum": (f"y[i] := {TERM} {ROW}", by_row(lambda *at: terms(*at).sum())),
    "total": (f"s := {TERM} * x[i] {ROW}", lambda a: by_row(lambda *at: terms(*at).sum())(a) @ a["x"]),
    "max": (f"y[i] := max[k in lo[i]:hi[i]]({TERM})", by_row(lambda *at: terms(*at).max(), -INF)),
    "min with init": (f"(min) y[i] := {TERM} {ROW} init=0.25", by_row(lambda *at: terms(*at).min(initial=0.25), 0.25)),
    "product": (f"(*) y[i] := 1 + {TERM} / 64 {ROW}", by_row(lambda *at: (1 + terms(*at) / 64).prod(), 1.0)),
    "mean": (f"(mean) y[i] := {TERM} {ROW}", by_row(lambda *at: terms(*at).mean(), NAN)),
    "variance": (f"y[i] := var[k]({TERM}) {ROW}", by_row(lambda *at: terms(*at).var(), NAN)),
    "logsumexp": (f"(logsumexp) y[i] := {TERM} {ROW}", by_row(lambda *at: np.logaddexp.reduce(terms(*at)), -INF)),
    "finaliser": (
        f"y[i] := {TERM} |> sin(_) * x[i] {ROW}",
        by_row(lambda a, i, k: np.sin(terms(a, i, k).sum()) * a["x"][i]),
    ),
    "in an arm": (
        f"y[i] := x[i] > 0 ? sum[k](softmax[k](v[k]) * x[c[k]]) : 0 {ROW}",
        by_row(lambda a, i, k: softmax(a["v"][k]) @ a["x"][a["c"][k]] * (a["x"][i] > 0)),
    ),
    "nested": ("y[i] := sin(v[k] - 2v[m]) (m in k:hi[i], k in lo[i]:hi[i])", by_row(pairs)),
    "features": (f"y[i,f] := v[k] * X[c[k],f] {ROW}", by_features(lambda a, i, k: a["v"][k] @ a["X"][a["c"][k]])),
    "attention": (
        f"y[i,f] := softmax[k](sum[d](X[i,d] * X[c[k],d]) + v[k]) * X[c[k],f] {ROW}",
        by_features(lambda a, i, k: softmax(a["X"][a["c"][k]] @ a["X"][i] + a["v"][k]) @ a["X"][a["c"][k]]),
    ),
    "softmax within a range": (
        "y[i] := softmax[m](x[i] * v[k] * v[m]) * v[m] (m in lo[i]:hi[i], k in lo[i]:hi[i])",
        by_row(lambda a, i, k: sum(softmax(a["x"][i] * one * a["v"][k]) @ a["v"][k] for one in a["v"][k])),
    ),
    "on the left": (
        f"w[k] := softmax[k](v[k]) * x[i] {ROW}",
        scattered(zeros_like("v"), lambda a, i, k: k, lambda a, i, k: softmax(a["v"][k]) * a["x"][i]),
    ),
    "median": (f"(median) y[i] := {TERM} {ROW}", by_row(lambda *at: np.median(terms(*at)), NAN)),
    "running sum": (
        f"w[k] := cumsum[k]({TERM}) {ROW}",
        scattered(zeros_like("v"), lambda a, i, k: k, lambda *at: terms(*at).cumsum()),
    ),
    "running logsumexp": (
        f"y[i] := cumlogsumexp[k](v[k]) * x[c[k]] {ROW}",
        by_row(lambda a, i, k: np.logaddexp.accumulate(a["v"][k]) @ a["x"][a["c"][k]]),
    ),
    "sort": (
        f"w[k] := sort[k](v[k]) * x[i] {ROW}",
        scattered(zeros_like("v"), lambda a, i, k: k, lambda a, i, k: np.sort(a["v"][k]) * a["x"][i]),
    ),
    "rank": (
        "y[i] := hi[i] - lo[i] > 1 ? sort[k in lo[i]:hi[i]](v[k])[end-1] : 0",
        by_row(lambda a, i, k: np.sort(a["v"][k])[-2] if len(k) > 1 else 0.0),
    ),
    "transpose": (
        f"y[c[k] in axes(x,0), f] := v[k] * X[i,f] {ROW}",
        scattered(zeros_like("X"), lambda a, i, k: a["c"][k], lambda a, i, k: a["v"][k][:, None] * a["X"][i]),
    ),
    "update": (
        f"z[j] := x[j]^2; z[c[k]] -= v[k] * z[i] {ROW}",
        scattered(lambda a: a["x"] ** 2, lambda a, i, k: a["c"][k], lambda a, i, k: -a["v"][k] * a["x"][i] ** 2),
    ),
    "max scatter": (
        f"(max) y[c[k] in axes(x,0)] := v[k] * x[i] {ROW}",
        scattered(lambda a: a["x"] - INF, lambda a, i, k: a["c"][k], lambda a, i, k: a["v"][k] * a["x"][i], np.maximum),
    ),
    "logsumexp scatter": (
        f"(logsumexp) y[c[k] in axes(x,0)] := v[k] * x[i] {ROW}",
        scattered(
            lambda a: a["x"] - INF, lambda a, i, k: a["c"][k], lambda a, i, k: a["v"][k] * a["x"][i], np.logaddexp
        ),
    ),
}


def check_with_derivatives(device, text, oracle, arguments, seed, **options):
    rng = np.random.default_rng(seed)
    given = placed(device, text, arguments)
    want = oracle(arguments)
    same(host(ricci.eval(text, given, **options)), want)

    finite = np.isfinite(want)
    steps = {name: rng.normal(size=arguments[name].shape) for name in given if arguments[name].dtype.kind == "f"}
    ahead, behind = (
        oracle(arguments | {n: arguments[n] + h * step for n, step in steps.items()}) for h in (1e-6, -1e-6)
    )
    with np.errstate(invalid="ignore"):
        slope = np.where(finite, ahead - behind, 0) / 2e-6
    scale = 1 + np.abs(slope).max()
    tangent = host(ricci.jvp(text, given, placed(device, text, steps), **options))
    same(np.where(finite, tangent, 0) / scale, slope / scale, 1e-6)

    cotangent = np.where(finite, rng.normal(size=want.shape), 0)
    gradients = ricci.vjp(text, given, ricci.asarray(cotangent).to(device), list(steps), **options)
    got = sum((host(gradients[name]) * step).sum() for name, step in steps.items())
    assert got == pytest.approx((slope * cotangent).sum(), abs=1e-6 * np.abs(slope).sum() + 1e-8)
    if "v" in steps:
        assert not host(gradients["v"])[np.isnan(arguments["v"])].any()


@pytest.mark.parametrize("name", PROGRAMS)
def test_small_programs_and_their_derivatives(name):
    text, oracle = PROGRAMS[name]
    check_with_derivatives("reference", text, oracle, graph(1, 5, 44, "even"), 2)


@pytest.mark.parametrize("name", PROGRAMS)
def test_rows_of_any_layout(device, name):
    text, oracle = PROGRAMS[name]
    for seed, layout in enumerate(["even", "skewed", "overlapping"]):
        check_with_derivatives(device, text, oracle, graph(seed, 400, 700, layout), seed)


@pytest.mark.parametrize("features", [1, 8, 32, 100, 300])
@pytest.mark.parametrize("name", ["features", "attention"])
def test_features_of_any_width(device, name, features):
    text, oracle = PROGRAMS[name]
    arguments = graph(features, 60, 700, "skewed", features)
    same(run(device, text, **arguments), oracle(arguments))
    single = {name: a.astype(np.float32) if a.dtype.kind == "f" else a for name, a in arguments.items()}
    same(run(device, text, **single), oracle(arguments), 1e-4)


@pytest.mark.parametrize("layout", ["skewed", "overlapping"])
def test_attention_with_heads_under_autograd(device, layout):
    torch = pytest.importorskip("torch")
    text = f"y[i,h,f] := Q[i,h,f] + sum[k](softmax[k](sum[d](Q[i,h,d] * K[c[k],h,d]) + v[k]) * V[c[k],h,f]) {ROW}"
    a, rng = graph(4, 400, 5000, layout), np.random.default_rng(5)
    a |= {name: rng.normal(size=(400, 2, 8)) for name in "QKV"}
    given = {name: torch.tensor(a[name], device=device) for name in ricci.Kernel(text).inputs}
    Q, K, V, v = floats = [given[name].requires_grad_() for name in "QKVv"]
    k = torch.tensor(np.concatenate(ranges(a)), device=device)
    i, j = torch.repeat_interleave((given["hi"] - given["lo"]).clamp(min=0)), given["c"][k]
    weights = ((Q[i] * K[j]).sum(2, keepdim=True) + v[k, None, None]).exp()
    want = Q.index_add(0, i, weights / weights.new_zeros(400, 2, 1).index_add(0, i, weights)[i] * V[j])
    got, seed = ricci.eval(text, given), torch.tensor(rng.normal(size=(400, 2, 8)), device=device)
    for ours, theirs in zip(*([y.detach(), *torch.autograd.grad(y, floats, seed)] for y in (got, want)), strict=True):
        same(ours.cpu().numpy(), theirs.cpu().numpy(), 1e-9)


@pytest.mark.parametrize("name", ["sum", "max", "variance", "features", "attention"])
def test_a_row_with_half_of_all_entries_is_cut_into_pieces(device, name):
    text, oracle = PROGRAMS[name]
    arguments = graph(3, 50, 70_000 if "f]" in text else 1_100_000, "skewed", 32)
    given = placed(device, text, arguments)
    assert "kernel 3 of" in ricci.explain(text, given)
    first = host(ricci.eval(text, given))
    same(first, oracle(arguments), 1e-9)
    assert first.tobytes() == host(ricci.eval(text, given, threads=1)).tobytes()


@pytest.mark.parametrize("reducer", ["+", "logsumexp"])
def test_a_scatter_over_ranges_that_overlap_keeps_its_small_terms(device, reducer):
    rows, entries = 3000, 2000
    v = np.full(entries, 0.1, np.float32)
    text = f"({reducer}) y[col[k] in 0:2] := v[k] {ROW}"
    y = run(device, text, v=v, col=np.arange(entries) % 2, lo=np.zeros(rows, int), hi=np.full(rows, entries))
    terms, term = rows * entries / 2, float(v[0])
    assert y.dtype == np.float32
    np.testing.assert_allclose(y, terms * term if reducer == "+" else term + np.log(terms), rtol=2e-6)


@pytest.mark.parametrize(
    "weights",
    [
        "P[i,j] := softmax[j](sum[d](Q[i,d] * K[j,d])) (j in 0:i+1)",
        "S[i,j] := Q[i,d] * K[j,d] (j in 0:i+1); P[i,j] := softmax[j](S[i,j]) (j in 0:i+1)",
    ],
)
def test_a_named_triangle_is_not_stored(device, weights):
    text, arguments = f"{weights}; O[i,e] := P[i,j] * V[j,e]", packed(1, 300, np.float32)
    want, gradients = attention_and_gradients(arguments, np.tri(300, dtype=bool), arguments["V"])
    given = placed(device, text, arguments)
    same(host(ricci.eval(text, given)), want, 1e-4)
    same(host(ricci.vjp(text, given, given["V"], ["K"])["K"]), gradients["K"], 1e-4)
    large = placed(device, text, packed(1, 10_000, np.float32))
    backward = ricci.Kernel(text).vjp_kernel(list("QKV"))
    for seed in (large["V"], 1.0):
        assert "shape [10000, 10000]\n" not in backward.explain(large | {"d_O": seed})


def packed(seed, tokens, dtype):
    rng = np.random.default_rng(seed)
    cuts = np.r_[0, np.sort(rng.integers(0, tokens, 5))]
    Q, K, V = (rng.normal(size=(tokens, 32)).astype(dtype) / 3 for _ in "QKV")
    return {"start": cuts[np.searchsorted(cuts, np.arange(tokens), "right") - 1], "Q": Q, "K": K, "V": V}


def attention_and_gradients(a, inside, cotangent):
    Q, K, V = (np.nan_to_num(a[name].astype(np.float64)) for name in "QKV")
    weights = np.where(inside, np.exp(Q @ K.T), 0)
    weights /= np.maximum(weights.sum(1, keepdims=True), 1e-300)
    of_weights = cotangent @ V.T
    of_scores = weights * (of_weights - (weights * of_weights).sum(1, keepdims=True))
    return weights @ V, {"Q": of_scores @ K, "K": of_scores.T @ Q, "V": weights.T @ cotangent}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spelling", ["range", "mask"])
def test_packed_sequences(device, dtype, spelling):
    scores, tokens = "sum[d](Q[i,d] * K[j,d])", 1100
    text = {
        "range": f"O[i,e] := softmax[j]({scores}) * V[j,e] (j in start[i]:i)",
        "mask": f"O[i,e] := softmax[j](start[i] <= j && j < i ? {scores} : -Inf) * V[j,e]",
    }[spelling]
    arguments = packed(5, tokens, dtype)
    if spelling == "range":
        arguments["K"][-1] = arguments["V"][-1] = NAN
    i, j = np.ogrid[:tokens, :tokens]
    cotangent = np.random.default_rng(6).normal(size=(tokens, 32)).astype(dtype)
    want, gradients = attention_and_gradients(arguments, (arguments["start"][i] <= j) & (j < i), cotangent)
    given, tolerance = placed(device, text, arguments), 1e-4 if dtype == np.float32 else 1e-11
    same(host(ricci.eval(text, given)), want, tolerance)
    for name, got in ricci.vjp(text, given, ricci.asarray(cotangent).to(device), list("QKV")).items():
        same(host(got), gradients[name], tolerance)
    if dtype == np.float32 and device == "cpu":
        assert "chained products" in ricci.explain(text, given)


@pytest.mark.gpu
def test_many_short_packed_sequences():
    text, tokens = "O[i,e] := softmax[j](sum[d](Q[i,d] * K[j,d])) * V[j,e] (j in start[i]:i+1)", 9000
    arguments = packed(7, tokens, np.float32) | {"start": np.arange(tokens) // 300 * 300}
    parts = [{name: arguments[name][k : k + 300] for name in "QKV"} for k in range(0, tokens, 300)]
    wants = [attention_and_gradients(part, np.tri(300, dtype=bool), part["V"]) for part in parts]
    given = placed("cuda", text, arguments)
    same(host(ricci.eval(text, given)), np.concatenate([want for want, _ in wants]), 1e-4)
    got = host(ricci.vjp(text, given, given["V"], ["K"])["K"])
    same(got, np.concatenate([gradients["K"] for _, gradients in wants]), 1e-4)


def test_the_gradient_of_graph_attention_finds_each_score_once():
    text, arguments = PROGRAMS["attention"][0], graph(0, 20_000, 300_000, "even", 32)
    backward = ricci.Kernel(text).vjp_kernel(["X", "v"])
    plan = backward.explain(placed("cpu", text, arguments) | {"d_y": arguments["X"].copy()}, device="cuda")
    # The value and the gradient of X[i,d] each take a pass over the rows, and one over the pieces of long rows.
    assert (plan.count("ragged rows"), plan.count("gathered rows")) == (4, 1)
