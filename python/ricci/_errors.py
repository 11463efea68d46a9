"""One exception for each kind of error. Each is also the built-in exception nearest to it."""

import builtins
from typing import ClassVar


class Error(Exception):
    """Every failure that Ricci reports."""

    kind: ClassVar[str]


class SyntaxError(Error, ValueError):
    """A program's text cannot be parsed."""

    kind = "syntax"


class NameError(Error, builtins.NameError):
    """An unknown or unused array, function or option."""

    kind = "name"


class ShapeError(Error, ValueError):
    """Ranks or ranges that disagree, or cannot be inferred."""

    kind = "shape"


class TypeError(Error, builtins.TypeError):
    """An element type or a kind of argument that cannot be used so."""

    kind = "type"


class BoundsError(Error, IndexError):
    """A subscript outside its axis."""

    kind = "bounds"


class ArithmeticError(Error, builtins.ArithmeticError):
    """An integer division by zero, or the like."""

    kind = "arithmetic"


class DeviceError(Error, RuntimeError):
    """A device that does not work, or arrays on two devices."""

    kind = "device"


class TraceError(Error, RuntimeError):
    """A function that cannot be traced."""

    kind = "trace"


class IOError(Error, OSError):
    """A file that cannot be read or written."""

    kind = "io"


class LimitError(Error, RuntimeError):
    """Input past a stated limit, or too little memory."""

    kind = "limit"


BY_KIND = {error.kind: error for error in Error.__subclasses__()}


def error(kind: str, message: str) -> Error:
    """An exception whose text has the same form as those from C++."""
    return BY_KIND[kind](f"ricci: {kind} error: {message}")
