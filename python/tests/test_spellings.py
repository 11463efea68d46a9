"""Python's spellings, activations, random numbers, var and std, against Python and NumPy."""

import math

import numpy as np
import pytest

import ricci


@pytest.fixture
def run(device):
    def evaluate(text, **arguments):
        moved = {k: ricci.asarray(v).to(device) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
        return np.asarray(ricci.asarray(ricci.eval(text, moved, device=device)).to("cpu"))

    return evaluate


@pytest.mark.parametrize(
    "formula",
    [
        "a // b if b != 0 else -1",
        "not a == b",
        "not a < 0 and b > 0 or a == 3",
        "not (a + 1) * 2 < b",
        "not -a > b",
        "not not a > b",
        "1 if a < 0 else 2 if b < 0 else 3",
        "max(a, b, 1) - min(a, b, -1, 2)",
        "a * 1_000 + 0xFF - 0x1_e + 1_0.5e-0_1",
        "(a > 0) == True or False",
        "-a // 2 * 3",
        "a / 4 // 0.75",
    ],
)
def test_python_reads_the_same(run, formula):
    a, b = (grid.ravel() for grid in np.mgrid[-4:5, -3:4])
    want = [eval(formula, {"a": int(p), "b": int(q)}) for p, q in zip(a, b, strict=True)]
    np.testing.assert_array_equal(run(f"y[i] := begin a = u[i]; b = v[i]; {formula} end", u=a, v=b), want)


def test_functions_and_constants(run):
    x = np.array([-30, -2.5, 0, 0.5, 4], np.float32)
    wide = x.astype(float)
    for formula, want in {
        "relu(x[i])": np.maximum(wide, 0),
        "sigmoid(x[i])": 1 / (1 + np.exp(-wide)),
        "silu(x[i])": wide / (1 + np.exp(-wide)),
        "gelu(x[i])": [t * math.erfc(-t / math.sqrt(2)) / 2 for t in wide],
        "clip(x[i], -1, 1)": np.clip(wide, -1, 1),
        "where(x[i] > 0, 2√x[i], -inf)": np.where(wide > 0, 2 * abs(wide) ** 0.5, -np.inf),
        "relu(x[i] * nan)": wide * np.nan,
    }.items():
        got = run(f"y[i] := {formula}", x=x)
        assert got.dtype == np.float32
        np.testing.assert_allclose(got, want, rtol=2e-6, atol=1e-38)


def test_the_branch_not_taken_is_not_read(run):
    x = np.arange(4.0)
    for formula in ("x[i] + where(i > 0, x[i-1], 0)", "x[i] + (x[i-1] if i > 0 else 0)"):
        assert run(f"y[i] := {formula}", x=x).tolist() == [0, 1, 3, 5]


def test_the_users_names_win(run):
    x = np.array([1.0, 2.0])
    for text, arguments, want in [
        ("x[i] + inf + True", {"inf": 1, "True": 2}, x + 3),
        ("not - x[i]", {"not": 5}, 5 - x),
        ("not(x[i]) * 2", {"not": lambda t: t + 1}, 2 * x + 2),
        ("x[i] + 2_0 + 0xF", {"_0": 3, "xF": 1}, x + 6),
        ("x[i] + 0xa[i]", {"xa": x}, x),
        ("x[i] + and * if", {"and": 2, "if": 3}, x + 6),
        ("where(x[i]) + relu(x[i])", {"where": lambda t: -t, "relu": lambda t: 3 * t}, 2 * x),
        ("rand(x[i])", {"rand": lambda t: t + 1}, x + 1),
        ("begin not = 2; not - x[i] end", {}, 2 - x),
    ]:
        np.testing.assert_array_equal(run("y[i] := " + text, x=x, **arguments), want)


def test_inputs_count_in_the_order_of_the_text():
    assert list(ricci.Kernel("y[i] := a[i] if c[i] else b[i] + inf").inputs) == ["a", "c", "b"]


def philox(counter, key):
    """Philox4x32-10, as Salmon and others define it."""
    for _ in range(10):
        first, second = counter[0] * 0xD2511F53, counter[2] * 0xCD9E8D57
        counter = [second >> 32 ^ counter[1] ^ key[0], second % 2**32, first >> 32 ^ counter[3] ^ key[1], first % 2**32]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


def test_rand_has_the_same_bits_everywhere(run):
    seed = 5 << 32 | 7
    words = [philox([0, 0, i, 0], [7, 5]) for i in range(40)]
    single = run("y[i] := rand(seed, i) (i in 0:40)", seed=seed)
    assert single.dtype == np.float32 and single.tolist() == [(w[0] >> 8) / 2**24 for w in words]
    double = run("y[i] := rand(float64, seed, i) (i in 0:40)", seed=seed)
    assert double.tolist() == [((w[1] << 32 | w[0]) >> 11) / 2**53 for w in words]
    # In a sum, narrow integers are computed in 64 bits, which must not reach the generator.
    total = run("s := float64(rand(seed, p[i]))", seed=seed, p=np.arange(40, dtype=np.uint8))
    assert total == single.sum(dtype=float)


def test_draws_are_independent_and_well_distributed(run):
    ranges = " (i in 0:40, j in 0:30, k in 0:20)"
    u, z = run("y[i,j,k] := rand(1, i, j, k)" + ranges), run("y[i,j,k] := randn(2, i, j, k)" + ranges)
    assert 0 <= u.min() and u.max() < 1 and len(np.unique(u)) > 0.99 * u.size
    assert abs(u.mean() - 0.5) < 0.01 and abs(z.mean()) < 0.03 and abs(z.std() - 1) < 0.03
    assert not run("s := any[i](rand(1, i) == rand(1, i, 0)) (i in 0:100)")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128, np.uint8])
