"""Calls under jit, grad, vmap, scan and shard_map, each against its plain twin."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ricci

jax = pytest.importorskip("jax")
import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

ATTENTION = "O[i,e] := softmax[j](c * sum[d](Q[i,d] * K[j,d])) * V[j,e]"


@pytest.fixture(autouse=True)
def on_device(device):
    with jax.default_device(jax.devices(device)[0]), jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def wide():
    with jax.enable_x64():
        yield


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng([seed, *shape]).normal(size=shape))


def assert_close(found, wanted, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def ours(a, x):
    return ricci.eval("y[i] := tanh <| c * A[i,j] * x[j]^2", A=a, x=x, c=0.5)


def twin(a, x):
    return jnp.tanh(0.5 * a @ x**2)


def total(f):
    return lambda *arguments: f(*arguments).sum()


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": lambda f: jax.grad(total(f), (0, 1)),
    "jvp": lambda f: lambda a, x: jax.jvp(f, (a, x), (a + 1, x - 1)),
    "vmap": lambda f: lambda a, x: jax.vmap(f, (None, 1), 1)(a, a.T),
    "vmap of vmap": lambda f: lambda a, x: jax.vmap(jax.vmap(f, (None, 0)), (0, None))(jnp.stack([a, -a]), a),
    "per sample": lambda f: lambda a, x: jax.vmap(jax.grad(total(f)), (None, 0))(a, a),
    "grad of vmap": lambda f: jax.grad(lambda a, x: jax.vmap(f, (None, 0))(a, a * x).sum(), (0, 1)),
    "hessian": lambda f: jax.hessian(total(f), 1),
    "jacrev of jacfwd": lambda f: jax.jacrev(jax.jacfwd(f, 1), 0),
    "scan": lambda f: jax.grad(lambda a, x: jax.lax.scan(lambda s, r: (s + f(a, r * x), None), a[:, 0], a)[0].sum(), 1),
    "checkpoint": lambda f: jax.grad(total(jax.checkpoint(f))),
    "transposed batch": lambda f: (
        lambda a, x: jax.linear_transpose(jax.vmap(jax.linearize(lambda v: f(a, v), x)[1]), a)(a[:, :2])
    ),
    "no members": lambda f: lambda a, x: jax.vmap(f, (None, 0))(a, a[:0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    a, x = normal(2, 3), normal(3)
    wanted = jax.jit(TRANSFORMS[name](twin))(a, x)
    assert_close(jax.jit(TRANSFORMS[name](ours))(a, x), wanted)
    assert_close(TRANSFORMS[name](ours)(a, x), wanted)


def test_xla_calls_no_python():
    text = jax.jit(TRANSFORMS["hessian"](ours)).lower(normal(2, 3), normal(3)).as_text()
    assert "ricci_run" in text and "callback" not in text and "while" not in text


def test_check_grads(wide):
    attention = jax.jit(lambda q, k, v: ricci.eval(ATTENTION, Q=q, K=k, V=v, c=0.5))
    check_grads(attention, (normal(3, 2), normal(4, 2), normal(4, 3)), order=2)
    z = normal(3) + 1j * normal(3, seed=1)
    check_grads(
        jax.jit(lambda z, x: ricci.eval("y[i] := exp(z[i]) * conj(z[j]) * x[j]", z=z, x=x)), (z, z.real), order=2
    )


def test_a_model_trains_like_its_twin():
    def losses(attend):
        x, y = normal(4, 16, 8), normal(4, 16, 8, seed=1)

        def loss(weights):
            return ((jax.vmap(attend)(*(x @ w for w in weights)) - y) ** 2).mean()

        def step(weights, _):
            value, slopes = jax.value_and_grad(loss)(weights)
            return weights - 0.5 * slopes, value

        return jax.jit(lambda weights: jax.lax.scan(step, weights, length=10)[1])(normal(3, 8, 8) / 3)

    found = losses(lambda q, k, v: ricci.eval(ATTENTION, Q=q, K=k, V=v, c=0.35))
    assert_close(found, losses(lambda q, k, v: jax.nn.softmax(0.35 * q @ k.T) @ v))
    assert found[-1] < found[0]


def test_every_kind_of_call_and_argument():
    kernel = ricci.Kernel(
        "m := max[i](f(x[i])); (argmax) at := x[i]; z[i] := log(x[i] - x[i])", outputs=["m", "at", "z"]
    )

    def step(x, a):
        m, at, _ = kernel(x=x, f=lambda v: v * v)  # the slope of z is infinite, and must not reach the gradient
        rows = ricci.eval("y[i] := R[d][i] * w[i] * on", R=[x, 2 * x], w=np.arange(3), on=True)
        return m + at + ricci.einsum("ij,j,->", a, rows, 2) + ricci.vjp("s := x[i]^2", {"x": x}, m, "x")["x"].sum()

    def plain(x, a):
        m = (x * x).max()
        return m + x.argmax() + 2 * (a @ (3 * x * np.arange(3))).sum() + 2 * m * x.sum()

    arguments = normal(3), normal(2, 3)
    assert_close(*(jax.jit(jax.value_and_grad(f, (0, 1)))(*arguments) for f in (step, plain)))


def test_the_gradient_of_an_update():
    def step(y, x):
        return (ricci.eval("y[p[n]] += x[n]^2", y=y, x=x, p=jnp.array([2, 0, 2])) ** 2).sum()

    arguments = normal(4), normal(3)
    wanted = jax.grad(lambda y, x: (y.at[jnp.array([2, 0, 2])].add(x**2) ** 2).sum(), (0, 1))(*arguments)
    assert_close(jax.jit(jax.grad(step, (0, 1)))(*arguments), wanted)


def test_a_traced_python_number_stays_weak():
    def scaled(x, c, n):
        return ricci.eval("y[i] := c * x[i] + n", x=x, c=c, n=n)

    half = jnp.ones(2, jnp.bfloat16)
    for y in (jax.jit(scaled)(half, 2.5, 3), scaled(half, jnp.asarray(2.5), 3)):
        assert y.dtype == half.dtype and y.tolist() == [5.5, 5.5]
    assert jax.jit(scaled)(half, jnp.float32(2), 3).dtype == jnp.float32
    assert jax.grad(total(scaled), 1)(jnp.arange(3.0), 2.0, 1) == 3


@pytest.mark.parametrize(
    "add",
    [
        lambda x, n: ricci.eval("y[i] := x[i] + n", x=x, n=n),
        lambda x, n: ricci.eval("x[i] += n", x=x, n=n),
        lambda x, n: ricci.eval("x[i] += n (j in 0:1)", x=x, n=n),
        lambda x, n: ricci.eval("(max) m := x[i] init=n; y[i] := m + x[i]", x=x, n=n),
        lambda x, n: ricci.eval("y[i] := f(x[i], n)", x=x, n=n, f=lambda a, b: a + b),
        lambda x, n: ricci.map(lambda v: v + n, x),
        lambda x, n: ricci.map(lambda a, b: a + b, x, n),
        lambda x, n: ricci.scan(lambda a, b: a + b, jnp.ones_like(x), n),
    ],
)
def test_a_traced_integer_must_fit_what_it_meets(add):
    add, x = jax.jit(add), jnp.array([1, 2], jnp.uint8)
    assert add(x, 200).dtype == x.dtype and add(x, 200).tolist() == [201, 202]
    with pytest.raises(Exception, match="300.* does not fit in.* uint8"):
        add(x, 300).block_until_ready()


def test_types_follow_the_setting():
    def both(x):
        return ricci.eval("s := x[i]", x=x), ricci.eval("y[i] := float64(x[i]) / 2", x=x)

    x = jnp.array([2**30, 2**30 - 1])
    assert [each.dtype for each in jax.jit(both)(x)] == [jnp.int32, jnp.float32]
    for text in ("s := x[i] + 1", "s := uint64(x[i]) * 4", "s := float64(x[i])^9", "s := float64(x[i])^9 * im"):
        with pytest.raises(Exception, match="does not fit.*jax_enable_x64"):
            jax.jit(lambda v, text=text: ricci.eval(text, x=v))(x).block_until_ready()
    with jax.enable_x64():
        assert [each.dtype for each in jax.jit(both)(x)] == [jnp.int64, jnp.float64]


def test_a_failed_check_is_an_error():
    gather = jax.jit(lambda x, p: ricci.eval("y[i] := x[p[i]]", x=x, p=p))
    with pytest.raises(Exception, match="bounds error.*7"):
        gather(jnp.ones(3), jnp.array([1, 7])).block_until_ready()
    assert gather(jnp.arange(3.0), jnp.array([2, 0])).tolist() == [2, 0]


def test_an_extent_that_depends_on_data(raises):
    p = jnp.array([0, 2, 2])
    with raises("shape", "give the range"):
        jax.jit(lambda p: ricci.eval("H[p[n]] := 1", p=p))(p)
    with raises("shape", "give the range"):
        jax.vmap(lambda p: ricci.eval("H[p[n]] := 1; s := H[i]^2", p=p))(jnp.stack([p, p]))
    assert jax.jit(lambda p: ricci.eval("H[p[n]] := 1; s := H[i]^2", p=p))(p) == 5
    assert jax.jit(lambda p: ricci.eval("H[p[n] in 0:4] := 1", p=p))(p).tolist() == [1, 0, 2, 0]


def test_what_is_refused(raises):
    x = jnp.ones(3)
    with raises("type", "captures", "JAX is tracing"):
        jax.jit(lambda v: ricci.eval("s := f(x[i])", x=v, f=lambda u: u * v.sum()))(x)
    with raises("shape", "i+_"):
        jax.jit(lambda v: ricci.eval("y[i] := x[i+1]", x=v))(x)
    with raises("type", "stream="):
        jax.jit(lambda v: ricci.eval("s := x[i]", {"x": v}, stream=0))(x)
    with raises("type", "tracer"):
        jax.jit(lambda v: ricci.asarray(v))(x)


def test_other_arrays_lose_nothing(raises):
    def total(n):
        return jax.jit(lambda x: ricci.eval("s := x[i] * n[...]", x=x, n=n))(jnp.ones(1))

    frozen = np.arange(3)
    frozen.flags.writeable = False
    for n in (np.arange(3, dtype=">i8"), ricci.asarray(frozen), [0, 1, 2], [np.ones(1), jnp.full(1, 2)]):
        assert total(n) == 3
    for n in (np.array([2**32]), [np.array([2**32])], np.array([1e300])):
        with raises("type", "does not fit", "jax_enable_x64"):
            total(n)
    for n, why in (([ricci.asarray(frozen, origin=[1])], "origin"), (ricci.asarray(frozen, axes=["row"]), "named")):
        with raises("shape", why):
            total(n)


def test_large_temporaries():
    x = normal(600, 600)
    found = jax.jit(lambda a: ricci.einsum("ij,jk,kl->il", a, a, a))(x / 25)
    assert_close(found, x @ x @ x / 25**3, 1e-4)


def test_sharded_arrays(device):
    if device != "cpu":
        pytest.skip("it needs several devices, which only the CPU can pretend to be")
    script = """
