import gc
import pickle
import sys
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ricci

COPY = "y[i] := x[i]"
MATRIX = np.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize("code", "?bBhHiIlLqQefdFD")
def test_every_dtype_comes_back(code):
    x = np.arange(5).astype(code)
    y = ricci.eval(COPY, x=x)
    assert type(y) is np.ndarray and y.dtype == x.dtype and y.flags.writeable
    assert_array_equal(y, x)


@pytest.mark.parametrize(
    "x",
    [
        MATRIX.T,
        MATRIX[::-1, ::2],
        MATRIX[:0],
        np.broadcast_to(MATRIX[0], (2, 4)),
        MATRIX.astype(">f8"),
        np.frombuffer(b"\0" + MATRIX.tobytes(), offset=1).reshape(3, 4),
        np.rec.fromarrays([MATRIX, MATRIX.astype("u1")]).f0,
        MATRIX.tolist(),
    ],
    ids=["transposed", "reversed", "empty", "broadcast", "big-endian", "misaligned", "packed", "list"],
)
def test_any_layout(x):
    assert_array_equal(ricci.eval("y[j,i] := 2x[i,j]", x=x), 2 * np.asarray(x).T)


def test_scalars_are_weak():
    x = np.ones(2, np.float32)
    for c in (2, 2.0, np.float64(2), np.int8(2)):
        y = ricci.eval("y[i] := c * x[i]", x=x, c=c)
        assert y.dtype == np.float32 and y.tolist() == [2, 2]
    assert ricci.eval("s := c", c=2**64 - 1) == 2**64 - 1
    assert ricci.eval("s := c * b", c=1j, b=np.True_) == 1j


def test_an_update_is_in_place():
    y = np.zeros(6)
    view = y[::2]
    assert ricci.eval("y[i] += x[i]", y=view, x=[1, 2, 3]) is view
    assert y.tolist() == [1, 0, 2, 0, 3, 0]


def test_a_list_of_arrays():
    assert ricci.eval("s[d] := R[d][i]", R=[np.ones(3), np.arange(3.0) + 1]).tolist() == [3, 6]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("align", [True, False])
def test_structured_arrays_are_records(order, align):
    bodies = np.zeros(2, np.dtype([("tag", "u1"), ("mass", order + "f8"), ("pos", order + "f8", 2)], align=align))
    bodies["mass"], bodies["pos"] = [1, 2], [[1, 2], [3, 4]]
    assert ricci.eval("c[d] := N[i].mass * N[i].pos[d]", N=bodies).tolist() == [7, 10]
    assert_array_equal(ricci.asarray(bodies).numpy()["pos"], bodies["pos"])


def test_a_field_is_updated_in_place():
    bodies = np.ones(2, [("mass", "f8"), ("pos", "f8", 2)])
    ricci.eval("N[i].pos[d] += N[i].mass", N=bodies)
    assert bodies["pos"].tolist() == [[2, 2], [2, 2]]


def test_origins_and_axes_need_a_ricci_array(raises):
    x, k = np.arange(6.0) ** 2, ricci.asarray([1.0, -2, 1], origin=[-1])
    y = ricci.eval("y[t=i] := x[i+j] * k[j]", x=x, k=k)
    assert (y.origin, y.axes, y.shape, y.dtype, y.device) == ((1,), ("t",), (4,), np.float64, "cpu")
    assert y.tolist() == list(y) == [2, 2, 2, 2] and k[-1].item() == 1
    again = pickle.loads(pickle.dumps(y))
    assert (again.origin, again.axes, again.tolist()) == (y.origin, y.axes, y.tolist())
    with raises("shape", "i+_", "ricci.asarray"):
        ricci.eval("y[i] := x[i-1]", x=x)


def test_the_name_that_stored_pickles_hold_stays():
    assert b"ricci._numpy\nunpickle" in pickle.dumps(ricci.asarray(np.ones(2)), protocol=0)


