"""Squared distances in tiles keep the accuracy of subtracting first, wherever the points lie."""

import math

import pytest

import ricci

torch = pytest.importorskip("torch")

DISTANCE = "sum[d]((x[i,d] - y[j,d])^2)"


def clusters(apart):
    return lambda noise: noise + apart * (torch.arange(len(noise))[:, None] % 2 * 2 - 1) * noise.shape[1] ** -0.5


def centres(depth):
    return torch.randn(199, depth, generator=torch.Generator().manual_seed(0)) * depth**-0.5


CLOUDS = {
    "normal": lambda noise: noise,
    "far from the origin": lambda noise: noise + 1000,
    "two near clusters": clusters(1.2),
    "two far clusters": clusters(1000),
    "many small clusters": lambda noise: noise / 4 + centres(noise.shape[1])[torch.arange(len(noise)) % 199],
    "a few outliers": lambda noise: noise * (1 + 1e4 * (torch.arange(len(noise))[:, None] % 500 == 0)),
}


def points(device, depth, cloud="normal"):
    """Enough of them for tensor cores, on a GPU."""
    generator = torch.Generator().manual_seed(depth)
    rows, columns = (4100, 2201) if device == "cuda" else (300, 201)
    return [CLOUDS[cloud](torch.randn(n, depth, generator=generator) * depth**-0.5).to(device) for n in (rows, columns)]


def distances(x, y):
    """Term by term, as plain arithmetic would."""
    return sum((x[:, None, d] - y[:, d]) ** 2 for d in range(x.shape[1]))


def error(got, want):
    return float((got.double() - want).norm() / want.norm())


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("depth", [32, 100, 128, 300])
def test_the_least_distance(device, depth, cloud):
    x, y = points(device, depth, cloud)
    want = distances(x.double(), y.double()).amin(1)
    got = ricci.eval(f"(min) m[i] := {DISTANCE}", x=x, y=y)
    assert error(got / want, want / want) <= 2 * error(distances(x, y).amin(1) / want, want / want)


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("depth", [3, 13, 32, 44])
def test_a_kernel_product_and_its_gradients(device, depth, cloud):
    def with_gradients(function, *arguments):
        arguments = [a.requires_grad_() for a in map(torch.clone, arguments)]
        value = function(*arguments)
        return value.detach(), *torch.autograd.grad(value, arguments, cotangent.to(value.dtype))

    def plain(x, y, b):
        return (-distances(x, y)).exp() @ b

    x, y = points(device, depth, cloud)
    cotangent, b = points(device, 40)
    exact = with_gradients(plain, x.double(), y.double(), b.double())
    ours = with_gradients(ricci.Kernel(f"a[i,e] := exp(-{DISTANCE}) * b[j,e]"), x, y, b)
    for got, single, want in zip(ours, with_gradients(plain, x, y, b), exact, strict=True):
        assert error(got, want) <= 2 * error(single, want)


def test_points_on_a_lattice_keep_their_ties(device):
    x, y = ((p * 4).round() + 7 for p in points(device, 64))
    x[:, :5] = y[:, :5] = 0
    x[::97, 2] = 1
    assert torch.equal(ricci.eval(f"(argmin) n[i] := {DISTANCE}", x=x, y=y), distances(x, y).argmin(1))


def test_a_point_is_at_no_distance_from_itself(device):
    x = points(device, 64)[0]
    assert not ricci.eval(f"(min) m[i] := sqrt({DISTANCE})", x=x, y=x).any()


def test_points_that_are_not_finite(device):
    x, y = points(device, 32)
    x[0, 1], x[5, 2], x[9], y[0, 1], y[17] = math.inf, math.nan, 3e19, math.inf, 3e19
    got, want = ricci.eval(f"a[i] := exp(-{DISTANCE})", x=x, y=y), (-distances(x, y)).exp().sum(1)
    torch.testing.assert_close(got, want, equal_nan=True)
