"""What the operators of `library` do: with real tensors, with fake ones, and in the backward pass."""

import ast
import functools
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ricci import _core, _recipes
from ricci._errors import Error
from ricci._recipes import Names
from ricci.interop.torch import autocast, functions, private, residuals, shapes, tickets


def _value_of(constant: int | str | tuple[str, ...]) -> Any:
    if isinstance(constant, tuple):
        return float(*constant) if len(constant) == 1 else complex(*map(float, constant))
    return functions.value_of(constant) if isinstance(constant, str) else constant


def spelt(constant: Any) -> Any:
    """As `Description.constants` holds it."""
    if isinstance(constant, complex):
        return repr(constant.real), repr(constant.imag)
    return (repr(float(constant)),) if isinstance(constant, float) else constant


class Description(NamedTuple):
    """A call but for its operands. A graph holds it as text, so a cached graph means the same in every process."""

    recipe: _recipes.Recipe
    tensors: Names
    boxed: Names
    """Those of `tensors` that stand for a Python float."""
    numbers: Names
    """The integers that may change between runs."""
    constants: dict[str, int | str | tuple[str, ...]]
    """A string is a function's token. A tuple spells a float or a complex number, which may be infinite."""
    options: dict[str, Any]
    wrt: Names = ()
    room: residuals.Room = ()
    """A forward pass gives these residuals after its results, for the gradient with respect to `wrt`."""
    resumes: int = 0
    """In that backward pass, which takes them after its tensors, the number of cotangents."""

    def text(self) -> str:
        return repr(tuple(self))

    def tokens(self) -> dict[str, str]:
        return {name: value for name, value in self.constants.items() if isinstance(value, str)}

    def _by_name(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> dict[str, Any]:
        given = dict(zip(self.tensors + self.numbers, (*tensors[: len(self.tensors)], *numbers), strict=True))
        return given | {name: _value_of(constant) for name, constant in self.constants.items()}

    def arguments(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> dict[str, Any]:
        given = self._by_name(tensors, numbers)
        if tickets.NAME in given:
            given.update(tickets.redeem(given.pop(tickets.NAME)))
        for name in self.boxed:
            given[name] = given[name].item()
        return given

    def examples(self, tensors: Sequence[Any], numbers: Sequence[Any]) -> dict[str, Any]:
        """For tensors that may have no data."""
        given = self._by_name(tensors, numbers)
        given.pop(tickets.NAME, None)
        return given | dict.fromkeys(self.boxed, 1.0)


kernel_of = functools.lru_cache(maxsize=256)(_recipes.build)


@functools.lru_cache(maxsize=1024)
def _read(text: str) -> tuple[_core.Kernel, Description]:
    description = Description(*ast.literal_eval(text))
    return kernel_of(description.recipe), description


def _may_wait(kernel: _core.Kernel, description: Description, tensors: Sequence[Tensor], numbers: list[Any]) -> bool:
    """Or read the host's memory. Only a graph that is being traced needs to know."""
    if not private.is_traced() or any(tensor.device.type != "cuda" for tensor in tensors):
        return True
    # A function is traced again on every call, and may then give another kernel.
    if description.tokens():
        return True
    try:
        forecast = _core.forecast(kernel, shapes.stand_ins(description.examples(tensors, numbers)))
    except Error:
        return True
    return forecast.asks_about_data or (forecast.has_checks and description.options.get("checks") != "deferred")


def _launch(kernel: _core.Kernel, description: Description, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    waits = _may_wait(kernel, description, tensors, numbers)
    operator = torch.ops.ricci.run_awaited if waits else torch.ops.ricci.run_queued
    results: list[Tensor] = operator(description.text(), tensors, numbers)
    return results


def _narrowed(text: str, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    kernel, description = _read(text)
    narrowed = autocast.narrowed(kernel, description.examples(tensors, numbers))
    if narrowed is None:
        return tensors
    return [
        tensor if name in description.boxed else narrowed[name]
        for name, tensor in zip(description.tensors, tensors, strict=True)
    ]


def autocast_run(text: str, tensors: list[Tensor], numbers: list[Any]) -> Any:
    return autocast.switched_off(torch.ops.ricci.run, text, _narrowed(text, tensors, numbers), numbers)


def autocast_update(text: str, targets: list[Tensor], tensors: list[Tensor], numbers: list[Any]) -> None:
    tensors = _narrowed(text, targets + tensors, numbers)[len(targets) :]
    autocast.switched_off(torch.ops.ricci.update, text, targets, tensors, numbers)


def run(text: str, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    kernel, description = _read(text)
    wrt = tuple(compress(description.tensors, (tensor.requires_grad for tensor in tensors)))
    device = shapes.device_of(tensors)
    arrays = [
        tensor for name, tensor in zip(description.tensors, tensors, strict=True) if name not in description.boxed
    ]
    is_recorded = bool(wrt) and torch.is_grad_enabled()
    if is_recorded and description.tokens():
        tensors = [*tensors, torch.ops.ricci.ticket(text, tensors[0].detach())]
        description = description._replace(tensors=(*description.tensors, tickets.NAME))
    if is_recorded and all(tensor.device == device for tensor in arrays):
        room = residuals.room_for(_recipes.backward(kernel, wrt)[0], description.examples(tensors, numbers), device)
        description = description._replace(wrt=wrt, room=room) if room else description
    return _launch(kernel, description, tensors, numbers)[: len(kernel.outputs)]


def update(text: str, targets: list[Tensor], tensors: list[Tensor], numbers: list[Any]) -> None:
    kernel, description = _read(text)
    waits = _may_wait(kernel, description, targets + tensors, numbers)
    (torch.ops.ricci.update_awaited if waits else torch.ops.ricci.update_queued)(text, targets, tensors, numbers)


def call(kernel: _core.Kernel, arguments: dict[str, Any], options: dict[str, Any]) -> list[Tensor]:
    """Autocasting and autograd have had their turn."""
    return list(_recipes.as_tuple(_core.run_recorded((kernel, (), arguments, options))))


def _half(text: str, tensors: list[Tensor], arguments: dict[str, Any]) -> _core.Kernel | None:
    """The program that gives or takes the residuals, or None if those of this call do not fit the graph's room."""
    kernel, description = _read(text)
    room, device = description.room, shapes.device_of(tensors)
    if description.resumes:
        seeds = description.tensors[-description.resumes :]
        primals = {name: value for name, value in arguments.items() if name not in seeds}
        return _core.backward_half(kernel, len(room)) if residuals.fit(kernel, primals, room, device) else None
    gradient = _recipes.backward(kernel, description.wrt)[0]
    return _core.forward_half(gradient, len(room)) if residuals.fit(gradient, arguments, room, device) else None


def _run_in_full(text: str, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    kernel, description = _read(text)
    arguments, options, room = description.arguments(tensors, numbers), description.options, description.room
    if not room:
        return call(kernel, arguments, options)
    if (half := _half(text, tensors, arguments)) is None:
        unused = [] if description.resumes else residuals.empty(room, arguments, shapes.device_of(tensors))
        return call(kernel, arguments, options) + unused
    if description.resumes:
        arguments |= dict(zip(half.inputs[-len(room) :], tensors[-len(room) :], strict=True))
    return call(half, arguments, options)


def _prepare(text: str, tensors: list[Tensor]) -> tuple[Any, ...] | None:
    """What `_core.run_recorded` takes before the tensors, or None if more than those changes between runs."""
    kernel, description = _read(text)
    if description.boxed or description.numbers or description.tokens():
        return None
    constants = {name: _value_of(constant) for name, constant in description.constants.items()}
    if not description.room:
        return kernel, description.tensors, constants, description.options
    if (half := _half(text, tensors, description.arguments(tensors, ()))) is None:
        return None
    saved = half.inputs[-len(description.room) :] if description.resumes else ()
    return half, description.tensors + saved, constants, description.options


_prepared: dict[Any, tuple[Any, ...] | None] = {}


def real_run(text: str, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    # Only the residuals depend on the layouts.
    key = (text, *[(t.shape, t.stride(), t.dtype, t.device) for t in tensors]) if _read(text)[1].room else text
    if (prepared := _prepared.get(key, ())) == ():
        if len(_prepared) >= 1024:
            _prepared.clear()
        prepared = _prepared[key] = _prepare(text, tensors)
    if prepared is None:
        return _run_in_full(text, tensors, numbers)
    results = _core.run_recorded(prepared, *tensors)
    return list(results) if type(results) is tuple else [results]


def real_update(text: str, targets: list[Tensor], tensors: list[Tensor], numbers: list[Any]) -> None:
    with torch.no_grad():
        real_run(text, targets + tensors, numbers)


def real_ticket(text: str, operand: Tensor) -> Tensor:
    return tickets.issue(_read(text)[1].tokens())


def fake_ticket(text: str, operand: Tensor) -> Tensor:
    return torch.empty((), dtype=torch.int64, device="cpu")


def fake_run(text: str, tensors: list[Tensor], numbers: list[Any]) -> list[Tensor]:
    kernel, description = _read(text)
    device, arguments = shapes.device_of(tensors), description.examples(tensors, numbers)
    try:
        layouts = shapes.result_layouts(kernel, arguments)
    except Exception:  # a function may raise anything, as when it reads a real tensor
        # This breaks the graph where that is allowed, and the call then runs, or fails, as it would outside.
        torch.library.get_ctx().new_dynamic_size()
        raise
    results = [torch.empty(shape, dtype=dtype, device=device) for dtype, shape in layouts]
    return results if description.resumes else results + residuals.empty(description.room, arguments, device)


def fake_update(text: str, targets: list[Tensor], tensors: list[Tensor], numbers: list[Any]) -> None:
    pass


def save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.text, tensors, ctx.numbers = inputs
    kernel, description = _read(ctx.text)
    saved = output[len(kernel.outputs) :]
    ctx.save_for_backward(*tensors[: len(description.tensors)], *saved)
    ctx.mark_non_differentiable(*saved)
    ctx.set_materialize_grads(False)


def backward(ctx: Any, cotangents: list[Any]) -> Any:
    kernel, description = _read(ctx.text)
    count, needed, saved = len(description.tensors), ctx.needs_input_grad[1], list(ctx.saved_tensors)
    used = tuple(cotangent is not None for cotangent in cotangents[: len(kernel.outputs)])
    gradients: list[Tensor | None] = [None] * len(needed)
    if any(used):
        wrt = tuple(compress(description.tensors, needed))
        program, seeds = _recipes.backward(kernel, wrt, used)
        # Residuals are constants, so they cannot serve a pass that is being differentiated in its turn.
        resumes = len(saved) > count and all(used) and wrt == description.wrt and not torch.is_grad_enabled()
        pulling = description._replace(
            recipe=program._recipe,
            tensors=description.tensors + seeds,
            # The forward pass has made the same checks, so a GPU need not be waited for.
            options=description.options | {"checks": "deferred"},
            room=description.room if resumes else (),
            resumes=len(seeds) if resumes else 0,
        )
        given = [*saved[:count], *compress(cotangents, used), *(saved[count:] if resumes else ())]
        results = _launch(program, pulling, given, ctx.numbers)
        for k, gradient in zip(compress(range(count), needed), results, strict=True):
            gradients[k] = gradient.to(saved[k].device)
    # To PyTorch, an empty list is a list of tensors.
    return None, gradients, None if ctx.numbers else []
