"""The forms of einsum beyond plain subscripts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ricci

A, B = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)


def test_any_character_is_a_label(raises):
    assert_array_equal(ricci.einsum("αβ,β×->×α", A, B), (A @ B).T)
    assert_array_equal(ricci.einsum("字é,éz", A, B), (A @ B).T)  # an implicit output is in the order of code points
    with raises("shape", "index 'β' has length 3"):
        ricci.einsum("αβ,βγ", A, A)


def test_an_ellipsis_may_be_summed():
    assert_array_equal(ricci.einsum("...i,...i->i", A[:, None], B.T), A.sum(0) * B.sum(1))


@pytest.mark.parametrize("count", [60, 150])
def test_many_labels(count):
    rng = np.random.default_rng(count)
    chain = [rng.dirichlet([1, 1], 2) for _ in range(count)]
    operands = [each for k in rng.permutation(count) for each in (chain[k], [k, k + 1])]
    assert_allclose(ricci.einsum(*operands, device="reference"), np.linalg.multi_dot(chain))


def test_python_numbers_are_weak(raises):
    for dtype in ("int8", "float16", "float32"):
        assert_array_equal(ricci.einsum(",ij->ij", 2, A.astype(dtype)), 2 * A.astype(dtype), strict=True)
        assert_array_equal(
            ricci.einsum(",ij->ij", 2, A, dtype=dtype, casting="unsafe"), 2 * A.astype(dtype), strict=True
        )
    assert ricci.einsum(",,i->i", 2, np.float64(2), np.ones(2, "float32")).dtype == np.float64
    assert ricci.einsum(",", 3, 4, dtype="int8").dtype == np.int8
    for number in (300, 0.5):
        with raises("type", "operand 0"):
            ricci.einsum(",i", number, np.ones(2, "int8"), dtype="int8")


@pytest.mark.parametrize("order", ["C", "F", "A", "f"])
@pytest.mark.parametrize("layouts", ["CC", "CF", "FF"])
def test_order(order, layouts):
    operands = [np.asarray(each, order=layout) for each, layout in zip((A, B), layouts, strict=True)]
    found, wanted = (einsum("ij,jk", *operands, order=order) for einsum in (ricci.einsum, np.einsum))
    assert found.strides == wanted.strides and (found == wanted).all()


def test_casting_and_bad_options(raises):
    assert_array_equal(ricci.einsum("ij,jk", A, B, casting="no"), A @ B)
    with raises("type", "cannot cast"):
        ricci.einsum("ij,jk", A, B.astype("float32"), casting="no")
    for option in ({"casting": "some"}, {"order": "Z"}):
        with raises("syntax", *option):
            ricci.einsum("ij", A, **option)
    for option in ({"dtype": "some"}, {"other": 1}):
        with raises("type", *option):
            ricci.einsum("ij", A, **option)
    assert ricci.einsum("i->", np.arange(4, dtype=object), dtype="float32", casting="unsafe") == 6
    assert ricci.einsum("i->i", np.array([130.5, -129]), dtype="int8", casting="unsafe").tolist() == [-126, 127]
    with raises("shape", "out has [3, 2]"):
        ricci.einsum("ij", A, out=np.zeros((3, 2)))


def test_tensordot_and_transpose(raises):
    cube = np.arange(24.0).reshape(2, 3, 4)
    for axes in (0, 2, ([1, -1], [0, 1]), (1, 0)):
        assert_array_equal(ricci.tensordot(cube, B, axes), np.tensordot(cube, B, axes))
    for axes in (None, (1, -1, 0)):
        assert_array_equal(ricci.transpose(cube, axes), np.transpose(cube, axes))
    for wrong in (
        lambda: ricci.tensordot(A, A[:1], 1),
        lambda: ricci.transpose(A, [0, 0]),
        lambda: ricci.transpose(A, [0]),
    ):
        with raises("shape"):
            wrong()


def test_as_a_back_end_of_opt_einsum():
    contract = pytest.importorskip("opt_einsum").contract
    for text, operands in (("ab,cb,cd->da", (A, A, A)), ("ab,ab,bc->ca", (A, A, B))):
        wanted = np.einsum(text, *operands)
        assert_array_equal(contract(text, *operands, backend="ricci"), wanted)
        assert_array_equal(contract(text, *operands, backend="ricci", out=np.zeros_like(wanted)), wanted)
        assert contract(text, *map(ricci.asarray, operands)).tolist() == wanted.tolist()
