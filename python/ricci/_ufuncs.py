"""NumPy's ufuncs on traced values. Most are operators, or functions of `ricci.math` under the same name."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ricci import _core, math
from ricci._core import Value
from ricci._errors import error

_Ufunc = Callable[..., Any]


def _is_bool(*values: Value) -> bool:
    return all(str(value.dtype) == "bool" for value in values)


def _is_whole(*values: Value) -> bool:
    return all(str(value.dtype).startswith(("bool", "int", "uint")) for value in values)


def _is_complex(*values: Value) -> bool:
    return any(str(value.dtype).startswith("complex") for value in values)


def _by_kind(test: Callable[..., bool], special: _Ufunc, usual: _Ufunc) -> _Ufunc:
    return lambda *values: (special if test(*values) else usual)(*values)


def _ordering(compare: _Ufunc, strictly: _Ufunc) -> _Ufunc:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""

    def by_parts(a: Value, b: Value) -> Any:
        leads = strictly(a.real, b.real) & (a.imag == a.imag) & (b.imag == b.imag)
        return leads | ((a.real == b.real) & compare(a.imag, b.imag))

    return _by_kind(_is_complex, by_parts, compare)


_at_most = _ordering(operator.le, operator.lt)
_at_least = _ordering(operator.ge, operator.gt)


def _extreme(first_wins: _Ufunc, of_reals: _Ufunc) -> _Ufunc:
    return _by_kind(_is_complex, lambda a, b: math.where(first_wins(a, b) | (a != a), a, b), of_reals)


def _extreme_without_nan(first_wins: _Ufunc) -> _Ufunc:
    return lambda a, b: math.where(first_wins(a, b) | (b != b), a, b)


def _rounding(of_floats: _Ufunc) -> _Ufunc:
    return _by_kind(_is_whole, lambda x: x, of_floats)


def _float_power(base: Value, exponent: Value) -> Any:
    wide = "complex128" if _is_complex(base, exponent) else "float64"
    return base.astype(wide) ** exponent.astype(wide)


def _floor_divide(a: Value, b: Value) -> Any:
    """NumPy takes the remainder off first, which for an infinity is NaN."""
    return a // b if _is_whole(a, b) else math.where((abs(a * 1.0) == math.inf) & (b != 0), math.nan, a // b)


def _heaviside(x: Value, at_zero: Value) -> Any:
    return math.where(x == 0, at_zero, math.where(x != x, x, x > 0)) * 1.0


def _logaddexp2(a: Value, b: Value) -> Any:
    a, b = a * 1.0, b * 1.0
    return math.where(a == b, a + 1, math.max(a, b) + math.log1p(math.exp2(-abs(a - b))) / math.logtwo)


def _spacing(x: Value) -> Any:
    x = x * 1.0
    return math.nextafter(x, math.where(x < 0, -math.inf, math.inf)) - x


def _bitwise_count(x: Value) -> Any:
    return (x if _is_bool(x) else math.popcount(abs(x))).astype("uint8")


def _rint_of_parts(z: Value) -> Any:
    return math.rint(z.real) + math.rint(z.imag) * 1j


_UFUNCS: dict[str, _Ufunc] = {
    "absolute": _by_kind(_is_bool, lambda x: x, operator.abs),
    "add": _by_kind(_is_bool, operator.or_, operator.add),
    "bitwise_and": operator.and_,
    "bitwise_count": _bitwise_count,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "ceil": _rounding(math.ceil),
    "clip": lambda x, low, high: math.min(math.max(x, low), high),
    "conjugate": math.conj,
    "deg2rad": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
    "divide": operator.truediv,
    "divmod": lambda a, b: (_floor_divide(a, b), a % b),
    "equal": operator.eq,
    "float_power": _float_power,
    "floor": _rounding(math.floor),
    "floor_divide": _floor_divide,
    "fmax": _extreme_without_nan(_at_least),
    "fmin": _extreme_without_nan(_at_most),
    "fmod": math.rem,
    "greater": _ordering(operator.gt, operator.gt),
    "greater_equal": _at_least,
    "heaviside": _heaviside,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "less": _ordering(operator.lt, operator.lt),
    "less_equal": _at_most,
    "logaddexp2": _logaddexp2,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "maximum": _extreme(_at_least, math.max),
    "minimum": _extreme(_at_most, math.min),
    "multiply": _by_kind(_is_bool, operator.and_, operator.mul),
    "negative": operator.neg,
    "not_equal": operator.ne,
    "positive": operator.pos,
    "power": operator.pow,
    "rad2deg": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "reciprocal": _by_kind(_is_whole, lambda x: math.div(1, x), lambda x: 1 / x),
    "remainder": operator.mod,
    "right_shift": operator.rshift,
    "rint": _by_kind(_is_complex, _rint_of_parts, lambda x: math.rint(x * 1.0)),
    "spacing": _spacing,
    "square": lambda x: x * x,
    "subtract": operator.sub,
    "trunc": _rounding(math.trunc),
    # Those of scipy.special that the library has under another name.
    "expi": math.expint,
    "expit": math.logistic,
    "gamma": math.tgamma,
    "gammaln": math.lgamma,
    "log_expit": math.loglogistic,
    "psi": math.digamma,
    "round": lambda x: math.rint(x * 1.0),
}


def _operand(given: Any) -> Any:
    """A 0-d array may be a Kernel's parameter, or carry a gradient, so it is not read here."""
    if isinstance(given, Value):
        return given
    return _core.as_value(given if getattr(given, "shape", None) == () else np.asarray(given).item())


def traced_ufunc(ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
    """`numpy.exp(v)`, and `numpy.float32(2) * v`, for a traced `v`."""
    name = ufunc.__name__
    function = _UFUNCS.get(name) or getattr(math, name.replace("arc", "a"), None)
    if function is None or method != "__call__" or keywords:
        raise error("trace", f"numpy.{name} cannot be traced; use the functions of ricci.math")
    return function(*map(_operand, operands))