def test_var_and_std_are_stable(run, dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 5001)) * 9 + (100 if dtype == np.uint8 else 1e6)
    x = (x + 1j * x[::-1] if dtype == np.complex128 else x).astype(dtype)
    exact = x.astype(np.result_type(x, float))
    tolerance = 2e-6 if dtype == np.float32 else 1e-12
    np.testing.assert_allclose(run("v[i] := var[j](x[i,j])", x=x), exact.var(1), tolerance)
    np.testing.assert_allclose(run("(std) s := x[i,j]", x=x), exact.std(), tolerance)
    p = rng.integers(0, 2, 5001)
    got = run("(var) v[p[j] in 0:3] := x[0,j]", x=x, p=p)
    np.testing.assert_allclose(got, [exact[0, p == 0].var(), exact[0, p == 1].var(), np.nan], tolerance)


def test_var_of_awkward_data(run):
    x = np.array([[3e38, 3e38], [1, np.inf], [np.inf, 1], [np.nan, 1]], np.float32)
    np.testing.assert_array_equal(run("v[i] := var[j](x[i,j])", x=x), [0, np.nan, np.nan, np.nan])
    assert np.isnan(run("v := var[j](x[j])", x=np.zeros(0)))


def test_derivatives_of_std():
    x = np.random.default_rng(1).normal(size=(2, 300))
    x[1] = 4
    want = np.stack([(x[0] - x[0].mean()) / x[0].std() / 300, np.zeros(300)])
    for text in ("s[i] := std[j](x[i,j])", "(std) s[i + 0 * p[j]] := x[i,j]"):
        arguments = {"x": x, "p": np.zeros(300, int)} if "p[" in text else {"x": x}
        kernel = ricci.Kernel(text)
        np.testing.assert_allclose(kernel.vjp(arguments, np.ones(2), ["x"])["x"], want, atol=1e-15)
        np.testing.assert_allclose(kernel.jvp(arguments, {"x": x**2})[0], want[0] @ x[0] ** 2)
