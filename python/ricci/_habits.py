"""Arguments that people pass by habit. No library is imported to recognise its types."""

from typing import Any

from ricci._errors import error

_OPTIONS = ("device", "stream", "threads", "deterministic", "checks", "precision", "trap", "overrides")
_ELSEWHERE = {
    "outputs": "a Kernel takes it, as in ricci.Kernel(text, outputs=[…])",
    "dtype": "a statement takes it, as in y[i] := x[i] dtype=float32",
    "init": "a statement takes it, as in s := x[i] init=1",
    "axis": "a reduction names its index instead, as in sum[j](x[i,j])",
}
_CSR = "y[i] := v[k] * x[col[k]] (k in ptr[i]:ptr[i+1])"


def require_no_option(name: str) -> None:
    """For an argument whose name the program's text lacks."""
    if name in _OPTIONS:
        raise error(
            "name",
            f"{name} is an option, but the keywords here are the program's arguments; pass those as one dict, "
            f"as in ricci.eval(text, {{'x': x}}, {name}=…)",
        )
    if name in _ELSEWHERE:
        raise error("name", f"the program never uses the argument {name}: {_ELSEWHERE[name]}")


def argument_hint(value: Any) -> str | None:
    """What to pass in place of a value that could not be taken."""
    kind = type(value)
    if str(getattr(value, "layout", "")).startswith("torch.sparse"):
        parts = "A = A.to_sparse_csr(), then v=A.values(), col=A.col_indices() and ptr=A.crow_indices()"
    elif "sparse" in str(kind.__module__):
        parts = "v=A.data, col=A.indices and ptr=A.indptr, of its CSR form A"
    elif kind.__name__ == "DataFrame":
        return (
            "this DataFrame is not a matrix of plain numbers; pass df.select_dtypes('number').to_records(index=False) "
            "and write T[i].column or T[i,j], or pass one column, as in df['column'].to_numpy()"
        )
    elif kind.__name__ == "Dataset" and hasattr(value, "data_vars"):
        return "an xarray Dataset holds several arrays; pass each, as in x=dataset['x']"
    else:
        return None
    return f"a sparse array is passed as its parts: {parts}. Its product with a vector is {_CSR}"


def axis_names(value: Any) -> list[str]:
    """The `dims` of an xarray DataArray or its like; empty unless they are distinct names."""
    dims = getattr(value, "dims", None)
    is_named = isinstance(dims, tuple) and all(isinstance(name, str) for name in dims)
    return list(dims) if dims and is_named and len(set(dims)) == len(dims) else []
