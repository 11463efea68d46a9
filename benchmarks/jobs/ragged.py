"""Ranges that depend on indices: sparse products, attention over a graph, and a triangle of pairs."""

import math

import torch
import torch.nn.functional as F
from harness import DEVICE, Tensors

from jobs.common import and_gradient, both, job, normal, size

ROW = "(k in ptr[i]:ptr[i+1])"


def graph(rows: int, *features: int) -> Tensors:
    """Rows of 16 entries on average, with a heavy tail. `row` repeats `ptr` for the peers that need it."""
    lengths = (5.85 * torch.rand(rows, device=DEVICE).clamp(min=1e-6) ** -0.65).long()
    row = torch.repeat_interleave(lengths)
    col = ((row << 32) + torch.randint(rows, row.shape, device=DEVICE)).sort().values & 0xFFFFFFFF
    ptr = F.pad(lengths.cumsum(0), (1, 0))
    return {
        "ptr": ptr.int(),
        "col": col.int(),
        "row": row,
        "v": normal(len(row)),
        "x": normal(rows, *features, scale=0.3),
    }


def sparse_product(
    ptr: torch.Tensor, col: torch.Tensor, _: torch.Tensor, v: torch.Tensor, x: torch.Tensor
) -> torch.Tensor:
    return torch.sparse_csr_tensor(ptr, col, v, (len(x), len(x)), check_invariants=False) @ x


def graph_attention(
    _: torch.Tensor, col: torch.Tensor, row: torch.Tensor, v: torch.Tensor, x: torch.Tensor
) -> torch.Tensor:
    score = (x[row] * x[col]).sum(1) + v
    peak = score.new_full((len(x),), -math.inf).scatter_reduce(0, row, score.detach(), "amax")
    weight = (score - peak[row]).exp()
    total = score.new_zeros(len(x)).index_add(0, row, weight)
    return torch.zeros_like(x).index_add(0, row, weight[:, None] * x[col]) / total[:, None]


RAGGED = [
    job("spmv", f"y[i] := v[k] * x[col[k]] {ROW}", lambda: graph(size(1 << 18, 1 << 22)), {"torch": sparse_product}),
    job(
        "spmm",
        f"y[i,f] := v[k] * x[col[k],f] {ROW}",
        lambda: graph(size(1 << 15, 1 << 20), 64),
        {"torch": sparse_product},
    ),
    *and_gradient(
        job(
            "graph-attention",
            f"y[i,f] := softmax[k](sum[d](x[i,d] * x[col[k],d]) + v[k]) * x[col[k],f] {ROW}",
            lambda: graph(size(1 << 14, 1 << 20), 32),
            both(graph_attention),
        )
    ),
    job(
        "triangle",
        "s[i] := exp(-abs(x[i] - x[j])) (j in 0:i)",
        lambda: {"x": normal(size(8192, 65536))},
        {"torch.compile": lambda x: (-(x[:, None] - x).abs()).exp().tril(-1).sum(1)},
    ),
]
