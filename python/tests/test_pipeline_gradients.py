"""Gradients and tangents of pipelines, against finite differences, and under PyTorch and JAX."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ricci
from ricci import math


def compose(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def horner(w, v):
    return ricci.for_loop(0, 3, 0.0, lambda k, total: total * math.sin(v) + w[k])


def halve_until_small(w, v):
    return ricci.while_loop((v, 0), lambda s: abs(s[0]) > 0.3, lambda s: (s[0] * 0.3 * w[s[1] % 3], s[1] + 1))[0]


def keys(p):
    return p.enumerate().map(lambda k, v: (k * 7 // 5 % 4, v))


# Each takes a pipeline of numbers and an array of 3 parameters.
TRANSDUCERS = {
    "map": lambda p, w: p.map(lambda v: math.tanh(v * w[0]) + w[1]),
    "branch": lambda p, w: p.map(lambda v: math.sqrt(v) * w[2] if v > 0.1 else v * v),
    "gather": lambda p, w: p.enumerate().map(lambda k, v: v * w[k % 3]),
    "filter": lambda p, w: p.filter(lambda v: v > -0.5).map(lambda v: math.log(v + 0.6)),
    "take": lambda p, w: p.filter(lambda v: abs(v) > 0.2).drop(1).take(50),
    "windows": lambda p, w: p.windows(3).map(lambda a, b, c: a * b - c * w[1]).stride(2),
    "flat_map": lambda p, w: p.flat_map(lambda v: ricci.iota(1 + (v > 0)).map(lambda k: v * w[k])),
    "inner_fold": lambda p, w: p.map(lambda v: ricci.source(w).map(lambda c: c * v).logsumexp()),
    "ragged_fold": lambda p, w: p.enumerate().map(lambda k, v: ricci.iota(k % 4).map(lambda j: w[j] * v).sum() + v),
    "for_loop": lambda p, w: p.map(lambda v: horner(w, v)),
    "while_loop": lambda p, w: p.map(lambda v: v + halve_until_small(w, v)),
    "complex": lambda p, w: p.map(lambda v: math.exp(1j * v * w[0]).real),
}
FOLDS = {
    "sum": lambda p, w: p.sum(),
    "prod": lambda p, w: p.map(lambda v: 1 + 0.1 * v).prod(),
    "mean": lambda p, w: p.mean(),
    "logsumexp": lambda p, w: p.logsumexp(),
    "findmax": lambda p, w: p.findmax()[0],
    "extrema": lambda p, w: p.extrema()[0],
    "collect": lambda p, w: p.collect(),
    "compose": lambda p, w: p.map(lambda v: (math.cos(v), v)).reduce(compose)[1],
    "capturing_reducer": lambda p, w: p.map(lambda v: v / 9).reduce(lambda a, b: a + b + w[0] * a * b),
    "constant_terms": lambda p, w: ricci.iota(70).map(lambda k: 0.01).reduce(lambda a, b: a + b + w[0] * a * b),
    "init": lambda p, w: p.reduce(math.hypot, ricci.sum(w)),
    "cumsum": lambda p, w: p.scan("+"),
    "exclusive_scan": lambda p, w: p.exclusive_scan("max", -9.0),
    "recurrence": lambda p, w: p.map(lambda v: (math.cos(v), v)).scan(compose)[1],
    "capturing_scan": lambda p, w: p.map(lambda v: v / 9).scan(lambda a, b: a + b + w[0] * a * b),
    "group_sum": lambda p, w: keys(p).group_by(4, "+"),
    "group_max": lambda p, w: keys(p).group_by(4, "max", -9.0),
    "group_mean": lambda p, w: keys(p).map(lambda k, v: (k % 2, v)).group_by(2, "mean"),
    "group_custom": lambda p, w: keys(p).group_by(4, lambda a, b: a + b + w[0] * a * b / 9, 0.0),
    "runs": lambda p, w: keys(p).map(lambda k, v: (k // 2, v)).reduce_by_key(math.logaddexp)[1],
}


def case(seed):
    """Every fold and every transducer comes up."""
    rng = np.random.default_rng(seed)
    fold = list(FOLDS)[seed % len(FOLDS)]
    return [list(TRANSDUCERS)[seed % len(TRANSDUCERS)], str(rng.choice(list(TRANSDUCERS)))][:: 1 - 2 * (seed % 2)], fold


@pytest.mark.parametrize("seed", range(24), ids=lambda seed: "-".join([*case(seed)[0], case(seed)[1]]))
def test_random_pipelines_agree_with_finite_differences(device, seed):
    steps, fold = case(seed)

    def function(x, w):
        pipeline = ricci.source(x)
        for step in steps:
            pipeline = TRANSDUCERS[step](pipeline, w)
        return FOLDS[fold](pipeline, w)

    def on(array):
        return ricci.asarray(array, device=device)

    rng = np.random.default_rng(seed)
    point = {"x": rng.normal(size=90 if seed % 3 else 30), "w": rng.uniform(0.5, 1, 3)}
    direction = {name: rng.normal(size=array.shape) for name, array in point.items()}
    ahead, behind = (
        function(*(on(point[name] + step * direction[name]) for name in point)).numpy() for step in (1e-6, -1e-6)
    )
    expected, cotangent = (ahead - behind) / 2e-6, rng.normal(size=ahead.shape)

    kernel, arguments = ricci.fold_kernel(function), {name: on(array) for name, array in point.items()}
    tangent = kernel.jvp(arguments, {name: on(array) for name, array in direction.items()})
    assert_allclose(tangent.numpy(), expected, rtol=1e-5, atol=1e-6)
    gradients = kernel.vjp(arguments, on(cotangent), ["x", "w"])
    slope = sum(gradients[name].numpy() @ direction[name] for name in point)
    assert_allclose(slope, np.sum(cotangent * expected), rtol=1e-5, atol=1e-6)


def test_a_long_group_by_with_an_operation_of_ones_own(device):
    rng = np.random.default_rng(0)
    x, key = rng.uniform(-0.1, 0.1, 3000), rng.integers(0, 5, 3000)

    @ricci.fold_kernel
    def growth(x, key):
        return ricci.zip(key, x).filter(lambda k, _: k != 2).group_by(6, lambda a, b: a + b + a * b, 0.0)

    x_there, key_there, weights = (ricci.asarray(each, device=device) for each in (x, key, np.arange(1.0, 7)))
    products = np.array([np.prod(1 + x[key == k]) for k in range(5)])
    gradient = growth.vjp({"x": x_there, "key": key_there}, weights, ["x"])["x"]
    assert_allclose(gradient.numpy(), (key != 2) * (key + 1) * products[key] / (1 + x), rtol=1e-10)


def test_torch_differentiates_sources_and_captures(device):
    torch = pytest.importorskip("torch")

    class Model:
        pass

    def function(x, w, c):
        model = Model()
        model.w = w
        scaled = ricci.enumerate(x).map(lambda k, v: v * model.w[k % 2] + c if v > w[0] else v * w[1])
        return (
            scaled.filter(lambda v: v > 0).map(lambda v: v * v).sum(),
            scaled.filter(lambda v: v > 0).collect(),
            ricci.scan(operator.mul, x, c),
            ricci.map(operator.mul, x[:, None], w),
            ricci.iota(2).map(lambda i: ricci.asarray(w)[i] * c).findmax()[0],
            ricci.merge(ricci.sort(x), w),
        )

    values = [1.0, -2, 3, 0, 0.7], [0.4, 1.5], 0.3
    tensors = [torch.tensor(each, dtype=torch.float64, device=device, requires_grad=True) for each in values]
    with torch.no_grad():
        tensors[0][3] = 0.1
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda *given: function(*given)[:3], tensors, fast_mode=True)


def test_torch_keeps_types_and_pipelines(raises):
    torch = pytest.importorskip("torch")
    x, c = torch.tensor([1.0, -2, 3]), torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    pipeline = ricci.source(x).filter(lambda v: v > 0).map(lambda v: (c * v) ** 2)
    for step in range(4):
        loss = pipeline.sum()
        assert loss.dtype == torch.float32 and loss == 10 * c**2
        c.grad = None
        loss.backward()
        assert c.grad == 20 * (2 + step)
        with torch.no_grad():
            c += 1
    with raises("type", "stores has no gradient"):
        ricci.for_each(3, lambda i: ricci.atomic_add(x[i], c))


def test_torch_plans_once_for_all_values_of_a_captured_number():
    torch = pytest.importorskip("torch")
    x, kernels = torch.tensor([1.0, 3], requires_grad=True), set()
    for scale in (0.25, -3.0, 7.5):
        loss = ricci.source(x).map(lambda v, scale=scale: scale * v * v).sum()
        assert torch.autograd.grad(loss, x)[0].tolist() == [2 * scale, 6 * scale]
        kernels.add(loss.grad_fn.call[0])
    assert len(kernels) == 1


def test_torch_func():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1.0, -2, 3], [4, 5, -6]])

    def energy(row):
        return ricci.source(row).filter(lambda v: v > 0).map(lambda v: v * v).sum()

    assert torch.equal(torch.vmap(torch.func.grad(energy))(x), 2 * x.relu())
    assert torch.func.grad(lambda row: ricci.filter(lambda v: v > 0, row).sum())(x[0]).tolist() == [1, 0, 1]


def test_torch_hears_of_stores():
    torch = pytest.importorskip("torch")
    x, y = torch.ones(3, requires_grad=True), torch.ones(3)
    product = (x * y).sum()
    ricci.for_each(3, lambda i: ricci.atomic_add(y[i], 1))
    assert y.tolist() == [2, 2, 2]
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_jax(raises):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    def ours(x, w, c):
        terms = ricci.enumerate(x).filter(lambda _, v: v > 0).map(lambda k, v: w[k % 2] * v * c + w[0])
        return terms.sum() + ricci.scan(operator.mul, x).sum() + ricci.max(x, axis=0)

    def theirs(x, w, c):
        return jnp.where(x > 0, w[jnp.arange(3) % 2] * x * c + w[0], 0).sum() + x.cumprod().sum() + x.max()

    point = jnp.array([1.0, -2, 3]), jnp.array([0.5, 2]), jnp.array(1.5)
    for transform in (
        lambda f: jax.jit(jax.grad(f, (0, 1, 2))),
        lambda f: lambda *given: jax.jvp(f, given, given),
        lambda f: lambda x, w, c: jax.vmap(f, (0, None, None))(jnp.stack([x, -x]), w, c),
    ):
        for found, expected in zip(transform(ours)(*point), transform(theirs)(*point), strict=True):
            assert_allclose(found, expected, rtol=1e-5)

    def positives(x):
        return ricci.filter(lambda v: v > 0, x).sum()

    assert jax.grad(positives)(point[0]).tolist() == [1, 0, 1]
    with raises("shape", "depends on data"):
        jax.jit(positives)(point[0])
