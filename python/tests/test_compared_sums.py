"""Sums that are too many to store, and that a program compares with themselves, have one value."""

import numpy as np
import pytest

import ricci

ROWS, DEPTH = 4200, 16
SUMS = {
    "dot": ("sum[k](x[i,k] * y[j,k])", lambda x, y: (x * y).sum(-1)),
    "l1": ("sum[k](abs(x[i,k] - y[j,k]))", lambda x, y: abs(x - y).sum(-1)),
    "logsumexp": ("logsumexp[k](x[i,k] - y[j,k])", lambda x, y: np.log(np.exp(x - y).sum(-1))),
}


@pytest.fixture
def run(device):
    if device == "reference":
        pytest.skip("it stores every result, and would take minutes")
    x, y = np.random.default_rng(0).standard_normal((2, ROWS, DEPTH), np.float32)

    def run(text):
        return np.asarray(ricci.eval(text, x=ricci.asarray(x).to(device), y=ricci.asarray(y).to(device)).to("cpu"))

    run.x, run.y = x, y
    return run


@pytest.mark.parametrize("name", ["dot", "l1"])
def test_an_element_that_is_gathered_equals_the_least_of_its_row(run, name):
    named = f"D[i,j] := {SUMS[name][0]}; m[i] := min[j](D[i,j]); a[i] := argmin[j](D[i,j])"
    assert run(f"{named}; same[i] := D[i,a[i]] == m[i]").all()
    assert (run(f"{named}; found[i] := D[i,j] == D[i,a[i]] ? 1.0 : 0.0") >= 1).all()
    assert (run(f"{named}; t[i] := D[i,a[i]]; ahead[i] := D[i,j] < t[i] || D[i,j] == t[i] && j < a[i]") == 0).all()


@pytest.mark.parametrize("name", ["dot", "l1"])
def test_a_sum_that_is_written_twice_does_not_pass_its_maximum(run, name):
    term = SUMS[name][0]
    assert (run(f"m[i] := max[j]({term}); (min) gap[i] := sqrt(m[i] - {term})") == 0).all()


@pytest.mark.parametrize("name", SUMS)
def test_a_sum_that_is_read_by_rows_and_by_columns(run, name):
    term, oracle = SUMS[name]
    least = run(
        f"D[i,j] := {term}; r[i] := min[j](D[i,j]); c[j] := min[i](D[i,j]); "
        "below := D[i,j] < r[i] || D[i,j] < c[j]; least[i] := below == 0 ? r[i] : NaN"
    )
    wanted = oracle(run.x[:64, None].astype(float), run.y).min(1)
    assert not np.isnan(least).any()
    np.testing.assert_allclose(least[:64], wanted, rtol=1e-5, atol=1e-6)
