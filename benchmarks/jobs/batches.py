"""Calls under torch.func's transforms."""

import torch
from harness import Fn

import ricci
from jobs.common import job, normal

LOSS = ricci.Kernel("h[i] := tanh <| W[i,j] * x[j]; s := h[i]^2", inputs=["W", "x"])


def per_sample(loss: Fn) -> Fn:
    gradients = torch.vmap(torch.func.grad(loss), (None, 0))
    return lambda W, x: gradients(W, x)


BATCHES = [
    job(
        "per-sample-grad",
        per_sample(lambda W, x: LOSS(W, x)),
        lambda: {"W": normal(64, 64, scale=0.1), "x": normal(4096, 64)},
        {"torch": per_sample(lambda W, x: torch.tanh(W @ x).square().sum())},
    )
]
