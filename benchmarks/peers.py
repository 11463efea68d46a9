#!/usr/bin/env python3
"""Time the headline workloads in PyTorch (eager and compiled), JAX, NumPy/CuPy and Ricci.

    [SKIP=jax,numpy] [ONLY=ricci] python3 peers.py cpu|cuda [workload ...]

harness.py states the method. In a workload named NAME+grad, Ricci runs twice: through autograd, as PyTorch does, and
in one call that is given the cotangent, as JAX does.
On a GPU, JAX can take many minutes to compile the all-pairs workloads: skip it there.
"""

import sys
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from harness import DEVICE, Workload, compare_chosen, operation, rand, with_gradient

import ricci


def stencil(x: Any, k: Any) -> Any:
    n, m = x.shape[0] - 6, x.shape[1] - 6
    return sum(x[a : a + n, b : b + m] * k[a, b] for a in range(7) for b in range(7))


def square_distance(x: Any, y: Any) -> Any:
    return sum((x[:, None, d] - y[None, :, d]) ** 2 for d in range(x.shape[1]))


def bdot(A: Any, B: Any) -> Any:
    return (A * B).sum(1)


def log1mexp(m: Any, x: Any) -> Any:
    return m.where(x < -0.6931471805599453, m.log1p(-m.exp(x)), m.log(-m.expm1(x)))


def vector() -> dict[str, torch.Tensor]:
    return {"x": rand((1 << 24,), (1 << 28,))}


def image() -> dict[str, torch.Tensor]:
    return {"x": rand((1024, 1024), (8192, 8192)), "k": rand((7, 7), (7, 7))}


def weighted_bins() -> dict[str, torch.Tensor]:
    w = rand((1 << 22,), (1 << 26,))
    return {"bin": torch.randint(1024, w.shape, device=DEVICE), "w": w}


def histogram(bin: Any, w: Any) -> Any:
    return torch.zeros(1024, device=DEVICE).index_add_(0, bin, w)


