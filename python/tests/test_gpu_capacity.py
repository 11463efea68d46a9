"""Two allocators on one full GPU. These need the GPU to themselves."""

import pytest

import ricci

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

GIB = 1 << 30


@pytest.fixture(autouse=True)
def emptied():
    ricci.release_memory(), torch.cuda.empty_cache()
    yield
    ricci.release_memory(), torch.cuda.empty_cache()


def take(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("wrap", [lambda x: x, ricci.asarray], ids=["tensor", "asarray"])
def test_pytorchs_idle_memory_serves_a_result(wrap):
    x = torch.ones(GIB // 2, device="cuda")
    ricci.eval("y[i] := 2x[i]", x=x[:1024])
    take(torch.cuda.mem_get_info()[0] - GIB)
    assert torch.from_dlpack(ricci.eval("y[i] := 2x[i]", x=wrap(x)))[-1] == 2


def test_riccis_idle_memory_serves_pytorch():
    x = ricci.asarray(take(2 * GIB))
    x[0].copy()
    free = torch.cuda.mem_get_info()[0]
    x.copy()
    torch.cuda.synchronize()
    assert take(free - GIB).numel() == free - GIB


def test_a_result_too_large_is_a_limit_error(raises):
    with raises("limit", "bytes"):
        ricci.eval("y[i,j] := x[i] * x[j]", x=torch.ones(1 << 19, device="cuda"))


def test_a_sort_of_more_elements_than_32_bits_count():
    count = 4 * GIB + 1000
    if torch.cuda.mem_get_info()[0] < 8 * count:
        pytest.skip("the GPU is too small")
    x = torch.empty(count, dtype=torch.int16, device="cuda")
    for part in x.split(GIB):
        part.random_(-30000, 30000)
    x[-3], x[-2] = 32000, -32000
    assert ricci.top_k(x, 1)[1].item() == count - 3
    y = ricci.sort(x)
    assert (y[0].item(), y[-1].item()) == (-32000, 32000)
    assert all((early <= late).all() for early, late in zip(y[:-1].split(GIB), y[1:].split(GIB), strict=True))
    totals = [sum(part.sum().item() for part in whole.split(GIB // 4)) for whole in (x, y)]
    assert totals[0] == totals[1]