def test_memory_is_shared_and_kept_alive():
    x = np.arange(4.0)
    alive, array = weakref.ref(x), ricci.asarray(x[::-1])
    views = [np.asarray(array), np.from_dlpack(array), array.numpy()]
    assert all(np.shares_memory(view, x) for view in views)
    del x, array
    assert all(view.tolist() == [3, 2, 1, 0] for view in views) and alive() is not None
    del views
    gc.collect()
    assert alive() is None


def test_calls_keep_no_references():
    x = np.ones(3)
    before = sys.getrefcount(x)
    for _ in range(100):
        ricci.eval(COPY, x=x)
    assert sys.getrefcount(x) == before


def test_any_dlpack_producer_gives_a_ricci_array():
    class Foreign:
        def __dlpack__(self, stream=None):
            return MATRIX[1].__dlpack__()

    y = ricci.eval(COPY, x=Foreign())
    assert isinstance(y, ricci.Array) and y.tolist() == [4, 5, 6, 7]


def test_kernels_take_positions_keywords_or_a_mapping():
    k = ricci.Kernel("m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i])", outputs=["m", "z"])
    for m, z in (k(A=MATRIX), k(MATRIX), k(types.MappingProxyType({"A": MATRIX}), threads=1, device="reference")):
        assert m.tolist() == [3, 7, 11]
        assert_allclose(z, np.exp(-np.arange(4.0)).sum(), rtol=1e-12)
    assert (k.inputs, k.outputs) == (("A",), ("m", "z"))


def test_arguments_may_have_any_name():
    assert ricci.eval("s := ϵ + ℓ + text + device", ϵ=1, ℓ=2, text=3, device=4) == 10


def test_explain_needs_no_gpu():
    assert "__global__" in ricci.explain("s[i] := A[i,j]", {"A": MATRIX}, device="cuda", code=True)


def test_explain_gives_listings_only_on_request():
    assert "IR:" not in ricci.explain("s[i] := A[i,j]", A=MATRIX)
    assert "IR:" in ricci.explain("s[i] := A[i,j]", A=MATRIX, ir=True)
    assert "code of" not in ricci.explain("s[i] := code[i,j]", code=MATRIX)


@pytest.mark.parametrize(
    "bad", [np.array([None]), np.array(["a"]), np.zeros(1, "M8[s]"), np.ma.zeros(1), None, "text", [[1], [2, 3]], 2**64]
)
def test_a_bad_argument_is_named(bad, raises):
    with raises("type", "'x'"):
        ricci.eval(COPY, x=bad)


def test_errors_have_kinds_and_built_in_bases(raises):
    frozen = np.zeros(2)
    frozen.flags.writeable = False
    for target in (frozen, np.frombuffer(bytes(16), ">f8")):
        with raises("type", "target", "read-only"):
            ricci.eval("target[i] = 1", target=target)
    with raises("device", "cpu", "reference"):
        ricci.eval("s := x[i] * y[i]", x=frozen, y=ricci.asarray(frozen, device="reference"))
    with raises("name", "fast", "deterministic"):
        ricci.eval(COPY, {"x": frozen}, fast=True)
    with raises("type", "threads"):
        ricci.eval(COPY, {"x": frozen}, threads="two")
    with pytest.raises(IndexError, match="ricci: bounds error") as caught:
        ricci.eval("y[i] := x[k[i]]", x=frozen, k=[5])
    assert type(pickle.loads(pickle.dumps(caught.value))) is ricci.BoundsError


@pytest.mark.parametrize("seed", range(60))
def test_einsum_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    extents = dict(zip("abcdE", rng.integers(1, 7, 5), strict=True))
    batch = tuple(rng.integers(1, 4, rng.integers(3))) if rng.random() < 0.3 else None
    dots = "" if batch is None else "..."
    terms = ["".join(rng.choice(list(extents), rng.integers(4))) for _ in range(rng.integers(1, 4))]
    subscripts = ",".join(dots + term for term in terms)
    if rng.random() < 0.7:
        used = rng.permutation(sorted(set("".join(terms))))
        subscripts += "->" + dots + "".join(used[: rng.integers(len(used) + 1)])
    dtype = rng.choice(["int64", "float32", "float64", "complex128"])
    # Small integers, so that every type and order of summation is exact.
    shapes = [(batch or ()) + tuple(extents[index] for index in term) for term in terms]
    operands = [np.array(rng.integers(-3, 4, shape), dtype, order=rng.choice(["C", "F"])) for shape in shapes]
    assert_array_equal(ricci.einsum(subscripts, *operands), np.einsum(subscripts, *operands), strict=True)


