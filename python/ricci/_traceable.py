"""`eval`, `einsum` and `Kernel.__call__` as torch.compile reads them.

Any other caller goes straight to the extension.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from ricci import _core

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _spelt_out(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Calls `function`, or in a graph the function of `interop.torch.graphs` that has this name."""

    def call(*positional: Any, **keywords: Any) -> Any:
        if "torch" not in sys.modules or not sys.modules["torch"].compiler.is_dynamo_compiling():
            return function(*positional, **keywords)
        from ricci.interop.torch import graphs

        return getattr(graphs, name)(*positional, **keywords)

    return call


def _traceable(function: _Function) -> _Function:
    name = function.__name__
    call = _spelt_out(function, name)
    members = {
        "__call__": lambda self, /, *positional, **keywords: call(*positional, **keywords),
        "__doc__": function.__doc__,
        "__module__": "ricci",
        "__name__": name,
        "__reduce__": lambda self: name,
        "__repr__": lambda self: f"<function ricci.{name}>",
    }
    return cast(_Function, _core.forwarder(type(name, (_core.Forwarder,), members), function))


eval = _traceable(_core.eval)
einsum = _traceable(_core.einsum)
_core.spell_out_kernel_call(_spelt_out(_core.Kernel._run, "run"))
