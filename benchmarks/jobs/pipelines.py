"""Python's pipelines, beside the same work in Ricci's own notation."""

import functools

import torch
from harness import OPERATION, Tensors, Workload, rand

import ricci


def squares(x: torch.Tensor) -> ricci.Pipeline:
    return ricci.source(x).map(lambda v: v * v).filter(lambda v: v > 0.25)


def in_notation(x: torch.Tensor) -> torch.Tensor:
    return ricci.eval("s := x[i]^2 > 0.25 ? x[i]^2 : 0", x=x)


def vector() -> Tensors:
    return {"x": rand((1 << 25,), (1 << 28,))}


kept = functools.lru_cache(maxsize=1)(squares)

PIPELINES = [
    Workload("pipeline-new", lambda x: squares(x).sum(), vector, {"notation": in_notation}, OPERATION),
    Workload("pipeline-kept", lambda x: kept(x).sum(), vector, {"notation": in_notation}, OPERATION),
]
