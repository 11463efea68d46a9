"""Recurrences, beside JAX's scans, a loop in Numba and PyTorch's CTC loss."""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import DEVICE, Fn, Tensors

from jobs.common import and_gradient, if_installed, job, normal, on_cpu, size


def linear_scan(a: Any, u: Any) -> Any:
    return jax.lax.associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (a, u), axis=1)[1]


def linear_loop(a: Any, u: Any) -> Any:
    step = lambda h, au: (au[0] * h + au[1],) * 2  # noqa: E731
    return jax.lax.scan(step, jnp.zeros_like(u[:, 0]), (a.swapaxes(0, 1), u.swapaxes(0, 1)))[1].swapaxes(0, 1)


def hidden_markov(T: Any, E: Any) -> Any:
    step = lambda a, e: (jax.nn.logsumexp(a[:, :, None] + T, 1) + e, None)  # noqa: E731
    return jax.nn.logsumexp(jax.lax.scan(step, E[:, 0], E[:, 1:].swapaxes(0, 1))[0], 1)


def warp_by_rows(x: Any, y: Any) -> Any:
    def row(above: Any, xi: Any) -> tuple[Any, None]:
        cost = jnp.abs(xi[:, None] - y)
        entered = jnp.minimum(above[:, 1:], above[:, :-1]) + cost
        best = jax.lax.associative_scan(
            lambda p, q: (p[0] + q[0], jnp.minimum(p[1] + q[0], q[1])), (cost, entered), axis=1
        )[1]
        return jnp.pad(best, ((0, 0), (1, 0)), constant_values=jnp.inf), None

    start = jnp.full((len(x), y.shape[1] + 1), jnp.inf, x.dtype).at[:, 0].set(0)
    return jax.lax.scan(row, start, x.T)[0][:, -1]


@cache
def warp_by_loops() -> Fn:
    import numba

    def run(x: Any, y: Any) -> Any:
        result = np.empty(len(x), x.dtype)
        for b in numba.prange(len(x)):
            line = np.full(y.shape[1] + 1, np.inf, x.dtype)
            line[0] = 0
            for i in range(x.shape[1]):
                corner, line[0] = line[0], np.inf
                for j in range(y.shape[1]):
                    corner, line[j + 1] = line[j + 1], abs(x[b, i] - y[b, j]) + min(corner, line[j], line[j + 1])
            result[b] = line[-1]
        return result

    compiled: Fn = numba.njit(parallel=True)(run)
    return compiled


def selective_scan(s: Any, x: Any, B: Any, A: Any, C: Any) -> Any:
    h = linear_scan(jnp.exp(-s[..., None] * A), (s * x)[..., None] * B[:, :, None])
    return jnp.einsum("btdn,btn->btd", h, C)


def selective_loop(s: Any, x: Any, B: Any, A: Any, C: Any) -> Any:
    def step(h: Any, now: Any) -> Any:
        s, x, B, C = now
        h = jnp.exp(-s[..., None] * A) * h + (s * x)[..., None] * B[:, None]
        return h, (h * C[:, None]).sum(2)

    start = jnp.zeros((len(x), *A.shape), x.dtype)
    return jax.lax.scan(step, start, [a.swapaxes(0, 1) for a in (s, x, B, C)])[1].swapaxes(0, 1)


def selective_inputs() -> Tensors:
    batch, length, channels = size((2, 512, 256), (8, 2048, 2048))
    wide, narrow = (batch, length, channels), (batch, length, 16)
    steps, rates = normal(*wide).sigmoid(), normal(channels, 16).exp()
    return {"s": steps, "x": normal(*wide), "B": normal(*narrow), "A": rates, "C": normal(*narrow)}


def ctc_loss(Z: torch.Tensor, L: torch.Tensor) -> torch.Tensor:
    labels = L[:, 1::2]
    lengths = [Z.shape[1]] * len(Z), [labels.shape[1]] * len(Z)
    return torch.nn.functional.ctc_loss(Z.log_softmax(2).transpose(0, 1), labels, *lengths, reduction="none")


