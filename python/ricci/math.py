"""Ricci's math library, for traced functions. Each function also takes plain numbers, and whole arrays."""

from collections.abc import Callable
from typing import Any

from ricci import _core, _traceable


def _is_traced(argument: Any) -> bool:
    return isinstance(argument, _core.Value) or (
        type(argument) is _core.Array and _core.as_traced(argument) is not None
    )


def _function(name: str) -> Callable[..., Any]:
    def function(*arguments: Any) -> Any:
        if any(map(_is_traced, arguments)):
            return _core.call_library(name, *arguments)
        return _evaluate(name, arguments, {})

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The math library's `{name}`."
    return function


def _pair(name: str) -> Callable[..., tuple[Any, Any]]:
    """The notation takes one result from a call, so arrays and plain numbers go through a function for each."""

    def part(k: int) -> Callable[..., Any]:
        return lambda *given: _core.call_library(name, *given)[k]

    def function(*arguments: Any) -> Any:
        if any(map(_is_traced, arguments)):
            return _core.call_library(name, *arguments)
        return tuple(_evaluate("part", arguments, {"part": part(k)}) for k in range(2))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The math library's `{name}`, which gives a pair."
    return function


def _evaluate(name: str, arguments: tuple[Any, ...], functions: dict[str, Any]) -> Any:
    named = {f"x{k}": each for k, each in enumerate(arguments)}
    terms = ", ".join(f"{x}[...]" if _has_axes(each) else x for x, each in named.items())
    if "..." in terms:
        return _traceable.eval(f"y[...] := {name}({terms})", named | functions)
    result = _traceable.eval(f"y := {name}({terms})", named | functions)
    return result.item() if all(isinstance(each, int | float | complex) for each in arguments) else result


def _has_axes(argument: Any) -> bool:
    return isinstance(argument, list | tuple) or getattr(argument, "ndim", 0) > 0


def where(condition: Any, a: Any, b: Any) -> Any:
    """Chooses with no Python branch, so it adds no path to a trace."""
    if isinstance(condition, _core.Value):
        return _core.where(condition, a, b)
    return _function("ifelse")(condition, a, b) if _has_axes(condition) else a if condition else b


def sincos(x: Any) -> tuple[Any, Any]:
    return sin(x), cos(x)


