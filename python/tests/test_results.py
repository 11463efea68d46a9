"""Results' shapes with no run, and results in the caller's arrays."""

import numpy as np
import pytest

import ricci
from ricci import ArraySpec


@pytest.mark.parametrize(
    "text",
    [
        "y[j,i] := x[i,j] * n",
        "y[i,j] := x[i+1,2j] / n",
        "y[i] := x[i,j] (j in 0:n)",
        "(argmax) at := x[i,j] * n",
        "x[i,j] += n",
        "H[x[i,j]] := n; s := H[k]^2",
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "int32"])
def test_eval_shape_foretells_the_result(text, dtype):
    x = ricci.asarray(np.ones((3, 5), dtype), device="reference")
    compiled = ricci.cache_info()["compiled"]
    specs = [ricci.eval_shape(text, x=each, n=2) for each in (x, ArraySpec((3, 5), dtype))]
    assert ricci.cache_info()["compiled"] == compiled and x.tolist() == [[1] * 5] * 3
    result = ricci.eval(text, x=x, n=2)
    assert specs == [ArraySpec(result.shape, result.dtype, result.origin)] * 2


def test_specs_chain_and_need_no_memory(raises):
    stats = ricci.Kernel("m[i] := max[j](A[i,j]); (argmax) at[i] := A[i,j]", outputs=["m", "at"])
    m, at = stats.eval_shape(ArraySpec((10**9, 10**6), np.float16))
    assert (m, at) == (ArraySpec([10**9], "float16"), ArraySpec([10**9], "int64"))
    assert ricci.Kernel("s := m[i]").vjp_kernel(["m"]).eval_shape(m, 1.0) == m
    with raises("shape", "extent of H", "give the range"):
        ricci.eval_shape("H[p[n]] := 1", p=at)
    with raises("shape"):
        ricci.eval_shape("s := m[i,j]", m=m)
    with raises("type", "eval_shape"):
        ricci.eval("s := m[i]", m=m)


def test_out_takes_the_result(device):
    x, y = (ricci.asarray(each, device=device) for each in (np.arange(4.0), np.zeros(4)))
    assert ricci.eval("y[i] := 2x[i]", x=x, out=y) is y and y.tolist() == [0, 2, 4, 6]
    assert ricci.eval("y[i] := x[end-i]", {"x": x}, out=x).tolist() == [3, 2, 1, 0]


def test_out_may_be_strided_or_several():
    x, table, total = np.arange(3.0), np.zeros((3, 2)), np.zeros(())
    given = table[::-1, 1], total
    found = ricci.Kernel("y[i] := x[i] + 1; s := y[i]", outputs=["y", "s"])(x, out=given)
    assert found[0] is given[0] and table.tolist() == [[0, 3], [0, 2], [0, 1]] and total == 6
    assert ricci.eval("y[i] := 2out[i]", out=x).tolist() == [0, 2, 4]


def test_a_wrong_out_is_left_alone(raises):
    frozen = np.ones(3)
    frozen.flags.writeable = False
    for kind, out in [
        ("shape", np.ones(4)),
        ("type", np.ones(3, "float32")),
        ("type", frozen),
        ("type", [1.0, 1.0, 1.0]),
        ("name", (np.ones(3), np.ones(3))),
    ]:
        with raises(kind):
            ricci.eval("y[i] := 2x[i]", x=np.zeros(3), out=out)
        assert np.all(np.asarray(out) == 1)
