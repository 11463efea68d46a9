"""Running reductions and long rolling windows."""

import jax
import torch
import torch.nn.functional as F

from jobs.common import and_gradient, job, normal, size

WINDOW = 2000


def rows() -> dict[str, torch.Tensor]:
    return {"x": normal(8, size(1 << 18, 1 << 22))}


def series() -> dict[str, torch.Tensor]:
    return {"x": normal(size(1 << 19, 1 << 23))}


SCANS = [
    *and_gradient(
        job(
            "running-sum",
            "y[b,t] := cumsum[t](x[b,t])",
            rows,
            {"torch": lambda x: x.cumsum(1), "jax": lambda x: x.cumsum(1)},
        )
    ),
    *and_gradient(
        job(
            "running-logsumexp",
            "y[b,t] := cumlogsumexp[t](x[b,t])",
            rows,
            {"torch": lambda x: x.logcumsumexp(1), "jax": lambda x: jax.lax.cumlogsumexp(x, 1)},
        )
    ),
    *and_gradient(
        job(
            "rolling-max",
            f"y[i] := max[a](x[i+a]) (a in 0:{WINDOW})",
            series,
            {"torch": lambda x: F.max_pool1d(x[None], WINDOW, 1)[0]},
        )
    ),
    job(
        "rolling-mean",
        f"y[i] := mean[a](x[i+a]) (a in 0:{WINDOW})",
        series,
        {
            "torch": lambda x: F.avg_pool1d(x[None], WINDOW, 1)[0],
            "torch sums": lambda x: (lambda s: (s[WINDOW:] - s[:-WINDOW]).float() / WINDOW)(
                F.pad(x.double().cumsum(0), (1, 0))
            ),
        },
    ),
]
