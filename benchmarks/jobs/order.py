"""Sorts, selections, nearest neighbours and groups."""

from typing import Any

import torch
from harness import ARRAY_LIBRARY, DEVICE, Tensors, Workload

import ricci
from jobs.common import if_installed, job, normal, size
from jobs.contractions import clouds, in_chunks, lazy_square_distance, square_distance


def nearest(d: int, n: int) -> Workload:
    return job(
        f"knn-{d}",
        "N[i,r] := argsort[j](sum[d]((x[i,d] - y[j,d])^2))[r] (r in 0:10)",
        lambda: clouds(n, n, d),
        {"torch": in_chunks(lambda x, y: square_distance(x, y).topk(10, largest=False).indices, 4096)}
        | if_installed("pykeops", keops=lambda x, y: lazy_square_distance(x, y).argKmin(10, dim=1)),
    )


def long_vector() -> Tensors:
    return {"x": normal(size(1 << 22, 1 << 27))}


def group_sum(key: torch.Tensor, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    keys, which = key.unique(return_inverse=True)
    return keys, x.new_zeros(len(keys)).index_add_(0, which, x)


def groups(name: str, count: int) -> Workload:
    def inputs() -> Tensors:
        return {"key": torch.randint(count, (ELEMENTS,), device=DEVICE) * 2654435761, "x": normal(ELEMENTS)}

    return job(name, lambda key, x: ricci.group_by(key, x, "+"), inputs, {"torch": group_sum})


ELEMENTS = size(1 << 21, 1 << 26)
SORTS: dict[str, Any] = {"torch": lambda x: x.sort().values, ARRAY_LIBRARY: lambda m, x: m.sort(x)}

ORDER = [
    nearest(3, size(8192, 131072)),
    nearest(64, size(4096, 65536)),
    job(
        "top-50",
        "y[i,r] := sort[j](x[i,j])[end-r] (r in 0:50)",
        lambda: {"x": normal(size(64, 4096), 50257)},
        {"torch": lambda x: x.topk(50).values},
    ),
    job("sort", "y[i] := sort[i](x[i])", long_vector, SORTS),
    job(
        "argsort",
        "p[i] := argsort[i](x[i])",
        long_vector,
        {"torch": lambda x: x.argsort(stable=True), ARRAY_LIBRARY: lambda m, x: m.argsort(x, kind="stable")},
    ),
    job("sort-rows", "y[i,j] := sort[j](x[i,j])", lambda: {"x": normal(size(4096, 131072), 1000)}, SORTS),
    job(
        "median-filter",
        "y[i+_,j+_] := sort[a,b](x[i+a,j+b])[12] (a in 0:5, b in 0:5)",
        lambda: {"x": normal(*size((512, 512), (4096, 4096)))},
        {"torch": lambda x: x.unfold(0, 5, 1).unfold(1, 5, 1).flatten(2).median(2).values},
    ),
    groups("group-sum", ELEMENTS // 64),
    groups("group-sum-5", 5),
    groups("group-sum-distinct", 1 << 31),
]
