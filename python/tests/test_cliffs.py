"""Ordinary programs whose cost must follow their work, against NumPy."""

import numpy as np
import pytest

import ricci


def run(device, text, **arguments):
    moved = {k: ricci.asarray(v.copy()).to(device) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
    return np.asarray(ricci.eval(text, **moved).to("cpu"))


def test_a_few_terms_leave_the_rest_of_a_target_alone(device, raises):
    rng = np.random.default_rng(0)
    H = rng.integers(1, 50, 3_000_000).astype(np.float16)
    p = np.r_[rng.integers(0, len(H), 200), np.full(4000, 7)]
    x = np.ones(len(p), np.float16)
    counts = np.bincount(p, minlength=len(H))
    # In float16, counting by ones would stall at 2,048.
    np.testing.assert_array_equal(run(device, "H[p[i]] += x[i]", H=H, p=p, x=x), (H + counts).astype(np.float16))
    np.testing.assert_array_equal(
        run(device, "H[p[i]] -= H[p[i]] / 8", H=H, p=p), (H - counts * H / 8).astype(np.float16)
    )
    means = np.where(counts > 0, np.bincount(p, np.arange(len(p)) % 2, len(H)) / np.maximum(counts, 1), H)
    np.testing.assert_array_equal(run(device, "(mean) H[p[i]] = i % 2", H=H, p=p), means.astype(np.float16))
    with raises("bounds"):
        run(device, "H[p[i]] += x[i]", H=H, p=p + len(H) - 8, x=x)
    plan = ricci.explain("H[p[i]] -= H[p[i]] / 8", {"H": H, "p": p[:100]}, ir=True)
    assert f"over [{len(H)}]" not in str(plan)
    assert "copied first" not in str(plan)


def test_gradient_of_a_few_terms(device):
    H, p, x = np.ones((20000, 2)), np.array([3, 9, 3]), np.array([[0.0, 1], [2, 3], [4, 5]])
    arguments = {name: ricci.asarray(array).to(device) for name, array in {"H": H, "p": p, "x": x}.items()}
    found = ricci.vjp("H[p[i],d] += x[i,d] |> _^2 * d", arguments, arguments["H"], ["x"])["x"]
    np.testing.assert_array_equal(np.asarray(found.to("cpu")), [[0, 12], [0, 6], [0, 12]])


@pytest.mark.parametrize("period", [2, 7, 1000, 35000])
def test_many_turns_of_mod(device, period):
    x, i = np.arange(period, dtype=np.float32), np.arange(70001)
    np.testing.assert_array_equal(run(device, "y[i] := x[mod(i)] (i in 0:n)", x=x, n=len(i)), i % period)
    got = run(device, "y[i] := x[mod(i - 1003)] + (i + 5) ÷ size(x,0) (i in 0:n)", x=x, n=len(i))
    np.testing.assert_array_equal(got, (i - 1003) % period + (i + 5) // period)


def test_shifts_from_an_array_wrap_around(device):
    f = np.random.default_rng(1).normal(size=(6, 19, 70)).astype(np.float32)
    cx, cy = np.array([0, 1, -1, 40, -(2**63), 2**63 - 1]), np.array([1, -1, 0, -141, 70, 69], np.int16)
    text = "g[q,x,y] := f[q, mod(x - cx[q]), mod(y + cy[q])] (x in axes(f,1), y in axes(f,2))"
    want = [np.roll(f[q], (int(cx[q]) % 19, -cy[q]), (0, 1)) for q in range(6)]
    np.testing.assert_array_equal(run(device, text, f=f, cx=cx, cy=cy), want)
