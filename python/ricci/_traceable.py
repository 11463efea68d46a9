"""`eval`, `einsum`, `Kernel.__call__` and the folds as torch.compile reads them.

Any other caller goes straight to the extension. A graph checks all that these read before each of its runs, so they
stay away from closures and from `sys.modules`, which are slow to check.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from ricci import _core

_Function = TypeVar("_Function", bound=Callable[..., Any])

is_compiling: Callable[[], bool] = bool
"""PyTorch's own test takes its place once that is imported."""


def _call(self: Any, /, *positional: Any, **keywords: Any) -> Any:
    if not is_compiling():
        return getattr(_core, self._name)(*positional, **keywords)
    from ricci.interop.torch import graphs

    return getattr(graphs, self._name)(*positional, **keywords)


def _call_kernel(kernel: _core.Kernel, /, *positional: Any, **keywords: Any) -> Any:
    if not is_compiling():
        return kernel._run(*positional, **keywords)
    from ricci.interop.torch import graphs

    return graphs.run(kernel, *positional, **keywords)


def fold(function: Callable[..., Any], *positional: Any, options: dict[str, Any], may_join: bool = True) -> Any:
    """Calls a fold, which takes its options last. One that stores, or whose length depends on data, joins no graph."""
    if not is_compiling():
        return function(*positional, options)
    from ricci.interop.torch import graphs

    return graphs.fold(function, positional, options, may_join)


def _traceable(function: _Function) -> _Function:
    name = function.__name__
    members = {
        "_name": name,
        "__call__": _call,
        "__doc__": function.__doc__,
        "__module__": "ricci",
        "__name__": name,
        "__reduce__": lambda self: name,
        "__repr__": lambda self: f"<function ricci.{name}>",
    }
    return cast(_Function, _core.forwarder(type(name, (_core.Forwarder,), members), function))


eval = _traceable(_core.eval)
einsum = _traceable(_core.einsum)
_core.spell_out_kernel_call(_call_kernel)
