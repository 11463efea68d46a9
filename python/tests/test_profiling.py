"""Profiles, and the trap for NaN. No test depends on how long anything takes."""

import numpy as np
import pytest

import ricci

PRODUCT = "C[i,j] := A[i,k] * A[k,j]"


def test_a_profile_counts_each_kernels_work(device):
    a = ricci.asarray(np.ones((64, 64), np.float32), device=device)
    with ricci.profile() as profile:
        for _ in range(3):
            ricci.eval("y[i,j] := 2 * A[i,j] * (A[i,j] < 3)", A=a)
        ricci.eval(PRODUCT, A=a)
    ricci.eval(PRODUCT, A=a)
    scale, product = profile.kernels
    assert (scale.runs, scale.bytes, scale.bound_by) == (3, 3 * 2 * 4 * 64**2, "memory")
    assert (product.statements, product.runs) == ((PRODUCT,), 1)
    assert product.operations == pytest.approx(2 * 64**3, rel=0.05)
    assert all(kernel.seconds > 0 and kernel.share_of_limit > 0 for kernel in profile.kernels)
    assert profile.seconds == scale.seconds + product.seconds
    assert PRODUCT in str(profile) and "GB/s" in str(profile)
    assert profile._repr_html_().count("<tr>") == 3 and "A[i,j] &lt; 3" in profile._repr_html_()


def test_shared_work_counts_once():
    q = np.ones((512, 64), np.float32)
    profile = ricci.profile("O[i,e] := softmax[j](sum[d](Q[i,d] * Q[j,d])) * Q[j,e]", Q=q)
    assert 1 <= sum(kernel.operations for kernel in profile.kernels) / (4 * 512**2 * 64) < 2


def test_masked_terms_are_no_work():
    def operations(kernel, **arguments):
        return sum(entry.operations for entry in kernel.profile(**arguments).kernels)

    q = np.ones((256, 32), np.float32)
    full, causal = (
        ricci.Kernel(f"O[i,e] := softmax[j]({score}) * V[j,e]")
        for score in ("sum[d](Q[i,d] * Q[j,d])", "j <= i ? sum[d](Q[i,d] * Q[j,d]) : -Inf")
    )
    assert operations(causal, Q=q, V=q) / operations(full, Q=q, V=q) == pytest.approx(0.5, abs=0.1)


def test_ranges_count_their_terms_and_no_subscripts(device):
    sparse = ricci.Kernel("y[i] := v[k] * x[col[k]] (k in ptr[i]:ptr[i+1])")
    for row in (5, 500):
        matrix = {"v": np.ones(1000), "col": np.arange(1000) % 7, "ptr": np.arange(0, 1001, row)}
        matrix["x"] = np.ones(7)
        kernels = sparse.profile({name: ricci.asarray(a, device=device) for name, a in matrix.items()}).kernels
        assert sum(entry.operations for entry in kernels) == pytest.approx(2 * 1000, rel=0.1)
        assert sum(entry.bytes for entry in kernels) == pytest.approx(16 * 1000 + 16 * 1000 / row, rel=0.1)


def test_a_kernel_for_overlapping_ranges_moves_nothing_if_none_overlap():
    ptr, v = np.arange(0, 40_001, 10), np.ones(40_000, np.float32)
    kernel = ricci.Kernel("y[k % 7] += v[k] (k in ptr[i]:ptr[i+1])")
    moved = [entry.bytes for entry in kernel.profile(y=v[:7].copy(), v=v, ptr=ptr).kernels]
    assert min(moved) == 0 < max(moved)


def test_an_update_is_profiled_once():
    x = np.zeros(5)
    assert len(ricci.Kernel("x[i] += 1").profile({"x": x}, device="reference").kernels) == 1
    assert x.tolist() == [1] * 5


def test_an_explanation_is_text_and_a_table():
    explanation = ricci.explain("y[i] := x[i] < 3", x=np.ones(3))
    assert isinstance(explanation, str) and repr(explanation) == explanation
    assert ">y[i] := x[i] &lt; 3</td>" in explanation._repr_html_()


def test_the_first_nan(device, raises):
    x = np.ones((300, 50))
    x[[7, 200], [9, 0]] = -1
    text = "a[i,j] := 2 * x[i,j]; b[i,j] := log(a[i,j+2]); s := b[i,k] + sqrt(a[i,j])"
    with raises("arithmetic", "NaN first appears at element [7, 7] of a result\n  b[i,j] := log(a[i,j+2])"):
        ricci.eval(text, {"x": ricci.asarray(x, device=device)}, trap="nan")
    assert np.isfinite(ricci.eval(text, {"x": ricci.asarray(abs(x), device=device)}, trap="nan").item())


def test_the_infinity_behind_a_nan(raises):
    text, arguments = "e[i] := exp(x[i]); p[i] := e[i] / sum[j](e[j])", {"x": np.array([1, 800.0])}
    with raises("arithmetic", "NaN first appears at element [1]", "p[i] :="):
        ricci.eval(text, arguments, trap="nan")
    with raises("arithmetic", "an infinity first appears at element [1]", "e[i] :="):
        ricci.eval(text, arguments, trap="nonfinite")


def test_a_scatters_identity_counts_only_where_it_stays(device, raises):
    arguments = {"x": ricci.asarray([1.0, 2, 3], device=device), "p": ricci.asarray([0, 3, 1], device=device)}
    with raises("arithmetic", "an infinity first appears at element [2]"):
        ricci.eval("(max) H[p[n]] := x[n]", arguments, trap="nonfinite")


def test_what_reaches_no_result_is_no_fault():
    text = "m[i] := x[i] > 0 ? log(x[i]) : -Inf; r[i] := sqrt(x[i]); s := exp(m[i]) + (x[i] > 0 ? r[i] : 0)"
    assert ricci.eval(text, {"x": np.array([-1, 1.0])}, trap="nonfinite") == 2


def test_arguments_and_recurrences(raises):
    with raises("arithmetic", "[1]", "argument"):
        ricci.eval("y[i] := x[i] + 1", {"x": np.array([0, np.nan])}, trap="nan")
    x = np.zeros(7)
    with raises("arithmetic", "[1]"):
        ricci.eval("x[t] = exp(x[t+1]) (t in 0:6 serial reverse)", {"x": x}, trap="nonfinite")
    assert not x.any()


def test_a_nan_of_the_backward_pass(raises):
    text = "a[i] := x[i] * x[i]; b[i] := sqrt(a[i] - 1); c[i] := b[i] * 3; s := c[i]"
    with pytest.raises(ricci.ArithmeticError) as caught:
        ricci.value_and_grad(text, {"x": np.array([2, 1.0, 3])}, ["x"], trap="nonfinite")
    assert str(caught.value).endswith("element [1] of a derivative\n  b[i] := sqrt(a[i] - 1)")


def test_autograd_keeps_the_trap(device, raises):
    torch = pytest.importorskip("torch")
    x = torch.tensor([1.0, 0.0], device=device, requires_grad=True)
    loss = ricci.eval("s := sqrt(x[i])", {"x": x}, trap="nonfinite")
    with raises("arithmetic", "[1]", "derivative"):
        loss.backward()