import jax, jax.numpy as jnp, numpy as np, pytest, ricci
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
a, x = jnp.arange(12.0).reshape(4, 3), jnp.arange(3.0)
product = lambda a, x: ricci.eval("y[i] := A[i,j] * x[j]", A=a, x=x)
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("rows",), (kind,))
    rows = jax.device_put(a, NamedSharding(mesh, P("rows")))
    with jax.set_mesh(mesh):
        mapped = jax.shard_map(product, in_specs=(P("rows"), P()), out_specs=P("rows"))
        for wrap in (lambda f: f, jax.jit):
            np.testing.assert_allclose(wrap(mapped)(rows, x), np.dot(a, x))
            np.testing.assert_allclose(wrap(jax.grad(lambda x: mapped(rows, x).sum()))(x), np.asarray(a).sum(0))
    for f in (product, jax.jit(product)):
        if kind == AxisType.Auto:
            np.testing.assert_allclose(f(rows, x), np.dot(a, x))
        else:
            with pytest.raises(ricci.TypeError, match="shard_map"):
                f(rows, x)
second = jax.devices()[1]
there = jax.device_put(x, second)
for result in (product(a, there), ricci.sum(there), ricci.einsum("i,i", x, there), jax.grad(ricci.sum)(there)):
    assert result.devices() == {second}
with jax.default_device(second):
    assert product(jnp.ones((4, 3)), jnp.ones(3)).devices() == {second}
"""
    flags = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | flags)
    assert done.returncode == 0, done.stderr
