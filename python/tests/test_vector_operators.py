"""Operators that give a vector, against NumPy."""

import numpy as np
import pytest

import ricci

RUNNING = {
    "cumsum": np.cumsum,
    "cumprod": np.cumprod,
    "cummin": np.minimum.accumulate,
    "cummax": np.maximum.accumulate,
    "cumlogsumexp": np.logaddexp.accumulate,
}


@pytest.fixture
def run(device):
    def on_device(text, **arguments):
        moved = {k: ricci.asarray(v).to(device) if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
        return np.asarray(ricci.eval(text, **moved).to("cpu"))

    return on_device


def normal(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)


def close(got, want):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("name", RUNNING)
def test_running_reductions_along_any_axis(run, name):
    x = 1 + normal(3, 70, 5) / 4
    for axis, index in enumerate("ijk"):
        close(run(f"y[i,j,k] := {name}[{index}](x[i,j,k])", x=x), RUNNING[name](x, axis=axis))


def test_subscripts_pick_elements(run):
    x, p = normal(9), np.array([8, 0, 3, 3])
    sums = x.cumsum()
    close(run("z[i] := cumsum[k](x[end-k])[end-i] (i in axes(x,0))", x=x), x[::-1].cumsum()[::-1])
    close(run("z[r] := cumsum[k](x[k])[r]", x=x), sums)
    close(run("z := cumsum[k](x[k])[end]", x=x), sums[-1])
    close(run("z[r] := cumsum[k](x[k])[end-r] (r in 0:3)", x=x), sums[:-4:-1])
    close(run("z[n] := cumsum[k](x[k])[p[n]]", x=x, p=p), sums[p])
    close(run("z[r] := cumsum[k](x[k])[r+2] - cumsum[k](x[k])[r]", x=x), sums[2:] - sums[:-2])
    close(run("z[r] := cumsum[k](x[k])[mod(r+1)] (r in 0:9)", x=x), np.roll(sums, -1))
    close(run("z[r] := cumsum[k](x[k])[pad(r-1,1)] (r in 0:9)", x=x), np.r_[0, sums[:-1]])
    close(run("z[r] := r > 0 ? cumsum[k](x[k])[r-1] : 0 (r in 0:9)", x=x), np.r_[0, sums[:-1]])
    close(run("z[r] := softmax[k](x[k])[end-r]", x=x), (np.exp(x) / np.exp(x).sum())[::-1])


@pytest.mark.parametrize("length", [4096, 4099, 70000])
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.float64])
def test_from_the_right(run, length, dtype):
    x = np.random.default_rng(length).integers(-100, 100, (3, length)).astype(dtype)
    np.testing.assert_array_equal(run("z[b,i] := x[b,end-i]", x=x), x[:, ::-1])
    got = run("z[b,i] := cummax[k](x[b,end-k])[end-i]", x=x)
    np.testing.assert_array_equal(got, np.maximum.accumulate(x[:, ::-1], 1)[:, ::-1])
    np.testing.assert_array_equal(run("z[i] := cumsum[k](x[1,end-k])[end-i]", x=x), x[1, ::-1].cumsum()[::-1])


def test_several_binders_run_in_row_major_order(run):
    x = normal(4, 3)
    close(run("z[r] := cumsum[i,j](x[i,j])[r]", x=x), x.cumsum())
    close(run("z[i,j] := cumsum[j,i](x[i,j])", x=x), x.T.cumsum().reshape(3, 4).T)
    close(run("z[...] := cummax[...](x[...])", x=x), np.maximum.accumulate(x.ravel()).reshape(4, 3))
    close(run("z[r] := logsoftmax[i,j](x[i,j])[r]", x=x), (x - np.log(np.exp(x).sum())).ravel())


def test_terms_see_their_surroundings(run):
    x, w = normal(4, 6), normal(4)
    close(run("z[i,j] := begin c = 2w[i]; cumsum[j](c * x[i,j]) end", x=x, w=w), (2 * w[:, None] * x).cumsum(1))
    close(run("z[i] := max[j](cumsum[j](x[i,j]) - w[i])", x=x, w=w), x.cumsum(1).max(1) - w)
    close(run("z[j] := sum[i](w[i] * cumsum[j](x[i,j]))", x=x, w=w), w @ x.cumsum(1))
    close(run("z[i,j] := cumsum[i](cumsum[j](x[i,j]))", x=x), x.cumsum(1).cumsum(0))
    close(run("z[j] := cumsum[j](w[j] - w[j-1])", w=w), w[1:] - w[0])
    close(run("z[i] := cumsum[i](sum[j](x[i,j]^2))", x=x), (x * x).sum(1).cumsum())


def test_types_are_the_reducers(run):
    bytes_ = np.full(5, 200, np.uint8)
    assert run("z[i] := cumsum[i](x[i])", x=bytes_).tolist() == [200, 400, 600, 800, 1000]
    assert run("z[i] := cummax[i](x[i])", x=bytes_).dtype == np.uint8
    assert run("z[i] := cumsum[i](x[i] > 0)", x=bytes_).dtype == np.int64
    halves = run("z[i] := cumsum[i](x[i])", x=np.ones(4000, np.float16))
    assert halves.dtype == np.float16
    assert halves[-1] == 4000
    assert run("z[i] := x[i] * cumsum[i](0.5)", x=np.ones(3, np.float32)).dtype == np.float32
    z = normal(7) + 1j * normal(7)[::-1]
    close(run("y[i] := cumprod[i](z[i])", z=z), z.cumprod())


def test_an_arm_that_is_not_taken_raises_nothing(run, raises):
    text = "z[i,j] := ok[i] ? cumsum[j](x[q[i,j]]) : -1"
    x, q = np.array([1.0, 2, 4]), np.array([[0, 2], [7, 7]])
    close(run(text, x=x, q=q, ok=np.array([True, False])), [[1, 5], [-1, -1]])
    with raises("bounds", "subscript 7"):
        run(text, x=x, q=q, ok=np.array([True, True]))
    some = np.array([[False, True], [False, False]])
    close(run(text.replace("ok[i]", "ok[i,j]"), x=x, q=q, ok=some), [[-1, 5], [-1, -1]])


def test_empty_vectors_are_valid(run, raises):
    assert run("z[i,j] := cummax[j](x[i,j])", x=np.zeros((3, 0))).shape == (3, 0)
    assert run("z[i,r] := cumsum[j](x[i,j])[r]", x=np.zeros((0, 2))).shape == (0, 2)
    with raises("bounds", "cumsum"):
        run("z := cumsum[j](x[j])[0]", x=np.zeros(0))


def test_misuse_is_named(run, raises):
    x = normal(4)
    with raises("bounds", "subscript 4 is outside 0:4"):
        run("z := cumsum[k](x[k])[4]", x=x)
    with raises("bounds", "subscript 5 is outside 0:4"):
        run("z[n] := cumsum[k](x[k])[p[n]]", x=x, p=np.array([5]))
    with raises("shape", "index r spans"):
        run("z[r] := cumsum[k](x[k])[r] * w[r]", x=x, w=normal(3))
    with raises("syntax", "gives no vector"):
        run("z := sum[k](x[k])[0]", x=x)
    with raises("syntax", "one subscript"):
        run("z := cumsum[k](x[k])[0,0]", x=x)
    with raises("name", "cumsum"):
        run("z[k] := cumsun[k](x[k])", x=x)
    with raises("type", "real numbers"):
        run("z[k] := cummax[k](x[k])", x=x + 0j)
