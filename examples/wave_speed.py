"""Finds the speed of sound along a rod from what a few receivers record, by gradient descent through 2,000 steps.

The wave's history is never stored: the gradient keeps checkpoints, and runs the steps between them again.

    python examples/wave_speed.py [ITERATIONS]      # 40 by default
"""

import sys

import torch

import ricci

POINTS, SOURCES, RECEIVERS, STEPS, KNOTS = 400, 8, 20, 2000, 12

RECORD = ricci.Kernel("""
    u[s,i] := pulse[s,i]
    v[s,i] := 0 * pulse[s,i]
    heard[s,t,r] := 0 * pulse[s,0]  (t in 0:steps, r in 0:receivers)
    for t in 0:steps
      v[s,i] += c[i]^2 * (u[s,i-1] - 2u[s,i] + u[s,i+1])
      u[s,i] += v[s,i]
      heard[s,t,r] = u[s,20r+10]
    end
""")


def main() -> None:
    iterations = int(sys.argv[1]) if len(sys.argv) > 1 else 40
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.linspace(0, 1, POINTS, device=device)
    pulse = torch.exp(-(((x - torch.linspace(0.2, 0.8, SOURCES, device=device)[:, None]) / 0.06) ** 2))

    def record(knots: torch.Tensor) -> torch.Tensor:
        """Speeds are in grid points for each step, and linear between the knots."""
        c = torch.nn.functional.interpolate(knots[None, None], POINTS, mode="linear", align_corners=True)[0, 0]
        heard: torch.Tensor = RECORD(pulse=pulse, c=c, steps=STEPS, receivers=RECEIVERS)
        return heard

    true = 0.25 + 0.03 * torch.sin(torch.linspace(0, 8, KNOTS, device=device))
    observed = record(true)

    change = torch.zeros(KNOTS, device=device, requires_grad=True)
    optimiser = torch.optim.LBFGS([change], max_iter=iterations, line_search_fn="strong_wolfe")

    def guess() -> torch.Tensor:
        return 0.25 + 0.05 * torch.tanh(change)

    def misfit() -> torch.Tensor:
        optimiser.zero_grad()
        loss = ((record(guess()) - observed) ** 2).sum()
        loss.backward()
        return loss

    before = float((guess().detach() - true).abs().max())
    optimiser.step(misfit)
    after = float((guess().detach() - true).abs().max())
    print(f"the worst error in the speed fell from {before:.4f} to {after:.4f}, through {STEPS} steps on {device}")
    assert after < before / 4


if __name__ == "__main__":
    main()
