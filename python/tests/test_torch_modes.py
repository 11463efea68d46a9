"""Calls under vmap, autocast, no_grad and the profiler, and on the meta device."""

import pytest

import ricci

torch = pytest.importorskip("torch")
from torch.autograd.functional import hessian, jacobian  # noqa: E402
from torch.testing import assert_close  # noqa: E402

ATTENTION = "O[i,e] := softmax[j](sum[d](Q[i,d] * K[j,d]) / 3) * V[j,e]"


@pytest.fixture
def randn(device):
    torch.manual_seed(0)
    return lambda *shape, **like: torch.randn(shape, device=device, **like)


def ours(a, x):
    return ricci.eval("y[i] := tanh <| A[i,j] * x[j]^2", A=a, x=x)


def twin(a, x):
    return torch.tanh(a @ x**2)


def events(work):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        work()
    return [event.name for event in profile.events() if event.name.startswith("ricci: ")]


def grads_batched(f, a, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(f(a, x), x, torch.eye(len(a)).to(a), is_grads_batched=True)


def penalty_of_jacobian(f, a, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(jacobian(lambda v: f(a, v), x, create_graph=True, vectorize=True).square().sum(), x)


BATCHED = [
    lambda f, a, x: torch.vmap(f, (None, 1), 1)(a, a.T),
    lambda f, a, x: torch.vmap(torch.func.grad(lambda w, row: f(w, row).sum()), (None, 0))(a, a),
    lambda f, a, x: torch.func.jacrev(f, 1)(a, x),
    lambda f, a, x: torch.func.hessian(lambda v: f(a, v).sum())(x),
    grads_batched,
    penalty_of_jacobian,
    lambda f, a, x: jacobian(f, (a, x), vectorize=True, strategy="forward-mode"),
    lambda f, a, x: hessian(lambda v: f(a, v).sum(), x, vectorize=True),
]


@pytest.mark.parametrize("use", BATCHED)
def test_a_batch_takes_as_many_calls_at_any_size(randn, use):
    counts = []
    for n in (2, 20):
        a, x = randn(n, n + 1, dtype=torch.float64) / n, randn(n + 1, dtype=torch.float64)
        assert_close(use(ours, a, x), use(twin, a, x))
        counts.append(len(events(lambda a=a, x=x: use(ours, a, x))))
    assert 0 < counts[0] == counts[1] <= 5


def test_an_empty_batch(randn):
    assert torch.vmap(ours, (None, 0))(randn(2, 3), randn(0, 3)).shape == (0, 2)


def test_a_model_trains_like_its_twin(randn):
    x, y, start = randn(4, 16, 8), randn(4, 16, 8), randn(3, 8, 8) / 3

    def losses(attend):
        weights = torch.nn.Parameter(start.clone())
        for _ in range(10):
            loss = (torch.vmap(attend)(*(x @ w for w in weights)) - y).square().mean()
            (slopes,) = torch.autograd.grad(loss, weights)
            with torch.no_grad():
                assert ricci.eval("w[...] -= 0.5g[...]", w=weights, g=slopes) is weights
            yield loss.item()

    found = list(losses(lambda q, k, v: ricci.eval(ATTENTION, Q=q, K=k, V=v)))
    assert found == pytest.approx(list(losses(lambda q, k, v: (q @ k.T / 3).softmax(1) @ v)), rel=1e-5)
    assert found[-1] < found[0]


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 5])
def test_autocast_narrows_contractions(randn, device, half, rows):
    a, x = randn(rows, 4, requires_grad=True), randn(4)
    with torch.autocast(device, half):
        product, wanted = ricci.einsum("ik,jk->ij", a, a), a @ a.T
        narrow = [
            ricci.eval("y[i] := a[i,j] * x[j]", a=a, x=x),
            ricci.eval(ATTENTION, Q=a, K=a, V=a),
            ricci.eval("y[i] := a[d][i,j] * x[j]", a=[a, a], x=x),
            ricci.eval("y[i,j] := f(sum[k](a[i,k] * w[j,k] / 2))", a=a.to(half), w=a, f=lambda v: 2 * v),
        ]
        wide = [
            ricci.eval("y[i,j] := softmax[j](a[i,j] * x[j])", a=a, x=x),
            ricci.eval("d[i,j] := (a[i,k] - a[j,k])^2", a=a),
            ricci.eval("r[i] := a[i,j] * a[i,j]", a=a),
        ]
        assert ricci.einsum("ik,jk->ij", a.double(), a.double()).dtype == torch.float64
    assert {each.dtype for each in narrow} == {half} and {each.dtype for each in wide} == {torch.float32}
    assert_close(product, wanted)
    assert_close(*(torch.autograd.grad(y.sum(), a)[0].to(half) for y in (product, wanted)), rtol=0.02, atol=0.02)


def test_autocast_keeps_the_precision_of_other_uses(randn, device):
    a, w, table = randn(3, 3), torch.zeros(3, 3, device=device), torch.arange(1000.0, device=device)
    square = (a[:, :, None] * a).sum(1)
    with torch.autocast(device, torch.bfloat16):
        assert_close(ricci.eval("y[i,j] := a[i,j] + sum[k](a[i,k] * w[k,j])", a=a, w=w), a)
        found = ricci.eval("y[i,j] := a[i,k] * w[k,j] * (t[floor(Int, a[i,k])] == 997)", a=w + 997, w=w + 1, t=table)
        assert_close(found, w + 3 * 997)
        assert_close(ricci.einsum("ik,kj", a, a, dtype=a.dtype), square)
        assert_close(ricci.einsum("ik,kj", a, a, out=torch.empty_like(a)), square)


def test_meta_tensors(raises):
    a, x = torch.empty(2, 3, device="meta", requires_grad=True), torch.empty(3, device="meta")
    y = ours(a, x)
    assert (y.shape, y.dtype, y.device) == ((2,), a.dtype, a.device)
    y.sum().backward()
    assert a.grad.shape == a.shape and a.grad.is_meta
    assert ricci.einsum("i,j->ij", x, x.double()).dtype == torch.float64
    assert ricci.eval("x[i] += 1", x=x) is x and ricci.eval("y[i] := 2x[i]", x=x, out=x) is x
    assert torch.vmap(ours, (None, 0))(a, a).shape == (2, 2)
    with raises("shape", "give the range"):
        ricci.eval("H[p[n]] := 1", p=x.long())
    with raises("shape"):
        ours(a, a)
    with raises("device", "meta"):
        ours(a, torch.ones(3))


def test_each_call_is_an_event(randn):
    x = randn(3, requires_grad=True)

    def work():
        ricci.eval("s := x[i]^2", x=x).backward()
        ricci.einsum("i,i", x.detach(), x.detach())

    assert events(work) == ["ricci: s := x[i]^2", "ricci: s := x[i]^2 (backward)", "ricci: i,i"]


def test_out_is_outside_autograd(randn, raises):
    x, y = randn(3, requires_grad=True), randn(3)
    with raises("type", "out="):
        ricci.eval("y[i] := 2x[i]", x=x, out=y)
    version = y._version
    with torch.no_grad():
        assert ricci.eval("y[i] := 2x[i]", x=x, out=y) is y
    assert y._version > version and torch.equal(y, 2 * x)
