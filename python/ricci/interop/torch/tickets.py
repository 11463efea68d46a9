"""The functions of one run of a graph, traced once so that its backward pass sees the captures that its forward did.

A graph can save only tensors, so a ticket is a tensor that holds a number.
"""

import collections
import functools
import itertools
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from ricci import _core
from ricci._errors import error
from ricci.interop.torch import functions

NAME = ""
"""A ticket's name among a call's tensors, which no argument can have."""


class _Traced(dict[str, Any]):
    """Unlike a dict, it can be weakly referred to."""


_numbers = itertools.count()
_issued: weakref.WeakValueDictionary[int, _Traced] = weakref.WeakValueDictionary()
# A hook for saved tensors may keep a copy in a ticket's place, so an entry lasts until many others have gone too.
_retired: collections.deque[_Traced] = collections.deque(maxlen=4096)


def _apply(token: str, *arguments: Any) -> Any:
    return functions.value_of(token)(*arguments)


def _traced_once(token: str) -> _core.Function:
    """It holds only the token, which keeps no model alive."""
    value = functions.value_of(token)
    return value if isinstance(value, _core.Function) else _core.Function(functools.partial(_apply, token))


def issue(tokens: Mapping[str, str]) -> torch.Tensor:
    return issue_for({name: _traced_once(token) for name, token in tokens.items()})


def issue_for(traces: Mapping[str, Any]) -> torch.Tensor:
    number = next(_numbers)
    _issued[number] = traced = _Traced(traces)
    ticket = torch.tensor(number, device="cpu")
    weakref.finalize(ticket.untyped_storage(), _retired.append, traced).atexit = False
    return ticket


def redeem(ticket: torch.Tensor) -> Mapping[str, Any]:
    if (traced := _issued.get(int(ticket))) is None:
        raise error("limit", "the function that this graph's forward pass traced is gone; pass a ricci.Function")
    return traced
