"""A graph attention layer with several heads, trained to tell two communities apart.

The graph is in CSR form: the neighbours of node i are col[ptr[i]:ptr[i+1]]. No array has an element for each edge and
feature. The script checks the layer and its gradients against dense PyTorch, and then that training works.
"""

import torch

import ricci

LAYER = ricci.Kernel(
    """
    z[i,h,f] := x[i,c] * W[c,h,f]
    s[i,h] := z[i,h,f] * own[h,f]
    t[i,h] := z[i,h,f] * other[h,f]
    y[i,h,f] := softmax[k](begin e = s[i,h] + t[col[k],h]; max(e, e / 5) end) * z[col[k],h,f]  (k in ptr[i]:ptr[i+1])
    """
)


def dense_layer(
    x: torch.Tensor, W: torch.Tensor, own: torch.Tensor, other: torch.Tensor, linked: torch.Tensor
) -> torch.Tensor:
    z = torch.einsum("ic,chf->ihf", x, W)
    scores = torch.nn.functional.leaky_relu((z * own).sum(2)[:, None] + (z * other).sum(2), 0.2)
    return torch.einsum("ijh,jhf->ihf", scores.masked_fill(~linked[..., None], -torch.inf).softmax(1), z)


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_device(ricci.best_device())
    nodes, channels, heads = 400, 8, 4
    community = torch.arange(nodes) % 2
    linked = torch.rand(nodes, nodes) < torch.where(community[:, None] == community, 0.08, 0.005)
    linked |= torch.eye(nodes, dtype=torch.bool)
    graph = {"ptr": torch.nn.functional.pad(linked.sum(1).cumsum(0), (1, 0)), "col": linked.nonzero()[:, 1]}
    # A node's own features are too noisy to place it, but its neighbours' together are not.
    x = torch.randn(nodes, channels) + 0.5 * (community[:, None] - 0.5)
    shapes = {"W": (channels, heads, 2), "own": (heads, 2), "other": (heads, 2)}
    weights = {name: (0.3 * torch.randn(shape)).requires_grad_() for name, shape in shapes.items()}

    def loss_of(y: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(y.mean(1), community)

    ours, dense = LAYER(x=x, **weights, **graph), dense_layer(x, **weights, linked=linked)
    torch.testing.assert_close(ours, dense)
    gradients = [torch.autograd.grad(loss_of(y), list(weights.values())) for y in (ours, dense)]
    torch.testing.assert_close(*gradients)

    optimiser = torch.optim.Adam(weights.values(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        y = LAYER(x=x, **weights, **graph)
        loss_of(y).backward()
        optimiser.step()
    accuracy = float((y.mean(1).argmax(1) == community).float().mean())
    print(f"{accuracy:.0%} of the nodes are placed in their community")
    assert accuracy > 0.95


if __name__ == "__main__":
    main()
