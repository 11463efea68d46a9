"""`vmap_kernel` against a loop over the members."""

import itertools
import pickle
import re

import numpy as np
import pytest

import ricci

SHAPES = {"a": (4, 5), "x": (5,), "w": (3,), "c": ()}
PROGRAMS = [
    "y[i] := tanh <| c * a[i,j] * x[j]",
    "m[i] := max[j](a[i,j]); y[j,i] := exp(a[i,j] - m[i]) * x[j]",
    "y[i,k] := softmax[j](sum[d](a[i,d] * a[j,d])) * a[j,k] * x[k]",
    "y[i+_] := x[pad(i+j, 1, 1)] * w[j]",
    "y[i+j] := x[i] * w[j]",
    "y[p[n] in 0:5] := w[n] * x[p[n]]",
    "(max) y[p[n] in 0:5] := w[n]",
    "(argmin) y[i] := a[i,j] * c",
    "(logsumexp) y := a[i,j] + x[j]",
    "y[i,i] := x[i]",
    "y[i,j] := cumsum[j](a[i,j] * x[j])",
    "h[t] := x[t]; h[t] = tanh(c * h[t-1]) + x[t] (t in 1:5 serial)",
    "z[i] := x[i] * im + c; y := z[i] * conj(z[j])^2",
    "y[i,r] := sort[j](a[i,j] * x[j])[end-r] (r in 0:2)",
    "y[i] := var[j](a[i,j] * x[j])",
    "y[i] := x[j] * a[i,j] (j in 0:i)",
    "y[n] := x[k] * w[n] (k in p[n]:5)",
    "y[i] := x[j] * c (i in 0:0)",
]


def member(name, rng):
    return rng.integers(0, 5, 3) if name == "p" else rng.normal(size=SHAPES[name])


def run(kernel, arguments, device):
    results = kernel({name: ricci.asarray(value, device=device) for name, value in arguments.items()})
    return [result.to("cpu").numpy() for result in (results if isinstance(results, tuple) else [results])]


def check(kernel, make, device, rng, size=3):
    choices = [names for count in (1, len(kernel.inputs)) for names in itertools.combinations(kernel.inputs, count)]
    for batched in {choices[0], choices[rng.integers(len(choices))], choices[-1]}:
        shared = {name: make(name) for name in kernel.inputs}
        members = [shared | {name: make(name) for name in batched} for _ in range(size)]
        # The batch's axis is the innermost in memory.
        whole = {name: np.moveaxis(np.stack([each[name] for each in members], -1), -1, 0) for name in batched}
        wanted = zip(*(run(kernel, each, "reference") for each in members), strict=True)
        for found, parts in zip(run(kernel.vmap_kernel(batched), shared | whole, device), wanted, strict=True):
            np.testing.assert_allclose(found, np.stack(parts), rtol=1e-11, atol=1e-12, strict=True)


@pytest.mark.parametrize("text", PROGRAMS)
def test_a_batch_gives_what_its_members_do(text, device):
    rng, kernel = np.random.default_rng(0), ricci.Kernel(text)
    for where in ("reference", device):
        check(kernel, lambda name: member(name, rng), where, rng)
    result = kernel.eval_shape({name: member(name, rng) for name in kernel.inputs})
    if result.dtype.kind in "fc":
        gradient = kernel.vjp_kernel([name for name in kernel.inputs if name != "p"])
        check(gradient, lambda name: rng.normal(size=result.shape) if "_" in name else member(name, rng), device, rng)


@pytest.mark.parametrize("size", [0, 1])
def test_the_smallest_batches(size, device):
    found = run(ricci.Kernel("y[i] := a[i,j]").vmap_kernel(["a"]), {"a": np.ones((size, 2, 3))}, device)[0]
    np.testing.assert_array_equal(found, np.full((size, 2), 3.0), strict=True)


def launches(kernel, size, target):
    rng = np.random.default_rng(0)
    arguments = {name: np.stack([member(name, rng)] * size) for name in kernel.inputs}
    return int(re.search(r"launches: (\d+)", kernel.explain(arguments, device=target))[1])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_launches_do_not_grow_with_the_batch(target):
    for text in PROGRAMS[:2] + PROGRAMS[3:6]:
        kernel = ricci.Kernel(text).vmap_kernel(ricci.Kernel(text).inputs)
        assert launches(kernel, 2, target) == launches(kernel, 1000, target), text


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_batch_is_planned_as_an_index_would_be(target):
    batched = ricci.Kernel(PROGRAMS[2]).vmap_kernel(["a", "x"])
    indexed = ricci.Kernel("y[b,i,k] := softmax[j](sum[d](a[b,i,d] * a[b,j,d])) * a[b,j,k] * x[b,k]")
    for size in (2, 1000):
        assert launches(batched, size, target) == launches(indexed, size, target) <= 2


def test_records_lists_updates_and_origins():
    points = np.zeros((2, 3), [("x", "f8"), ("y", "f8")])
    points["x"] = [[1, 2, 3], [4, 5, 6]]
    assert ricci.Kernel("s := p[i].x").vmap_kernel(["p"])(points).tolist() == [6, 15]
    assert ricci.Kernel("q[i] := p[end-i]").vmap_kernel(["p"])(points)["x"].tolist() == [[3, 2, 1], [6, 5, 4]]
    rows = np.arange(6.0).reshape(2, 3)
    assert ricci.Kernel("y[d] := R[d][i]").vmap_kernel(["R"])([rows, -rows]).tolist() == [[3, -3], [12, -12]]
    assert ricci.Kernel("y[i] := x[i+1]").vmap_kernel(["x"])(ricci.asarray(rows)).origin == (0, -1)
    adding = pickle.loads(pickle.dumps(ricci.Kernel("y[i] += x[i]").vmap_kernel(["y"])))
    assert adding(y=rows, x=np.ones(3)) is rows and rows.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_what_cannot_be_batched(raises):
    kernel, ones = ricci.Kernel("y[i] += x[i] * c"), np.ones((2, 3))
    for kind, why, batched, y in [
        ("shape", "would update one array", ["x"], np.ones(3)),
        ("shape", "2 members in x but 4 in y", ["x", "y"], np.ones((4, 3))),
        ("shape", "no axis", ["y"], np.ones(())),
        ("type", "c must be an array", ["c"], ones),
        ("name", "no argument z", ["z"], ones),
        ("name", "at least one", [], ones),
    ]:
        with raises(kind, why):
            kernel.vmap_kernel(batched)(y=y, x=ones, c=2.0)
    histogram, bins = ricci.Kernel("H[p[n]] := x[n]"), np.array([0, 2, 2])
    assert histogram.vmap_kernel(["x"])(p=bins, x=ones).tolist() == [[1, 0, 2]] * 2
    with raises("shape", "elements of p", "give the range"):
        histogram.vmap_kernel(["p"])(p=np.stack([bins, bins]), x=ones[0])
    with raises("bounds"):
        ricci.Kernel("y[n] := x[p[n]]").vmap_kernel(["p"])(x=ones[0], p=np.stack([bins, bins + 1]))