def ctc_inputs() -> Tensors:
    """`L` has a blank, class 0, on either side of each label."""
    batch, length, classes, labels = size((16, 200, 64, 30), (64, 1000, 128, 100))
    padded = torch.randint(1, classes, (batch, 2 * labels + 1), device=DEVICE)
    padded[:, ::2] = 0
    return {"Z": normal(batch, length, classes), "L": padded}


STEPS, SIDE = size((500, 128), (1000, 256))
RECURRENCES = [
    *and_gradient(
        job(
            "linear-recurrence",
            "h[b,t,d] := u[b,t,d]; h[b,t,d] += a[b,t,d] * h[b,t-1,d] (t in 1:size(u,1) serial)",
            lambda: {
                "a": normal(*size((2, 2048, 256), (8, 4096, 2048))).sigmoid(),
                "u": normal(*size((2, 2048, 256), (8, 4096, 2048))),
            },
            {"jax scan": linear_scan, "jax loop": linear_loop},
        )
    ),
    job(
        "long-recurrence",
        "h[b,t] := u[b,t]; h[b,t] += a[b,t] * h[b,t-1] (t in 1:size(u,1) serial)",
        lambda: {"a": normal(4, 1 << 18).sigmoid(), "u": normal(4, 1 << 18)},
        {"jax scan": linear_scan} | on_cpu(jax=linear_loop),
    ),
    *and_gradient(
        job(
            "hidden-markov",
            "a[b,t,j] := E[b,t,j]; a[b,t,j] += logsumexp[i](a[b,t-1,i] + T[i,j]) (t in 1:size(E,1) serial)\n"
            "l[b] := logsumexp[j](a[b,end,j])",
            lambda: {"T": normal(32, 32).log_softmax(1), "E": normal(size(16, 512), STEPS, 32, scale=0.1)},
            {"jax": hidden_markov},
        )
    ),
    job(
        "time-warp",
        "D[b,i,j] := i == 0 && j == 0 ? float32(0) : Inf "
        f"(b in axes(x,0), i in 0:{SIDE + 1}, j in 0:{SIDE + 1})\n"
        "D[b,i+1,j+1] = abs(x[b,i] - y[b,j]) + min(D[b,i,j], min(D[b,i+1,j], D[b,i,j+1])) "
        "(i in axes(x,1) serial, j in axes(y,1) serial)\n"
        "d[b] := D[b,end,end]",
        lambda: {n: normal(size(256, 4096), SIDE) for n in "xy"},
        {"jax": warp_by_rows} | on_cpu(**if_installed("numba", numba=lambda _, x, y: warp_by_loops()(x, y))),
    ),
    *and_gradient(
        job(
            "selective-scan",
            "h[b,t,d,n] := s[b,t,d] * x[b,t,d] * B[b,t,n]\n"
            "h[b,t,d,n] += exp(-s[b,t,d] * A[d,n]) * h[b,t-1,d,n] (t in 1:size(x,1) serial)\n"
            "y[b,t,d] := h[b,t,d,n] * C[b,t,n]",
            selective_inputs,
            {"jax scan": selective_scan, "jax loop": selective_loop},
        )
    ),
    *and_gradient(
        job(
            "ctc",
            "P[b,t,c] := logsoftmax[c](Z[b,t,c])\n"
            "a[b,t,s] := P[b,t,L[b,s]] + (t > 0 || s < 2 ? 0 : -Inf)\n"
            "a[b,t,s] += logsumexp[k](k < 2 || L[b,s] != L[b,clamp(s-2)] ? a[b,t-1,pad(s-k,2)] : -Inf) "
            "(t in 1:size(Z,1) serial, k in 0:3) pad=-Inf\n"
            "l[b] := -logsumexp[k](a[b,end,end-k]) (k in 0:2)",
            ctc_inputs,
            {"torch": ctc_loss},
        )
    ),
]
