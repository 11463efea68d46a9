"""`ricci.math` and NumPy's ufuncs in traced functions, with NumPy and SciPy as the oracles."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ricci

REALS = np.array([0.0, -0.0, 0.5, -0.75, 1, -1, 2.5, -7, 1e-3, 40, np.inf, -np.inf, np.nan])
SAMPLES = {
    "d": REALS,
    "l": np.array([1, 2, 3, 7, 12, -1, -5, -12]),
    "?": np.array([False, True]),
    "D": np.array([0.5 + 0.25j, -2 + 1j, -2 - 3j, 0.25 - 1.5j, 3j + 1]),
}
UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and each.signature is None} - {np.isnat},
    key=lambda each: each.__name__,
)


def traced(function, *arrays, device="reference"):
    names = [f"x{k}" for k in range(len(arrays))]
    text = f"y[i] := f({', '.join(name + '[i]' for name in names)})"
    given = {name: ricci.asarray(array, device=device) for name, array in zip(names, arrays, strict=True)}
    return np.asarray(ricci.asarray(ricci.eval(text, f=function, **given), device="cpu"))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda each: each.__name__)
def test_every_ufunc_on_numbers(ufunc):
    loops = [each for each in ufunc.types if set(each.split("->")[0]) <= set(SAMPLES)]
    assert loops
    for loop in loops:
        operands = [each.ravel() for each in np.meshgrid(*(SAMPLES[code] for code in loop.split("->")[0]))]
        if loop == "ll->l" and ufunc in (np.power, np.left_shift, np.right_shift):
            operands[1] = abs(operands[1])
        with np.errstate(all="ignore"):
            wanted = ufunc(*operands)
        for k, want in enumerate(wanted if ufunc.nout > 1 else [wanted]):
            got = traced(lambda *v, k=k: ufunc(*v)[k] if ufunc.nout > 1 else ufunc(*v), *operands)
            assert got.dtype.kind == want.dtype.kind, loop
            assert_allclose(got, want, rtol=1e-13, err_msg=loop)


def test_ufuncs_keep_float32_and_take_plain_numbers(device):
    x = np.array([-2, 0, 3], np.float32)

    def mixed(v):
        return np.heaviside(v, 0.5) + np.fmax(1, v) + np.logaddexp2(1, v) + np.rad2deg(v) + np.spacing(v)

    got = traced(mixed, x, device=device)
    assert got.dtype == np.float32
    assert_allclose(got, mixed(x), rtol=1e-6)


def test_a_ufunc_takes_a_kernels_parameter():
    kernel = ricci.fold_kernel(lambda x, floor: ricci.source(x).map(lambda v: np.maximum(v, floor)).sum())
    value, gradients = kernel.value_and_grad({"x": np.array([1.0, -2, 3]), "floor": 2.0}, ["floor"])
    assert value == 7 and gradients["floor"] == 2


def test_scipys_round_goes_to_even():
    special = pytest.importorskip("scipy.special")
    assert ricci.map(special.round, np.array([0.5, 1.5, 2.5, -2.5])).tolist() == [0, 2, 2, -2]


def test_the_module_has_every_function_of_the_manual():
    page = (Path(__file__).parents[2] / "docs/math.md").read_text()
    listing = page[page.index("## Functions") : page.index("## In Python")]
    names = set(re.findall(r"`([a-z][a-z0-9_]*)[`(]", listing)) - {"arithmetic", "int64", "logsumexp"}
    assert len(names) > 130
    assert [name for name in sorted(names) if not hasattr(ricci.math, name)] == []


def test_special_functions_and_pairs(device):
    special = pytest.importorskip("scipy.special")
    x = np.array([0.3, 1.5, 7])

    def ours(v):
        m = ricci.math
        return m.cyl_bessel_k(2, v) + m.hermite(3, v) + m.beta(v, 2) + special.expi(v) + special.gammaln(v)

    want = special.kv(2, x) + special.eval_hermite(3, x) + special.beta(x, 2) + special.expi(x) + special.gammaln(x)
    assert_allclose(traced(ours, x, device=device), want, rtol=1e-12)
    assert_allclose(ricci.math.modf(x), np.modf(x))
    assert ricci.math.remquo(7.0, 2.0) == (-1, 4)


def test_complex_xlogy_and_its_relatives(device):
    z = np.array([0, 0, 1 + 2j, -3 - 0.5j, 2j])
    w = np.array([0, -1, 0.5j, -2 + 1e-3j, 4])
    with np.errstate(all="ignore"):
        wanted = [np.where(z == 0, 0, z * logarithm) for logarithm in (np.log(z), np.log(w), np.log1p(w))]
    for function, want in zip(
        (lambda a, b: ricci.math.xlogx(a), ricci.math.xlogy, ricci.math.xlog1py), wanted, strict=True
    ):
        assert_allclose(traced(function, z, w, device=device), want, rtol=1e-14)
    assert np.isnan(ricci.math.xlogy(0j, complex(np.nan, 0)))
    slope = ricci.jvp("y[i] := xlogx(z[i])", {"z": z[2:]}, {"z": np.ones(3, complex)})
    assert_allclose(slope, 1 + np.log(z[2:]))


@pytest.mark.parametrize("length", [1, 5, 3000])
def test_complex_logsumexp(device, length):
    rng = np.random.default_rng(length)
    z = rng.normal(size=(3, length)) + 1j * rng.normal(size=(3, length))
    z[0, 1:] -= np.inf
    want = np.log(np.exp(z).sum(axis=1)) + 1000

    def run(text):
        return np.asarray(ricci.asarray(ricci.eval(text, z=ricci.asarray(z + 1000, device=device)), device="cpu"))

    assert_allclose(run("y[i] := logsumexp[j](z[i,j])"), want, rtol=1e-13)
    assert_allclose(run("(logsumexp) y[abs(i)] := z[i,j]"), want, rtol=1e-13)


def test_gradient_of_complex_logsumexp():
    z = np.array([0.5 + 1j, 0.5 - 0.25j, -1 + 2j])
    slopes = np.exp(z) / np.exp(z).sum()
    assert_allclose(ricci.jvp("s := logsumexp[j](z[j])", {"z": z}, {"z": z}), slopes @ z)
    assert_allclose(ricci.vjp("s := real(logsumexp[j](z[j]))", {"z": z}, 1.0, ["z"])["z"], slopes.conj())