abs = _function("abs")
abs2 = _function("abs2")
acos = _function("acos")
acosh = _function("acosh")
angle = _function("angle")
arg = _function("arg")
asin = _function("asin")
asinh = _function("asinh")
assoc_laguerre = _function("assoc_laguerre")
assoc_legendre = _function("assoc_legendre")
atan = _function("atan")
atan2 = _function("atan2")
atanh = _function("atanh")
beta = _function("beta")
bit_width = _function("bit_width")
cbrt = _function("cbrt")
ceil = _function("ceil")
cexpexp = _function("cexpexp")
clamp = _function("clamp")
cloglog = _function("cloglog")
comp_ellint_1 = _function("comp_ellint_1")
comp_ellint_2 = _function("comp_ellint_2")
comp_ellint_3 = _function("comp_ellint_3")
conj = _function("conj")
copysign = _function("copysign")
cos = _function("cos")
cosh = _function("cosh")
cospi = _function("cospi")
countl_one = _function("countl_one")
countl_zero = _function("countl_zero")
countr_one = _function("countr_one")
countr_zero = _function("countr_zero")
cyl_bessel_i = _function("cyl_bessel_i")
cyl_bessel_j = _function("cyl_bessel_j")
cyl_bessel_k = _function("cyl_bessel_k")
cyl_neumann = _function("cyl_neumann")
digamma = _function("digamma")
div = _function("div")
divide = _function("divide")
ellint_1 = _function("ellint_1")
ellint_2 = _function("ellint_2")
ellint_3 = _function("ellint_3")
erf = _function("erf")
erfc = _function("erfc")
erfinv = _function("erfinv")
exp = _function("exp")
exp10 = _function("exp10")
exp2 = _function("exp2")
expint = _function("expint")
expm1 = _function("expm1")
fabs = _function("fabs")
fdim = _function("fdim")
fld = _function("fld")
floor = _function("floor")
fma = _function("fma")
fmax = _function("fmax")
fmin = _function("fmin")
fmod = _function("fmod")
fpclassify = _function("fpclassify")
gcd = _function("gcd")
hermite = _function("hermite")
hypot = _function("hypot")
ilogb = _function("ilogb")
imag = _function("imag")
invsoftplus = _function("invsoftplus")
isfinite = _function("isfinite")
isgreater = _function("isgreater")
isgreaterequal = _function("isgreaterequal")
isinf = _function("isinf")
isless = _function("isless")
islessequal = _function("islessequal")
islessgreater = _function("islessgreater")
isnan = _function("isnan")
isnormal = _function("isnormal")
isunordered = _function("isunordered")
laguerre = _function("laguerre")
lcm = _function("lcm")
ldexp = _function("ldexp")
legendre = _function("legendre")
lerp = _function("lerp")
lgamma = _function("lgamma")
llrint = _function("llrint")
llround = _function("llround")
log = _function("log")
log10 = _function("log10")
log1mexp = _function("log1mexp")
log1mlogistic = _function("log1mlogistic")
log1p = _function("log1p")
log1pexp = _function("log1pexp")
log1pmx = _function("log1pmx")
log1psq = _function("log1psq")
log2 = _function("log2")
log2mexp = _function("log2mexp")
logabssinh = _function("logabssinh")
logabstanh = _function("logabstanh")
logaddexp = _function("logaddexp")
logb = _function("logb")
logcosh = _function("logcosh")
logexpm1 = _function("logexpm1")
logistic = _function("logistic")
logit = _function("logit")
logit1mexp = _function("logit1mexp")
logitexp = _function("logitexp")
loglogistic = _function("loglogistic")
logmxp1 = _function("logmxp1")
logsubexp = _function("logsubexp")
lrint = _function("lrint")
lround = _function("lround")
max = _function("max")
min = _function("min")
mod = _function("mod")
nearbyint = _function("nearbyint")
nextafter = _function("nextafter")
nexttoward = _function("nexttoward")
norm = _function("norm")
popcount = _function("popcount")
pow = _function("pow")
real = _function("real")
rem = _function("rem")
remainder = _function("remainder")
riemann_zeta = _function("riemann_zeta")
rint = _function("rint")
round = _function("round")
rsqrt = _function("rsqrt")
saturate = _function("saturate")
scalbln = _function("scalbln")
scalbn = _function("scalbn")
sign = _function("sign")
signbit = _function("signbit")
sin = _function("sin")
sinh = _function("sinh")
sinpi = _function("sinpi")
softplus = _function("softplus")
sph_bessel = _function("sph_bessel")
sph_legendre = _function("sph_legendre")
sph_neumann = _function("sph_neumann")
sqrt = _function("sqrt")
tan = _function("tan")
tanh = _function("tanh")
tgamma = _function("tgamma")
trigamma = _function("trigamma")
trunc = _function("trunc")
xexpx = _function("xexpx")
xexpy = _function("xexpy")
xlog1py = _function("xlog1py")
xlogx = _function("xlogx")
xlogy = _function("xlogy")

frexp = _pair("frexp")
modf = _pair("modf")
remquo = _pair("remquo")

inf = float("inf")
nan = float("nan")
pi = 3.141592653589793
e = 2.718281828459045
twopi = 6.283185307179586
fourpi = 12.566370614359172
halfpi = 1.5707963267948966
quartpi = 0.7853981633974483
invpi = 0.3183098861837907
twoinvpi = 0.6366197723675814
fourinvpi = 1.2732395447351628
inv2pi = 0.15915494309189535
inv4pi = 0.07957747154594767
sqrt2 = 1.4142135623730951
sqrt3 = 1.7320508075688772
sqrtpi = 1.772453850905516
sqrt2pi = 2.5066282746310007
sqrt4pi = 3.544907701811032
sqrthalfpi = 1.2533141373155003
invsqrt2 = 0.7071067811865476
invsqrtpi = 0.5641895835477563
invsqrt2pi = 0.3989422804014327
loghalf = -0.6931471805599453
logtwo = 0.6931471805599453
logten = 2.302585092994046
logpi = 1.1447298858494002
log2pi = 1.8378770664093456
log4pi = 2.5310242469692907