BDOT = "C[i,j] := A[i,k,j] * B[i,k,j]"
WORKLOADS = [
    operation(
        "bdot-small",
        BDOT,
        lambda: {n: rand((5, 321, 482), (5, 321, 482)) for n in "AB"},
        bdot,
        bdot,
        bdot,
        lambda m, A, B: m.einsum("ikj,ikj->ij", A, B),
    ),
    operation(
        "bdot",
        BDOT,
        lambda: {n: rand((32, 512, 1024), (64, 1024, 2048)) for n in "AB"},
        bdot,
        bdot,
        bdot,
        lambda m, A, B: m.einsum("ikj,ikj->ij", A, B),
    ),
    operation(
        "xlogy-transposed",
        "s := X[i,j] * log(Y[j,i])",
        lambda: {n: rand((1000, 1000), (16384, 16384), True) for n in "XY"},
        lambda X, Y: (X * Y.T.log()).sum(),
        lambda X, Y: (X * Y.T.log()).sum(),
        lambda X, Y: (X * jnp.log(Y.T)).sum(),
        lambda m, X, Y: (X * m.log(Y.T)).sum(),
    ),
    operation(
        "bmm-permuted",
        "C[b,k,i] := A[b,j,i] * B[j,k,b]",
        lambda: {"A": rand((500, 30, 20), (65536, 30, 20), True), "B": rand((30, 40, 500), (30, 40, 65536), True)},
        lambda A, B: torch.einsum("bji,jkb->bki", A, B),
        lambda A, B: torch.einsum("bji,jkb->bki", A, B),
        lambda A, B: jnp.einsum("bji,jkb->bki", A, B),
        lambda m, A, B: m.einsum("bji,jkb->bki", A, B, optimize=True),
    ),
    operation(
        "conv7",
        "y[i+_,j+_] := x[i+a,j+b] * k[a,b]",
        image,
        lambda x, k: F.conv2d(x[None, None], k[None, None])[0, 0],
        stencil,
        stencil,
    ),
    operation(
        "conv7-padded",
        "y[i+_,j+_] := x[pad(i+a,3),pad(j+b,3)] * k[a,b]",
        image,
        lambda x, k: F.conv2d(x[None, None], k[None, None], padding=3)[0, 0],
        lambda x, k: stencil(F.pad(x, (3, 3, 3, 3)), k),
        lambda x, k: stencil(jnp.pad(x, 3), k),
    ),
    operation(
        "softmax",
        "m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i]); P[i,j] := exp(A[i,j] - m[i]) / z[i]",
        lambda: {"A": rand((1024, 2048), (32768, 4096))},
        lambda A: A.softmax(1),
        lambda A: A.softmax(1),
        lambda A: jax.nn.softmax(A, 1),
    ),
    operation(
        "logsumexp-columns",
        "(logsumexp) l[j] := A[i,j]",
        lambda: {"A": rand((1024, 2048), (32768, 4096))},
        lambda A: A.logsumexp(0),
        lambda A: A.logsumexp(0),
        lambda A: jax.nn.logsumexp(A, 0),
    ),
    operation(
        "distance-l1",
        "D[i,j] := abs(X[i,d] - Y[j,d])",
        lambda: {n: rand((1024, 64), (8192, 128)) for n in "XY"},
        lambda X, Y: torch.cdist(X, Y, 1),
        lambda X, Y: (X[:, None] - Y[None]).abs().sum(2),
        lambda X, Y: jnp.abs(X[:, None] - Y[None]).sum(2),
    ),
    operation(
        "min-plus",
        "(min) C[i,j] := A[i,k] + B[k,j]",
        lambda: {n: rand((512, 512), (4096, 4096)) for n in "AB"},
        None,
        lambda A, B: (A[:, :, None] + B[None]).amin(1),
        lambda A, B: (A[:, :, None] + B[None]).min(1),
    ),
    operation(
        "gauss-sum",
        "a[i] := exp(-sum[d]((x[i,d] - y[j,d])^2)) * b[j]",
        lambda: {"x": rand((8192, 3), (131072, 3)), "y": rand((8192, 3), (131072, 3)), "b": rand((8192,), (131072,))},
        None,
        lambda x, y, b: ((-square_distance(x, y)).exp() * b).sum(1),
        lambda x, y, b: (jnp.exp(-square_distance(x, y)) * b).sum(1),
    ),
    operation(
        "nearest-centre",
        "(argmin) n[i] := sum[d]((x[i,d] - c[j,d])^2)",
        lambda: {"x": rand((32768, 16), (1 << 20, 16)), "c": rand((256, 16), (1024, 16))},
        lambda x, c: torch.cdist(x, c).argmin(1),
        lambda x, c: square_distance(x, c).argmin(1),
        lambda x, c: square_distance(x, c).argmin(1),
    ),
    operation(
        "permute",
        "B[k,j,i] := A[i,j,k]",
        lambda: {"A": rand((190, 200, 210), (500, 512, 520))},
        lambda A: A.permute(2, 1, 0).contiguous(),
        lambda A: A.permute(2, 1, 0).contiguous(),
        lambda A: A.transpose(2, 1, 0),
        lambda m, A: m.ascontiguousarray(A.transpose(2, 1, 0)),
    ),
    operation(
        "matmul",
        "C[i,j] := A[i,k] * B[k,j]",
        lambda: {n: rand((1024, 1024), (4096, 4096)) for n in "AB"},
        lambda A, B: A @ B,
        None,
        lambda A, B: A @ B,
        lambda m, A, B: A @ B,
    ),
    operation(
        "histogram",
        "H[bin[k]] := w[k]",
        weighted_bins,
        histogram,
        histogram,
        lambda bin, w: jnp.zeros(1024, w.dtype).at[bin].add(w),
        lambda m, bin, w: m.bincount(bin, w, 1024),
    ),
    operation(
        "row-products",
        "(*) f[i] := x[i,m]^2",
        lambda: {"x": rand((10**6, 50), (10**6, 50)) + 0.55},
        lambda x: (x * x).prod(1),
        lambda x: (x * x).prod(1),
        lambda x: (x * x).prod(1),
    ),
    operation(
        "log1mexp",
        "y[i] := log1mexp(x[i])",
        lambda: {"x": -2 * rand((1 << 21,), (1 << 28,))},
        lambda x: log1mexp(torch, x),
        lambda x: log1mexp(torch, x),
        lambda x: log1mexp(jnp, x),
        log1mexp,
    ),
    operation("sum", "s := x[i]", vector, torch.sum, torch.sum, jnp.sum, lambda m, x: x.sum()),
    operation("argmax", "(argmax) n := x[i]", vector, torch.argmax, torch.argmax, jnp.argmax, lambda m, x: x.argmax()),
    operation(
        "scan",
        lambda x: ricci.scan(lambda a, b: a + b, x),
        lambda: {"x": (vector()["x"] * 4).int()},
        lambda x: x.cumsum(0, dtype=torch.int32),
        lambda x: x.cumsum(0, dtype=torch.int32),
        lambda x: x.cumsum(dtype=jnp.int32),
        lambda m, x: x.cumsum(dtype=m.int32),
    ),
    operation(
        "pipeline",
        lambda x: ricci.source(x).map(lambda v: v * v).filter(lambda v: v > 0.25).sum(),
        vector,
        lambda x: torch.where(x * x > 0.25, x * x, 0).sum(),
        lambda x: torch.where(x * x > 0.25, x * x, 0).sum(),
        lambda x: jnp.where(x * x > 0.25, x * x, 0).sum(),
        lambda m, x: m.where(x * x > 0.25, x * x, 0).sum(),
    ),
    operation(
        "filter",
        lambda x: ricci.filter(lambda v: v > 0.5, x),
        vector,
        lambda x: x[x > 0.5],
        None,
        None,
        lambda m, x: x[x > 0.5],
    ),
]


WITH_GRADIENTS = ("bdot", "xlogy-transposed", "conv7", "softmax", "distance-l1", "gauss-sum")


def with_fewer_points(work: Workload) -> Workload:
    """The peers keep all pairs for the backward pass, and would run out of memory."""
    return replace(work, inputs=lambda: {name: x[:32768].clone() for name, x in work.inputs().items()})


WORKLOADS += [
    with_gradient(with_fewer_points(work) if work.name == "gauss-sum" else work)
    for work in WORKLOADS
    if work.name in WITH_GRADIENTS
]

if __name__ == "__main__":
    compare_chosen(WORKLOADS, sys.argv[2:])
