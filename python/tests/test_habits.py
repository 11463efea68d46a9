"""What a NumPy user types by habit gets the spelling that works."""

import numpy as np
import pytest

import ricci

X = np.ones((2, 3))


@pytest.mark.parametrize(
    "formula, hint",
    [
        ("np.exp(x[i,j])", "write exp(…)"),
        ("np.maximum(x[i,j], 0)", "write max(a, b)"),
        ("np.pi * x[i,j]", "write pi"),
        ("x[i,j].abs()", "write abs(…)"),
        ("x[i,-1]", "end"),
        ("x[i,:]", "x[i,j]"),
        ("x[i,j] / len(x)", "size(x, 0)"),
        ("x[i,j] / x.shape[0]", "size(x, 0)"),
        ("1j * x[i,k]", "2im"),
        ("2 * x", "x[i,j]"),
        ("sum(x, axis=1)", "sum[j](x[i,j])"),
        ("x @ x", "A[i,k] * B[k,j]"),
        ("x[i,j] (j in range(2))", "0:n"),
        ("x[i,j], j in 0:2", "(i in 0:n)"),
        ("x[i,j] where j in 0:2", "(i in 0:n)"),
        ("x[i,j] if j < i else float('-inf')", "-inf"),
        ("x[row=i, col=j]", "ricci.asarray(x, axes="),
        ("sqtr(x[i,j])", "did you mean sqrt?"),
        ("X[i,j]", "did you mean x?"),
    ],
)
def test_the_notation(formula, hint):
    with pytest.raises(ricci.Error) as caught:
        ricci.eval("y[i] := " + formula, x=X)
    assert hint in str(caught.value).splitlines()[0]


@pytest.mark.parametrize("text, hint", [("x[i,j] * 2", "y[i] :="), ("exp(x[i,j])", "y[i] :="), ("ij->ji", "einsum")])
def test_text_that_is_no_statement(raises, text, hint):
    with raises("syntax", hint):
        ricci.eval(text, x=X)


@pytest.mark.parametrize("formula", ["mish(x[i,j])", "weights[i,j]", "x[i,j] * q"])
def test_a_distant_name_is_not_suggested(formula):
    with pytest.raises(ricci.NameError) as caught:
        ricci.eval("y[i] := " + formula, x=X)
    assert "did you mean" not in str(caught.value)


def test_an_option_among_the_arguments(raises):
    with raises("name", "{'x': x}, device="):
        ricci.eval("s := x[i,j]", x=X, device="cpu")
    assert ricci.eval("s := x[i,j] * threads", x=X, threads=2) == 12


def test_sparse_tensors(raises):
    torch = pytest.importorskip("torch")
    with raises("type", "crow_indices()", "ptr[i]:ptr[i+1]"):
        ricci.eval("s := x[i,j]", x=torch.eye(2).to_sparse())


def test_a_data_frame(raises):
    class DataFrame:
        def __array__(self, dtype=None, copy=None):
            return np.array([["Al", 3]], object)

    with raises("type", "to_records(index=False)"):
        ricci.eval("s := x[i].age", x=DataFrame())


def test_dims_name_the_axes():
    class DataArray:
        dims = ("time", "place")

        def __array__(self, dtype=None, copy=None):
            return X

    assert ricci.eval("y[p] := x[place=p, time=t]", x=DataArray()).tolist() == [2, 2, 2]
    assert ricci.asarray(DataArray()).axes == DataArray.dims
