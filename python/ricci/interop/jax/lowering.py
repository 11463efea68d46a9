"""A call as one custom call of XLA's, which the extension's handler runs."""

import collections
import hashlib
import weakref
from typing import Any

import jax

from ricci import _core
from ricci.interop.jax.calls import Call

_TARGET = "ricci_run"
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, _core.xla_handler(True), platform="CUDA")


class _Entry:
    """While it lives, the handler knows the call by its key. A key means the same in every process that lowers it."""

    def __init__(self, call: Call) -> None:
        self.call = call  # the fingerprint holds addresses, which must not come to mean something else
        self.key = int.from_bytes(hashlib.sha256(call.fingerprint.encode()).digest()[:7], "little")
        _core.stage_call(self.key, call.program, call.operands, dict(call.constants), dict(call.options), call.in_place)
        weakref.finalize(self, _core.forget_call, self.key).atexit = False


_entries: weakref.WeakValueDictionary[str, _Entry] = weakref.WeakValueDictionary()
# A run may still be queued when JAX lets go of its executable, so an entry lasts until many others have gone too.
_retired: collections.deque[_Entry] = collections.deque(maxlen=512)


class _Lease:
    """An executable holds one for each of its calls."""

    def __init__(self, entry: _Entry) -> None:
        weakref.finalize(self, _retired.append, entry).atexit = False


def lower(context: Any, *operands: Any, call: Call) -> Any:
    entry = _entries.get(call.fingerprint) or _entries.setdefault(call.fingerprint, _Entry(call))
    context.module_context.add_keepalive(_Lease(entry))
    # XLA then copies an updated array only if something else still needs it.
    updated = call.in_place.updated if call.in_place else ()
    aliases = {call.operands.index(name): call.kernel.outputs.index(name) for name in updated}
    return jax.ffi.ffi_lowering(_TARGET, operand_output_aliases=aliases)(context, *operands, key=entry.key)
