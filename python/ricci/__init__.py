"""Index notation and folds, compiled at run time for the CPU or an NVIDIA GPU.

>>> ricci.eval("C[i,j] := A[i,k] * B[k,j]", A=a, B=b)

Arguments may be NumPy, PyTorch, CuPy or JAX arrays. They are not copied, and results are of the same kind.
"""

from ricci import interop as interop
from ricci import math as math
from ricci._core import (
    Array,
    Function,
    Kernel,
    Overrides,
    Value,
    __version__,
    asarray,
    best_device,
    cache_info,
    clear_cache,
    compile,
    doctor,
    eval_shape,
    explain,
    fast_math,
    filter,
    jvp,
    map,
    reduce,
    register_function,
    release_memory,
    scan,
    synchronize,
    value_and_grad,
    vjp,
    while_loop,
)
from ricci._errors import (
    ArithmeticError,
    BoundsError,
    DeviceError,
    Error,
    IOError,
    LimitError,
    NameError,
    ShapeError,
    SyntaxError,
    TraceError,
    TypeError,
)
from ricci._specs import ArraySpec
from ricci._tensordot import tensordot, transpose
from ricci._traceable import einsum, eval

__all__ = [
    "ArithmeticError",
    "Array",
    "ArraySpec",
    "BoundsError",
    "DeviceError",
    "Error",
    "Function",
    "IOError",
    "Kernel",
    "LimitError",
    "NameError",
    "Overrides",
    "ShapeError",
    "SyntaxError",
    "TraceError",
    "TypeError",
    "Value",
    "__version__",
    "asarray",
    "best_device",
    "cache_info",
    "clear_cache",
    "compile",
    "doctor",
    "einsum",
    "eval",
    "eval_shape",
    "explain",
    "fast_math",
    "filter",
    "jvp",
    "map",
    "reduce",
    "register_function",
    "release_memory",
    "scan",
    "synchronize",
    "tensordot",
    "transpose",
    "value_and_grad",
    "vjp",
    "while_loop",
]
