"""Rows of features that subscripts from memory pick: their products, and scatters of them."""

import numpy as np
import pytest
from test_ragged import placed, run, same

import ricci

EDGES, NODES = 140_003, 3000


def edges(*features, dtype=np.float32):
    """Whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, NODES, (2, EDGES))
    x, w = (rng.integers(-8, 9, shape).astype(dtype) for shape in ((NODES, *features), EDGES))
    return {"a": a.astype(np.int32), "b": b, "x": x, "w": w}


@pytest.mark.parametrize(("features", "dtype"), [(8, np.float32), (33, np.float64), (100, np.float32)])
def test_products_of_picked_rows(device, features, dtype):
    text, given = "s[e] := sum[d](x[a[e],d] * x[b[e],d]) + w[e]", edges(features, dtype=dtype)
    assert "gathered rows" in ricci.explain(text, placed("cpu", text, given), device="cuda")
    same(run(device, text, **given), np.einsum("ed,ed->e", given["x"][given["a"]], given["x"][given["b"]]) + given["w"])


def test_winners_among_picked_rows_with_heads(device, raises):
    text, given = "(argmax) n[e,h] := x[a[e],h,d] - x[b[e],h,d]", edges(3, 12)
    assert "gathered rows" in ricci.explain(text, placed("cpu", text, given), device="cuda")
    same(run(device, text, **given), (given["x"][given["a"]] - given["x"][given["b"]]).argmax(2))
    given["b"][-1] = NODES
    with raises("bounds", f"subscript {NODES}"):
        run(device, text, **given)


@pytest.mark.parametrize("scale", [1, 2.0**-140])
def test_a_scatter_of_picked_rows(device, scale):
    text, given = "y[a[e] in 0:100000,h,f] := w[e] * x[b[e],h,f]", edges(2, 12)
    assert "four sums" in ricci.explain(text, placed("cpu", text, given), device="cuda")
    given["a"][::2] = 7
    want = np.zeros((100_000, 2, 12), np.float32)
    np.add.at(want, given["a"], given["w"][:, None, None] * given["x"][given["b"]])
    given["w"] *= np.float32(scale)
    same(run(device, text, **given).astype(np.float64) / scale, want)


def test_a_scatter_of_rows_to_few_of_many_bins_keeps_its_small_terms(device):
    text, count = "y[a[e] in 0:100000,f] := w[e] * x[f]", 3_000_000
    y = run(device, text, a=np.arange(count) % 7, w=np.full(count, 0.1, np.float32), x=np.ones(16, np.float32))
    np.testing.assert_allclose(y[:7], count / 70, rtol=2e-5)
