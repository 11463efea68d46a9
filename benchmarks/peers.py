#!/usr/bin/env python3
"""Time the headline workloads in PyTorch (eager and compiled), JAX, NumPy/CuPy and Ricci.

    [SKIP=jax,numpy] python3 peers.py cpu|cuda [workload ...]

Every contender gets the same data, allocates its own output, and is checked against the first peer that ran.
A time is the median over batches of back-to-back calls, with the device drained at the end of each batch.
float32 means float32: TF32 is off everywhere. A workload named NAME+grad times the forward and the backward pass.
Ricci then runs twice: through autograd, as PyTorch does, and in one call that is given the cotangent, as JAX does.
On a GPU, JAX can take many minutes to compile the all-pairs workloads: skip it there.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "default")

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import ricci

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True

DEVICE = sys.argv[1]
GPU = DEVICE == "cuda"
Fn = Callable[..., Any]
ONE_CALL = "ricci.value_and_grad"


@dataclass
class Workload:
    name: str
    ricci: str | Fn  # index notation, or for a fold a function that takes the module first
    inputs: Callable[[], dict[str, torch.Tensor]]
    eager: Fn | None  # the fastest way to say it in eager PyTorch
    fused: Fn | None  # what torch.compile is given
    xla: Fn | None
    numpy: Fn | None = None  # takes the module (numpy or cupy) first
    backward: bool = False


def rand(cpu: tuple[int, ...], gpu: tuple[int, ...], double_on_cpu: bool = False) -> torch.Tensor:
    dtype = torch.float64 if double_on_cpu and not GPU else torch.float32
    return torch.rand(gpu if GPU else cpu, dtype=dtype, device=DEVICE) + 1e-3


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
    Workload(
        "bdot-small",
        BDOT,
        lambda: {n: rand((5, 321, 482), (5, 321, 482)) for n in "AB"},
        bdot,
        bdot,
        bdot,
        lambda m, A, B: m.einsum("ikj,ikj->ij", A, B),
    ),
    Workload(
        "bdot",
        BDOT,
        lambda: {n: rand((32, 512, 1024), (64, 1024, 2048)) for n in "AB"},
        bdot,
        bdot,
        bdot,
        lambda m, A, B: m.einsum("ikj,ikj->ij", A, B),
    ),
    Workload(
        "xlogy-transposed",
        "s := X[i,j] * log(Y[j,i])",
        lambda: {n: rand((1000, 1000), (16384, 16384), True) for n in "XY"},
        lambda X, Y: (X * Y.T.log()).sum(),
        lambda X, Y: (X * Y.T.log()).sum(),
        lambda X, Y: (X * jnp.log(Y.T)).sum(),
        lambda m, X, Y: (X * m.log(Y.T)).sum(),
    ),
    Workload(
        "bmm-permuted",
        "C[b,k,i] := A[b,j,i] * B[j,k,b]",
        lambda: {"A": rand((500, 30, 20), (65536, 30, 20), True), "B": rand((30, 40, 500), (30, 40, 65536), True)},
        lambda A, B: torch.einsum("bji,jkb->bki", A, B),
        lambda A, B: torch.einsum("bji,jkb->bki", A, B),
        lambda A, B: jnp.einsum("bji,jkb->bki", A, B),
        lambda m, A, B: m.einsum("bji,jkb->bki", A, B, optimize=True),
    ),
    Workload(
        "conv7",
        "y[i+_,j+_] := x[i+a,j+b] * k[a,b]",
        image,
        lambda x, k: F.conv2d(x[None, None], k[None, None])[0, 0],
        stencil,
        stencil,
    ),
    Workload(
        "conv7-padded",
        "y[i+_,j+_] := x[pad(i+a,3),pad(j+b,3)] * k[a,b]",
        image,
        lambda x, k: F.conv2d(x[None, None], k[None, None], padding=3)[0, 0],
        lambda x, k: stencil(F.pad(x, (3, 3, 3, 3)), k),
        lambda x, k: stencil(jnp.pad(x, 3), k),
    ),
    Workload(
        "softmax",
        "m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i]); P[i,j] := exp(A[i,j] - m[i]) / z[i]",
        lambda: {"A": rand((1024, 2048), (32768, 4096))},
        lambda A: A.softmax(1),
        lambda A: A.softmax(1),
        lambda A: jax.nn.softmax(A, 1),
    ),
    Workload(
        "logsumexp-columns",
        "(logsumexp) l[j] := A[i,j]",
        lambda: {"A": rand((1024, 2048), (32768, 4096))},
        lambda A: A.logsumexp(0),
        lambda A: A.logsumexp(0),
        lambda A: jax.nn.logsumexp(A, 0),
    ),
    Workload(
        "distance-l1",
        "D[i,j] := abs(X[i,d] - Y[j,d])",
        lambda: {n: rand((1024, 64), (8192, 128)) for n in "XY"},
        lambda X, Y: torch.cdist(X, Y, 1),
        lambda X, Y: (X[:, None] - Y[None]).abs().sum(2),
        lambda X, Y: jnp.abs(X[:, None] - Y[None]).sum(2),
    ),
    Workload(
        "min-plus",
        "(min) C[i,j] := A[i,k] + B[k,j]",
        lambda: {n: rand((512, 512), (4096, 4096)) for n in "AB"},
        None,
        lambda A, B: (A[:, :, None] + B[None]).amin(1),
        lambda A, B: (A[:, :, None] + B[None]).min(1),
    ),
    Workload(
        "gauss-sum",
        "a[i] := exp(-sum[d]((x[i,d] - y[j,d])^2)) * b[j]",
        lambda: {"x": rand((8192, 3), (131072, 3)), "y": rand((8192, 3), (131072, 3)), "b": rand((8192,), (131072,))},
        None,
        lambda x, y, b: ((-square_distance(x, y)).exp() * b).sum(1),
        lambda x, y, b: (jnp.exp(-square_distance(x, y)) * b).sum(1),
    ),
    Workload(
        "nearest-centre",
        "(argmin) n[i] := sum[d]((x[i,d] - c[j,d])^2)",
        lambda: {"x": rand((32768, 16), (1 << 20, 16)), "c": rand((256, 16), (1024, 16))},
        lambda x, c: torch.cdist(x, c).argmin(1),
        lambda x, c: square_distance(x, c).argmin(1),
        lambda x, c: square_distance(x, c).argmin(1),
    ),
    Workload(
        "permute",
        "B[k,j,i] := A[i,j,k]",
        lambda: {"A": rand((190, 200, 210), (500, 512, 520))},
        lambda A: A.permute(2, 1, 0).contiguous(),
        lambda A: A.permute(2, 1, 0).contiguous(),
        lambda A: A.transpose(2, 1, 0),
        lambda m, A: m.ascontiguousarray(A.transpose(2, 1, 0)),
    ),
    Workload(
        "matmul",
        "C[i,j] := A[i,k] * B[k,j]",
        lambda: {n: rand((1024, 1024), (4096, 4096)) for n in "AB"},
        lambda A, B: A @ B,
        None,
        lambda A, B: A @ B,
        lambda m, A, B: A @ B,
    ),
    Workload(
        "histogram",
        "H[bin[k]] := w[k]",
        weighted_bins,
        histogram,
        histogram,
        lambda bin, w: jnp.zeros(1024, w.dtype).at[bin].add(w),
        lambda m, bin, w: m.bincount(bin, w, 1024),
    ),
    Workload(
        "row-products",
        "(*) f[i] := x[i,m]^2",
        lambda: {"x": rand((10**6, 50), (10**6, 50)) + 0.55},
        lambda x: (x * x).prod(1),
        lambda x: (x * x).prod(1),
        lambda x: (x * x).prod(1),
    ),
    Workload(
        "log1mexp",
        "y[i] := log1mexp(x[i])",
        lambda: {"x": -2 * rand((1 << 21,), (1 << 28,))},
        lambda x: log1mexp(torch, x),
        lambda x: log1mexp(torch, x),
        lambda x: log1mexp(jnp, x),
        log1mexp,
    ),
    Workload("sum", "s := x[i]", vector, torch.sum, torch.sum, jnp.sum, lambda m, x: x.sum()),
    Workload("argmax", "(argmax) n := x[i]", vector, torch.argmax, torch.argmax, jnp.argmax, lambda m, x: x.argmax()),
    Workload(
        "scan",
        lambda m, x: m.scan(lambda a, b: a + b, x),
        lambda: {"x": (vector()["x"] * 4).int()},
        lambda x: x.cumsum(0, dtype=torch.int32),
        lambda x: x.cumsum(0, dtype=torch.int32),
        lambda x: x.cumsum(dtype=jnp.int32),
        lambda m, x: x.cumsum(dtype=m.int32),
    ),
    Workload(
        "filter",
        lambda m, x: m.filter(lambda v: v > 0.5, x),
        vector,
        lambda x: x[x > 0.5],
        None,
        None,
        lambda m, x: x[x > 0.5],
    ),
]


WITH_GRADIENTS = ("bdot", "xlogy-transposed", "conv7", "softmax", "distance-l1", "gauss-sum")


def with_gradient(work: Workload) -> Workload:
    def fewer_points() -> dict[
        str, torch.Tensor
    ]:  # the peers keep all pairs for the backward pass, and run out of memory
        return {name: x[:32768].clone() for name, x in work.inputs().items()}

    inputs = fewer_points if work.name == "gauss-sum" else work.inputs
    return replace(work, name=work.name + "+grad", inputs=inputs, numpy=None, backward=True)


WORKLOADS += [with_gradient(work) for work in WORKLOADS if work.name in WITH_GRADIENTS]


def drain(result: Any) -> None:
    if isinstance(result, tuple):
        result = result[-1]
    if isinstance(result, jax.Array):
        result.block_until_ready()
    elif GPU:
        torch.cuda.synchronize()


def median_seconds(call: Callable[[], Any]) -> float:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
            if not GPU:
                drain(result)
        drain(result)
        return (time.perf_counter() - start) / calls

    batch(2)
    calls = max(1, min(200, int(0.03 / batch(1))))
    return statistics.median(batch(calls) for _ in range(7))


def pulled_back(function: Fn) -> Fn:
    def run(cotangent: Any, *args: Any) -> tuple[Any, ...]:
        value, pull = jax.vjp(function, *args)
        return value, *pull(cotangent)

    return run


def with_autograd(forward: Fn, args: list[torch.Tensor], cotangent: torch.Tensor) -> Fn:
    def run() -> tuple[torch.Tensor, ...]:
        value = forward()
        return value.detach(), *torch.autograd.grad(value, args, cotangent)

    return run


def in_one_call(text: str, named: dict[str, torch.Tensor], cotangent: torch.Tensor) -> Fn:
    detached = {name: tensor.detach() for name, tensor in named.items()}

    def run() -> tuple[torch.Tensor, ...]:
        value, gradients = ricci.value_and_grad(text, detached, list(named), cotangent=cotangent)
        return value, *gradients.values()

    return run


def as_tensors(result: Any) -> list[torch.Tensor]:
    parts = result if isinstance(result, tuple) else (result,)
    return [torch.from_dlpack(part) if hasattr(part, "__dlpack__") else torch.tensor(part) for part in parts]


def contenders(work: Workload, named: dict[str, torch.Tensor]) -> dict[str, Callable[[], Any]]:
    args = list(named.values())
    found: dict[str, Callable[[], Any]] = {}
    if work.backward:
        with torch.no_grad():
            cotangent = torch.rand_like(ricci.eval(work.ricci, named))
    if work.eager:
        found["torch"] = lambda: work.eager(*args)
    if work.fused:
        torch._dynamo.reset()
        compiled = torch.compile(lambda *a: work.fused(*a), dynamic=False)
        found["torch.compile"] = lambda: compiled(*args)
    if work.xla:
        jitted = jax.jit(pulled_back(work.xla) if work.backward else work.xla)
        xla_args = [jnp.array(jnp.from_dlpack(a)) for a in ([cotangent, *args] if work.backward else args)]
        found["jax"] = lambda: jitted(*xla_args)
    if work.numpy:
        module = __import__("cupy") if GPU else np
        views = [module.from_dlpack(a) for a in args]
        found[module.__name__] = lambda: work.numpy(module, *views)
    if isinstance(work.ricci, str):
        found["ricci"] = lambda: ricci.eval(work.ricci, **named)
    else:
        found["ricci"] = lambda: work.ricci(ricci, *args)
    if work.backward:
        for tensor in args:
            tensor.requires_grad_()
        found |= {name: with_autograd(call, args, cotangent) for name, call in found.items() if name != "jax"}
        found[ONE_CALL] = in_one_call(work.ricci, named, cotangent)
    return found


def agrees(got: torch.Tensor, want: torch.Tensor) -> bool:
    if got.shape != want.shape:
        return False
    if not want.is_floating_point():  # near ties may fall either way in nearest-centre
        return bool((got != want).float().mean() < 1e-3)
    return bool((got - want).abs().max() <= 1e-3 * want.abs().max())


def compare(work: Workload) -> float | None:
    """Prints a line, and returns the fastest agreeing peer's time over Ricci's."""
    torch.manual_seed(1)
    want, cells, times = None, [], {}
    for name, call in contenders(work, work.inputs()).items():
        if name in os.environ.get("SKIP", "").split(","):
            continue
        try:
            start = time.perf_counter()
            result = call()
            drain(result)
            first = time.perf_counter() - start
            got = as_tensors(result)
            want = got if want is None else want
            if all(map(agrees, got, want)):
                times[name] = median_seconds(call)
                cells.append(f"{name} {times[name] * 1e6:.1f} us (first {first:.2f} s)")
            else:
                cells.append(f"{name} DIFFERS")
        except Exception as error:
            cells.append(f"{name} failed ({type(error).__name__}: {str(error)[:60]!r})")
    ours = {name: times.pop(name) for name in ("ricci", ONE_CALL) if name in times}
    ratio = min(times.values()) / min(ours.values()) if ours and times else None
    if ratio:
        cells.append(f"ratio {ratio:.2f}")
    if ratio and len(ours) == 2:
        cells.append(f"through autograd {min(times.values()) / ours['ricci']:.2f}")
    print(f"{work.name:22} " + " | ".join(cells), flush=True)
    if GPU:
        torch.cuda.empty_cache()
    return ratio


if __name__ == "__main__":
    for workload in WORKLOADS:
        if workload.name in sys.argv[2:] or not sys.argv[2:]:
            compare(workload)
