"""Makes Ricci's operators known to PyTorch. It runs whenever both are imported, so it loads nothing until one is used.

A graph at first holds `run` and `update`. Each stands for one of two others, according to whether it may wait for the
GPU, which a CUDA graph cannot.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from ricci import _traceable

# torch.export cannot save a Scalar[] that is empty or mixed, so the call's text holds every number that is constant.
_GIVES_RESULTS = "(str call, Tensor[] tensors, SymInt[] numbers) -> Tensor[]"
_UPDATES = "(str call, Tensor(a!)[] targets, Tensor[] tensors, SymInt[] numbers) -> ()"
_library = torch.library.Library("ricci", "FRAGMENT")


def _later(name: str, untraced: bool = False, module: str = "operators") -> Callable[..., Any]:
    """That function of one of the modules beside this."""

    @functools.cache
    def load() -> Any:
        function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        return torch.compiler.disable(function) if untraced else function

    return lambda *arguments, **keywords: load()(*arguments, **keywords)


def _define(name: str, schema: str, *tags: str) -> None:
    known = [getattr(torch.Tag, tag) for tag in ("pt2_compliant_tag", *tags) if hasattr(torch.Tag, tag)]
    torch.library.define(f"ricci::{name}", schema, tags=known)


def _add_shortcut(operator: str, device: str) -> None:
    """A compiled graph's call has nothing to record. It skips autograd's kernel and a second trip through the
    dispatcher, which together take longer than a small program does."""
    general = torch.library.get_kernel(operator, f"Autograd{device}")
    autograd, backend = (getattr(torch.DispatchKey, name) for name in (f"Autograd{device}", device))
    real = _later("real_run", untraced=True)

    def kernel(keys: torch.DispatchKeySet, call: str, tensors: list[torch.Tensor], numbers: list[Any]) -> Any:
        is_recorded = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        if is_recorded or keys.remove(autograd).highestPriorityTypeId() != backend:
            return general.call_boxed(keys, call, tensors, numbers)
        return real(call, tensors, numbers)

    _library.impl(operator, kernel, autograd.name, with_keyset=True)


def _define_folds() -> None:
    later = functools.partial(_later, module="folds")
    _define("fold", "(str token, Tensor[] tensors) -> Tensor[]")
    torch.library.impl("ricci::fold", "CompositeImplicitAutograd", later("fold", untraced=True))
    for name, work, parameters in (
        ("fold_awaited", "fold", "str token, Tensor[] tensors, bool saves"),
        ("fold_gradients", "gradients", "Tensor ticket, Tensor[] tensors, bool[] needed, Tensor[] seeds, bool[] used"),
    ):
        _define(name, f"({parameters}) -> Tensor[]", "cudagraph_unsafe")
        torch.library.impl(f"ricci::{name}", "default", later(f"real_{work}", untraced=True))
        torch.library.register_fake(f"ricci::{name}", later(f"fake_{work}"))
    torch.library.register_autograd("ricci::fold_awaited", later("pull_fold"), setup_context=later("save_fold"))


def _define_all() -> None:
    _define_folds()
    for name, schema in (("run", _GIVES_RESULTS), ("update", _UPDATES)):
        _define(name, schema)
        torch.library.impl(f"ricci::{name}", "CompositeImplicitAutograd", _later(name, untraced=True))
        for key in ("AutocastCPU", "AutocastCUDA"):
            torch.library.impl(f"ricci::{name}", key, _later(f"autocast_{name}", untraced=True))
        for suffix, tags in (("queued", ()), ("awaited", ("cudagraph_unsafe",))):
            _define(f"{name}_{suffix}", schema, "needs_exact_strides", *tags)
            torch.library.impl(f"ricci::{name}_{suffix}", "default", _later(f"real_{name}", untraced=True))
            torch.library.register_fake(f"ricci::{name}_{suffix}", _later(f"fake_{name}"))
    for suffix in ("queued", "awaited"):
        torch.library.register_autograd(f"ricci::run_{suffix}", _later("backward"), setup_context=_later("save"))
        for device in ("CPU", "CUDA"):
            _add_shortcut(f"ricci::run_{suffix}", device)
    # The tensor is only there so that no compiler takes the ticket for a constant.
    _define("ticket", "(str call, Tensor operand) -> Tensor", "cudagraph_unsafe")
    torch.library.impl("ricci::ticket", "default", _later("real_ticket", untraced=True))
    torch.library.register_fake("ricci::ticket", _later("fake_ticket"))


# Importing Ricci must not fail beside a PyTorch that is too old for its graphs.
if hasattr(torch.library, "get_kernel"):
    _define_all()
    _traceable.is_compiling = torch.compiler.is_dynamo_compiling
