"""Ranges that depend on indices: sparse products, attention over graphs and packed sequences, and a triangle."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from harness import DEVICE, Tensors
from torch.nn.attention.varlen import varlen_attn

from jobs.common import HALF, and_gradient, both, job, normal, on_cpu, on_gpu, size

ROW = "(k in ptr[i]:ptr[i+1])"
LONGEST, HEADS, WIDTH = size((1024, 4, 64), (4096, 16, 128))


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


def sequences() -> Tensors:
    """Sequences of any length up to the longest, end to end. `start` repeats `ptr` for each token."""
    lengths = torch.randint(1, LONGEST + 1, (size(8, 32),), device=DEVICE)
    ptr = F.pad(lengths.cumsum(0), (1, 0)).int()
    start = ptr[:-1].repeat_interleave(lengths)
    return {"ptr": ptr, "start": start} | {name: normal(len(start), HEADS, WIDTH, dtype=HALF) for name in "QKV"}


def packed_flash(ptr: torch.Tensor, _: torch.Tensor, Q: torch.Tensor, K: torch.Tensor, V: torch.Tensor) -> Any:
    return varlen_attn(Q, K, V, ptr, ptr, LONGEST, LONGEST, window_size=(-1, 0))


def each_sequence(ptr: torch.Tensor, _: torch.Tensor, *QKV: torch.Tensor) -> torch.Tensor:
    parts = (x.transpose(0, 1)[None].split(ptr.diff().tolist(), 2) for x in QKV)
    results = [F.scaled_dot_product_attention(*one, is_causal=True) for one in zip(*parts, strict=True)]
    return torch.cat(results, 2)[0].transpose(0, 1)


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
        "attention-packed",
        f"O[i,h,e] := softmax[j](sum[d](Q[i,h,d] * K[j,h,d]) * {WIDTH**-0.5}) * V[j,h,e] (j in start[i]:i+1)",
        sequences,
        on_gpu(flash=packed_flash) | on_cpu(flash=each_sequence),
    ),
    job(
        "triangle",
        "s[i] := exp(-abs(x[i] - x[j])) (j in 0:i)",
        lambda: {"x": normal(size(8192, 65536))},
        {"torch.compile": lambda x: (-(x[:, None] - x).abs()).exp().tril(-1).sum(1)},
    ),
]
