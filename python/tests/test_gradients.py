import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ricci

TEXT = "s := log(x[i]) * w[i] * c"
X, W = np.array([1.0, 2, 4]), np.array([3.0, 5, 7])
ARGUMENTS = {"x": X, "w": W, "c": 2.0}


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def test_vjp_jvp_and_value_and_grad_on_numpy(raises):
    gradients = ricci.vjp(TEXT, ARGUMENTS, 0.5, ["x", "c"])
    assert_allclose(gradients["x"], W / X)
    assert_allclose(gradients["c"], 0.5 * np.log(X) @ W)
    assert_allclose(ricci.jvp(TEXT, ARGUMENTS, {"x": X}), 2 * W.sum())
    value, gradients = ricci.Kernel(TEXT).value_and_grad(ARGUMENTS, "w")
    assert_allclose(value, 2 * np.log(X) @ W)
    assert_allclose(gradients["w"], 2 * np.log(X))
    with raises("shape", "cotangent"):
        ricci.vjp(TEXT, ARGUMENTS, np.ones(2), ["x"])
    with raises("type", "counts"):
        ricci.vjp("s := counts[i] * 0.5", {"counts": np.arange(2)}, 1.0, ["counts"])


def test_an_array_result_and_its_gradients_in_one_run(raises):
    kernel = ricci.Kernel("y[i] := x[i]^2")
    value, gradients = kernel.value_and_grad({"x": X}, ["x"], cotangent=W)
    assert_allclose(value, X * X)
    assert_allclose(gradients["x"], 2 * X * W)
    with raises("shape", "cotangent"):
        kernel.value_and_grad({"x": X}, ["x"])
    with raises("shape", "cotangent"):
        ricci.value_and_grad(kernel.text, {"x": X}, ["x"], cotangent=W[:2])


def test_derived_kernels_pickle():
    curvature = ricci.Kernel("s := x[i]^3").vjp_kernel(["x"]).jvp_kernel(["x"])
    assert_allclose(pickle.loads(pickle.dumps(curvature))(X, 1.0, W), 6 * X * W)


def test_a_functions_own_derivative_wins():
    straight_through = ricci.Function(ricci.math.floor, derivative=lambda v: 0 * v + 1)
    assert ricci.vjp("s := f(x[i])", {"x": X, "f": straight_through}, 1.0, "x")["x"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("text", "shapes", "dtype"),
    [
        ("C[i,j] := A[i,k] * B[k,j]", {"A": (2, 3), "B": (3, 2)}, "complex128"),
        ("y[i] := exp(z[i]) * abs2(z[j]) * z[j]'", {"z": (3,)}, "complex128"),
        ("y[i+_] := tanh(x[i+a]) * k[a] * c", {"x": (5,), "k": (2,), "c": ()}, "float64"),
        ("P[i,j] := exp(A[i,j] - logsumexp[k](A[i,k]))", {"A": (2, 3)}, "float64"),
        ("(max) m[i] := A[i,j]^2", {"A": (2, 3)}, "float64"),
        ("(*) p := x[i]", {"x": (3,)}, "float64"),
        (
            "y[i] := sqrt(z[i]) * log(z[mod(i+1)]) / w[i] + real(z[i])^2 * angle(w[i])",
            {"z": (2,), "w": (2,)},
            "complex128",
        ),
        ("m := mean[i](z[i]); (*) p := abs(z[i] - m) + z[i] * im", {"z": (3,)}, "complex128"),
        ("y[i+j] := a[i] * b[j]' * c", {"a": (3,), "b": (2,), "c": ()}, "complex128"),
        ("D[i,i] := A[i,i] * A[clamp(i-1),pad(j,1)]", {"A": (2, 2)}, "float64"),
        ("h[t] := x[t]; h[t] += tanh(c * h[t-1]) (t in 1:4 serial)", {"x": (4,), "c": ()}, "float64"),
    ],
)
def test_first_and_second_derivatives_match_finite_differences(torch, device, text, shapes, dtype):
    def function(*tensors):
        return ricci.eval(text, dict(zip(shapes, tensors, strict=True)))

    like = {"dtype": getattr(torch, dtype), "device": device, "requires_grad": True}
    tensors = [torch.randn(shape, **like) for shape in shapes.values()]
    assert torch.autograd.gradcheck(function, tensors, nondet_tol=1e-12, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, tensors, nondet_tol=1e-12)


def test_several_outputs_and_other_kinds_of_argument(torch, device):
    x, order = torch.tensor([1.0, 3, 2], device=device, requires_grad=True), torch.tensor([2, 2, 0], device=device)
    scale = torch.tensor(2.0, requires_grad=True)
    kernel = ricci.Kernel("y[i] := f(x[k[i]]) * c; (argmax) at := x[i]; s := x[i] * n", outputs=["y", "at", "s"])
    y, at, _ = kernel(x=x, k=order, c=scale, n=3, f=lambda v: v * v)
    y.sum().backward()
    assert at.item() == 1 and x.grad.tolist() == [4, 0, 16] and scale.grad.item() == 9


def test_a_list_of_tensors_joins_autograd(torch, device):
    rows = [torch.full((2,), value, device=device, requires_grad=True) for value in (2.0, 3.0)]
    ricci.eval("s := R[d][i]^2 * (d + 1)", R=rows).backward()
    assert [row.grad.tolist() for row in rows] == [[4, 4], [12, 12]]


def test_a_cotangent_that_is_known_to_be_zero(torch):
    x = torch.ones(2, requires_grad=True)
    torch.sgn(ricci.eval("y[i] := x[i]^2", x=x)).sum().backward()
    assert x.grad.tolist() == [0, 0]


def test_a_filter_with_an_origin(torch):
    x = torch.ones(4, dtype=torch.float64, requires_grad=True)
    ricci.eval("y[i+_] := x[i+j] * k[j]", x=x, k=ricci.asarray([1.0, 2], origin=[-1])).sum().backward()
    assert x.grad.tolist() == [1, 3, 3, 2]


def test_einsum_and_explicit_gradients_join_autograd(torch):
    a = torch.randn(2, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda a: ricci.einsum("...ii,...jk->...k", a, a[:1]), a)
    cubes = "s := a[b,i,j]^3"
    assert torch.autograd.gradcheck(lambda a: ricci.value_and_grad(cubes, {"a": a}, "a")[1]["a"], a)
    squares = ricci.Kernel("y[b,i,j] := a[b,i,j]^2")
    assert torch.autograd.gradcheck(lambda a: squares.value_and_grad({"a": a}, "a", cotangent=a)[1]["a"], a)
    assert torch.autograd.gradcheck(lambda a: ricci.jvp(cubes, {"a": a}, {"a": a}), a)


def test_what_autograd_cannot_record(torch, raises):
    x = torch.ones(2, requires_grad=True)
    with raises("type", "'y'", ":="):
        ricci.eval("y[i] += x[i]", y=torch.zeros(2), x=x)
    with raises("type", "detach"):
        ricci.asarray(x)
    with torch.no_grad():
        assert not ricci.eval("s := x[i]", x=x).requires_grad


def test_seeds_come_only_as_seeds():
    x = np.ones(2)
    with pytest.raises(ricci.NameError, match="never uses the argument d_s"):
        ricci.value_and_grad("s := x[i]", {"x": x, "d_s": 2.0}, ["x"])
    both = ricci.Kernel("m[i] := x[i]; s[i] := 2m[i]", outputs=["m", "s"])
    with pytest.raises(ricci.NameError, match="as many cotangents"):
        both.vjp({"x": x}, np.ones((2, 2)), ["x"])
