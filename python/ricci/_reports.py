"""Profiles and explanations, which print as text and show as tables in a notebook."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ricci import _core


def _escaped(text: str) -> str:
    import html  # only now, to keep `import ricci` quick

    return html.escape(text)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        start = f'<{tag} style="text-align: left; white-space: pre-wrap">'
        return "<tr>" + "".join(f"{start}{_escaped(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    return (
        f"<table><thead>{line('th', headings)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )


class Explanation(str):
    """The text that `explain` gives."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        kernel = r"^kernel (.*)\n((?s:.*?))^  cost: (.*)\n"
        rows = []
        for number, body, cost in re.findall(kernel, self, re.MULTILINE):
            parts = re.split(r"^  (statement|schedule|note): ", body, flags=re.MULTILINE)
            facts = list(zip(parts[1::2], parts[2::2], strict=True))
            statements = "".join(text for label, text in facts if label == "statement")
            schedule = "".join(text for label, text in facts if label != "statement")
            rows.append((number, statements.rstrip(), schedule.rstrip(), cost))
        rest = re.sub(kernel, "", self, flags=re.MULTILINE)
        return _table(("Kernel", "Statement", "Schedule", "Cost"), rows) + f"<pre>{_escaped(rest)}</pre>"


class KernelProfile(NamedTuple):
    """All the runs of one kernel. The time is measured; bytes and operations are estimated from its formula."""

    statements: tuple[str, ...]
    schedule: str
    device: str
    runs: int
    seconds: float
    bytes: float
    operations: float
    share_of_limit: float
    """The greater of its two rates, as a fraction of what the device can reach; 0 if that is unknown."""
    bound_by: str
    """Which rate that is: "memory" or "arithmetic"."""


class Profile:
    """The kernels that ran inside `with ricci.profile() as p:`, on any thread."""

    def __init__(self) -> None:
        self.kernels: list[KernelProfile] = []
        self._text = "This profile has not finished: use it in a with statement, and read it afterwards."

    @property
    def seconds(self) -> float:
        """The time of all its kernels."""
        return sum(kernel.seconds for kernel in self.kernels)

    def __enter__(self) -> "Profile":
        self._profiler = _core.Profiler()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        profiler = vars(self).pop("_profiler")
        if failure is None:
            self._text, rows = profiler.stop()
            self.kernels = [KernelProfile(*row) for row in rows]

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        def cells(kernel: KernelProfile) -> Sequence[object]:
            nanoseconds = max(kernel.seconds * 1e9, 1)
            return (
                "\n".join(kernel.statements),
                f"{nanoseconds / 1e6:.3f}",
                kernel.runs,
                f"{kernel.bytes / nanoseconds:.1f}",
                f"{kernel.operations / nanoseconds:.1f}",
                f"{kernel.share_of_limit:.0%} {kernel.bound_by}" if kernel.share_of_limit else "-",
                kernel.schedule,
            )

        headings = ("Statement", "Time (ms)", "Runs", "GB/s", "Gop/s", "Share of limit", "Schedule")
        return _table(headings, map(cells, self.kernels))


def profile(program: Any = None, /, *arguments: Any, **keywords: Any) -> Profile:
    """Times each kernel of a program, a Kernel or a function, called with these arguments.

    A program that updates no argument is run once beforehand, to warm up. With no program, the result is for a `with`
    statement.
    """
    result = Profile()
    if program is None:
        return result
    if isinstance(program, str):
        program = _core.Kernel(program)
    if isinstance(program, _core.Kernel) and not program.updated:
        program(*arguments, **keywords)
    with result:
        program(*arguments, **keywords)
    return result