def test_arrays_that_need_a_copy_are_still_updated():
    packed = np.ones(2, [("id", "u1"), ("mass", "f8"), ("arms", [("side", "i2"), ("tip", ">f4", (2,))], (3,))])
    assert ricci.eval("N[i].mass += i; N[i].arms[k].tip[d] += d", N=packed) is packed
    assert packed["mass"].tolist() == [1, 2] and (packed["arms"]["tip"] == [1, 2]).all() and (packed["id"] == 1).all()
    swapped = np.arange(3, dtype=">f4")
    assert ricci.eval("y[i] += 1", y=swapped) is swapped and swapped.tolist() == [1, 2, 3]


def test_an_unsupported_field_is_named(raises):
    with raises("type", "'N'", "'label'"):
        ricci.eval("s := N[i].mass", N=np.ones(2, [("mass", "f4"), ("label", "U3")]))


def test_a_scalar_array_formats_as_its_number():
    assert f"{ricci.asarray(2.5):.2f}" == "2.50" and complex(ricci.asarray(1j)) == 1j


def test_einsum_takes_sublists_out_and_dtype(raises):
    a, b = np.arange(6).reshape(2, 3), np.arange(3)
    for operands in [(a, [0, 1], b, [1]), (a, [27, 1]), (a, [..., 0], b, [0], [0, ...])]:
        assert np.array_equal(ricci.einsum(*operands), np.einsum(*operands))
    out = np.zeros(2)
    assert ricci.einsum("ij,j", a, b, out=out, optimize=True) is out and out.tolist() == [5, 14]
    assert ricci.einsum("ij,j", a, b, dtype=np.int32, casting="same_kind").dtype == np.int32
    with raises("syntax", "-1"):
        ricci.einsum(b, [-1])


@pytest.mark.parametrize("source", ["int8", "uint8", "int64", "float32", "float64"])
@pytest.mark.parametrize("target", ["int8", "int32", "float32", "float64"])
def test_einsum_casts_as_numpy_does(source, target, raises):
    a, b = np.array([100], source), np.array([3], source)
    for keywords in (lambda: {"out": np.zeros((), target)}, lambda: {"dtype": target}):
        try:
            wanted = np.einsum("i,i->", a, b, **keywords())
        except TypeError:
            with raises("type", "cannot cast"):
                ricci.einsum("i,i->", a, b, **keywords(), device="reference")
        else:
            got = ricci.einsum("i,i->", a, b, **keywords(), device="reference")
            assert got.dtype == wanted.dtype and (got == wanted or target == "int8")


def test_no_mask_is_dropped(raises):
    masked = np.ma.masked_array([1.0, 100.0], [0, 1])

    class Column:
        def __array__(self, dtype=None, copy=None):
            return masked

    for argument in ([[1.0, 2.0], masked], [[(1.0, 2.0)], [masked]], [1.0, np.ma.masked], Column()):
        with raises("type", "argument 'x': a masked array's mask"):
            ricci.eval("s := x[...]", x=argument)


def test_an_update_reaches_an_array_like_or_is_refused(raises):
    class Copying:
        def __array__(self, dtype=None, copy=None):
            return np.ones(2)

    shared = bytearray(2)
    ricci.eval("x[i] += 1", x=shared)
    assert list(shared) == [1, 1]
    with raises("type", "Copying", "lost"):
        ricci.eval("x[i] += 1", x=Copying())


def test_precision_is_an_option(raises):
    assert ricci.eval("s := x[i]", {"x": [1.0, 2.0]}, precision="tf32") == 3
    with raises("type", "precision", "half"):
        ricci.eval("s := x[i]", {"x": [1.0, 2.0]}, precision="half")
