"""Moves one cloud of points onto another by gradient descent on their Sinkhorn distance.

Nothing of size N x M is ever stored, in the gradient either.

    python examples/sinkhorn.py [N]      # 100,000 points by default on a GPU, 500 on the CPU
"""

import math
import sys

import torch

import ricci

SOFTMIN = ricci.Kernel("f[i] := -eps * (logsumexp[j]((g[j] - sum[d]((x[i,d] - y[j,d])^2) / 2) / eps) + weight)")


def softmin(x: torch.Tensor, y: torch.Tensor, g: torch.Tensor, eps: float) -> torch.Tensor:
    """The potential on `x` that answers the potential `g` on `y`."""
    return SOFTMIN(x=x, y=y, g=g, eps=eps, weight=-math.log(len(y)))


def distance(x: torch.Tensor, y: torch.Tensor, blur: float = 0.05) -> torch.Tensor:
    """At the optimum the potentials need no gradient, so only the last step is recorded."""
    f, eps = torch.zeros(len(x), device=x.device), 4.0
    with torch.no_grad():
        for _ in range(20):
            eps = max(eps / 2, blur**2)
            g = softmin(y, x, f, eps)
            f = softmin(x, y, g, eps)
    return softmin(x, y, g, eps).mean() + g.mean()


def main() -> None:
    device = ricci.best_device() if torch.cuda.is_available() else "cpu"
    on_gpu = device.startswith("cuda")
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000 if on_gpu else 500
    torch.manual_seed(0)
    angle = 2 * math.pi * torch.rand(count, device=device)
    ring = torch.stack([angle.cos(), angle.sin()], 1)
    points = (torch.rand(count, 2, device=device) + 1).requires_grad_()

    def step(points: torch.Tensor, target: torch.Tensor) -> float:
        loss = distance(points, target)
        (gradient,) = torch.autograd.grad(loss, points)
        with torch.no_grad():
            points -= len(points) * gradient
        return loss.item()

    # A tiny problem first loads the kernels, so that the memory measured is that of the data.
    step(points[:100].detach().clone().requires_grad_(), ring[:100])
    free = [torch.cuda.mem_get_info(device)[0]] if on_gpu else []
    losses = []
    for _ in range(3):
        losses.append(step(points, ring))
        free += [torch.cuda.mem_get_info(device)[0]] if on_gpu else []
    off_ring = (points.detach().norm(dim=1) - 1).abs().mean().item()
    print(f"{count} points on {device}: distance {losses[0]:.4f} -> {losses[-1]:.4f}, {off_ring:.4f} from the ring")
    if on_gpu:
        print(f"GPU memory beyond the inputs: {(free[0] - min(free)) / 1e6:.0f} MB")
    if off_ring > 0.02:
        sys.exit("the points did not reach the ring")


if __name__ == "__main__":
    main()
