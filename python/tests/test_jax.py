import numpy as np
import pytest

import ricci

jax = pytest.importorskip("jax")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_jax_in_jax_out(dtype, device):
    x = jax.device_put(np.arange(6).reshape(2, 3), jax.devices(device)[0]).astype(dtype)
    y = ricci.eval("y[j,i] := 2x[i,j]", x=x)
    assert isinstance(y, jax.Array) and y.dtype == x.dtype and y.devices() == x.devices()
    assert (y + 1).tolist() == [[1, 7], [3, 9], [5, 11]]


def test_a_result_that_jax_would_cut_is_refused(device, raises):
    def array(*values):
        return jax.device_put(jax.numpy.array(values), jax.devices(device)[0])

    assert ricci.eval("s := x[i]", x=array(2**30, 2**30 - 1)) == 2**31 - 1
    assert ricci.eval("y[i] := float64(x[i])", x=array(0.5, np.inf)).tolist() == [0.5, np.inf]
    for text in (
        "s := x[i]",
        "s := -x[i] - 1",
        "s := uint64(x[i]) * 4",
        "s := float64(x[i])^9",
        "s := float64(x[i])^9 * im",
    ):
        with raises("type", "jax_enable_x64"):
            ricci.eval(text, x=array(2**30, 2**30))


def test_bfloat16_in_numpy():
    x = np.array([1, 2.5], jax.numpy.bfloat16)
    y = ricci.eval("y[i] := 2x[i]", x=x)
    assert y.dtype == x.dtype and y.tolist() == [2, 5]


def test_an_update_gives_a_new_array(device, raises):
    x = jax.device_put(np.ones(3, "float32"), jax.devices(device)[0])
    for wrap in (lambda f: f, jax.jit):
        assert wrap(lambda v: ricci.eval("y[i] += i", y=v))(x).tolist() == [1, 2, 3]
        assert wrap(lambda v: ricci.eval("y[i] = y[i-1] + y[i] (i in 1:3 serial)", y=v))(x).tolist() == [1, 2, 3]
        assert x.tolist() == [1, 1, 1]
    # One array may be both the target and a source, and may be needed afterwards.
    twice = jax.jit(lambda v: (ricci.eval("y[i] += 1; y[i] += 2x[i]", y=(w := v + 1), x=w), v))
    assert [each.tolist() for each in twice(x)] == [[7, 7, 7], [1, 1, 1]]
    donated = x + 1
    address = donated.unsafe_buffer_pointer()
    updated = jax.jit(lambda v: ricci.eval("y[0] += 1", y=v), donate_argnums=0)(donated)
    assert updated.tolist() == [3, 2, 2] and updated.unsafe_buffer_pointer() == address
    with raises("type", "'y'", "JAX"):
        ricci.eval("y[i] += 1", y=ricci.asarray(x))
    with raises("type", "'out'", "JAX"):
        ricci.eval("y[i] := x[i]", x=x, out=x)
