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
    for bad in (torch.zeros(2, dtype=torch.float8_e5m2), torch.eye(2).to_sparse(), torch.zeros(2, device="meta")):
        with raises("type", "'x'"):
            ricci.eval("s := x[i]", x=bad)
