import pytest

import ricci

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", ["bool", "int32", "float16", "bfloat16", "float32", "complex128"])
def test_tensors_in_tensors_out(dtype, device):
    x = torch.arange(24, device=device).reshape(4, 6).to(getattr(torch, dtype))[1:, ::2]
    y = ricci.eval("y[j,i] := x[i,j]", x=x)
    assert type(y) is torch.Tensor and y.dtype == x.dtype and y.device == x.device and torch.equal(y, x.T)


def test_empty_and_zero_dimensional_tensors(device):
    assert ricci.eval("y[i] := x[i]", x=torch.zeros(0, device=device)).shape == (0,)
    total = ricci.eval("s := c * x[i]", c=torch.tensor(2.0), x=torch.ones(3, device=device))
    assert total.shape == () and total.device.type == device and total.item() == 6


def test_lazy_conjugation_is_seen(device):
    z = torch.tensor([1 + 2j], device=device).conj()
    assert ricci.eval("s := z[i] + v[i]", z=z, v=z.imag).item() == -1 - 2j


def test_an_update_is_in_place_and_autograd_notices(device, raises):
    w, y = torch.ones(2, device=device, requires_grad=True), torch.ones(2, device=device)
    loss = (w * y).sum()
    assert ricci.eval("y[i] += 1", y=y) is y and y.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with raises("type", "'w'", "requires grad"):
        ricci.eval("w[i] += 1", w=w)


def test_asarray_shares_memory(device):
    x = torch.arange(3.0, device=device)
    array = ricci.asarray(x, origin=[5])
    assert torch.from_dlpack(array).data_ptr() == x.data_ptr()
    del x
    y = ricci.eval("y[i] := 2x[i]", x=array)
    assert y.origin == (5,) and y.tolist() == [0, 2, 4] and torch.from_dlpack(y).tolist() == [0, 2, 4]


def test_folds(device):
    x = torch.arange(-3, 4, device=device)
    assert torch.equal(ricci.filter(lambda v: v > 0, x), x[x > 0])
    assert torch.equal(ricci.scan(lambda a, b: a + b, x), x.cumsum(0))
    assert ricci.reduce(ricci.math.max, ricci.map(lambda v: -v if v < 0 else 0, x)).item() == 3


def test_an_unsupported_tensor_is_named(raises):
    for bad in (torch.zeros(2, dtype=torch.float8_e5m2), torch.eye(2).to_sparse()):
        with raises("type", "'x'"):
            ricci.eval("s := x[i]", x=bad)


@pytest.mark.parametrize(
    "make",
    [
        lambda x: ricci.eval("y[i] := 2x[i]", x=x),
        lambda x: ricci.eval("y[i] := 2x[i]", x=x[:0]),
        lambda x: ricci.einsum("i,j->ij", x, x),
        lambda x: ricci.filter(lambda v: v > 1, x),
        lambda x: ricci.map(lambda v: (v, -v), x)[1],
        lambda x: ricci.vjp("y[i] := x[i]^2", {"x": x}, x, "x")["x"],
        lambda x: torch.autograd.grad(ricci.eval("s := x[i]^2", x=x.requires_grad_()), x)[0],
    ],
)
def test_a_result_is_in_pytorchs_own_memory(make, device):
    y = make(torch.arange(4.0, device=device))
    elements = y.flatten().tolist()
    assert y.resize_(1000)[: len(elements)].tolist() == elements


def test_a_tensor_without_memory_is_refused(device, raises):
    for size in (0, 16):
        whole = torch.ones(8, device=device)
        view, array = whole[2:], ricci.asarray(whole)
        whole.untyped_storage().resize_(size)
        for argument in (whole, view, [view, view]):
            with raises("type", "'x'"):
                ricci.eval("s := x[...]" if torch.is_tensor(argument) else "s := x[d][i]", x=argument)
        for use in (lambda a: ricci.eval("s := x[i]", x=a), ricci.Array.tolist, repr, torch.from_dlpack):
            with pytest.raises((ricci.TypeError, BufferError), match="freed or moved"):
                use(array)


def test_a_view_of_storage_that_never_had_memory_is_refused(raises):
    with raises("type", "'x'", "no memory"):
        ricci.eval("s := x[i]", x=torch._efficientzerotensor(3)[1:])
    with pytest.raises(RuntimeError, match="(?i)functionalize"):
        torch.func.functionalize(lambda x: ricci.eval("s := x[i]", x=x[1:]))(torch.ones(3))


def test_a_wrapper_subclass_is_refused_by_name(raises):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
            raise NotImplementedError

    class Plain(torch.Tensor):
        pass

    for requires_grad in (False, True):
        with raises("type", "'x'", "Wrapper"):
            ricci.eval("s := x[i]", x=torch.Tensor._make_wrapper_subclass(Wrapper, (3,), requires_grad=requires_grad))
    assert ricci.eval("s := x[i]", x=torch.ones(3).as_subclass(Plain)) == 3


def test_an_update_through_asarray_is_one_of_the_tensor(device, raises):
    w, t = torch.ones(2, 2, device=device, requires_grad=True), torch.ones(2, 2, device=device)
    for target in (ricci.asarray(t)[0], ricci.asarray(ricci.asarray(t[1]), origin=[3], device=device)):
        loss = (w * t).sum()
        ricci.eval("x[i] = 100", x=target)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()
    assert (t == 100).all()
    with raises("type", "conjugated"):
        ricci.eval("x[i] += 1", x=ricci.asarray(torch.tensor([1j], device=device).conj()))


def test_a_list_loses_no_derivative(raises):
    with raises("type", "requires grad"):
        ricci.eval("s := x[i]", x=[1.0, torch.ones((), requires_grad=True)])


def test_the_deterministic_flag_is_obeyed(device):
    k, w = torch.randint(1000, (1 << 20,), device=device), torch.randn(1 << 20, device=device)
    wanted = ricci.eval("h[k[i] in 0:1000] := w[i]", {"k": k, "w": w}, deterministic=True)
    torch.use_deterministic_algorithms(True)
    try:
        gradients = []
        for _ in range(4):
            x = torch.zeros(1000, device=device, requires_grad=True)
            gradients += torch.autograd.grad(ricci.eval("y[i] := x[k[i]]", x=x, k=k), x, w)
            assert torch.equal(ricci.eval("h[k[i] in 0:1000] := w[i]", k=k, w=w), wanted)
            assert torch.equal(gradients[-1], gradients[0])
    finally:
        torch.use_deterministic_algorithms(False)
