"""Runs one workload in each contender, checks that they agree, and times them. peers.py states the method."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ricci

# JAX reads these when it first uses a device.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "default")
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


def with_gradient(work: Workload) -> Workload:
    return replace(work, name=work.name + "+grad", numpy=None, backward=True)


def rand(cpu: tuple[int, ...], gpu: tuple[int, ...], double_on_cpu: bool = False) -> torch.Tensor:
    dtype = torch.float64 if double_on_cpu and not GPU else torch.float32
    return torch.rand(gpu if GPU else cpu, dtype=dtype, device=DEVICE) + 1e-3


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


def compare_chosen(workloads: list[Workload]) -> None:
    """Those that the command line names, or else all."""
    for workload in workloads:
        if workload.name in sys.argv[2:] or not sys.argv[2:]:
            compare(workload)
