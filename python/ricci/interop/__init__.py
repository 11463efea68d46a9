"""Other libraries' arrays. A library is imported only by its own user, and its module here when its types are seen."""

from ricci import _frameworks, _imports

_frameworks.load_on_sight("ricci.interop.numpy", "numpy")
_frameworks.load_on_sight("ricci.interop.cupy", "cupy")
_frameworks.load_on_sight("ricci.interop.jax.arrays", "jax", "jaxlib")
_frameworks.load_on_sight("ricci.interop.torch.tensors", "torch")

# A saved graph names Ricci's operators, so PyTorch must know them before it loads one.
_imports.load_after("torch", "ricci.interop.torch.library")
