"""What users of PyTorch do with a graph, beyond one backward pass."""

import gc
import weakref

import pytest

import ricci

torch = pytest.importorskip("torch")
from torch.autograd import forward_ad  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402


def ours(a, x):
    return ricci.eval("y[i] := sin(a[i,j] * x[j])", a=a, x=x)


def theirs(a, x):
    return (a * x).sin().sum(1)


def assert_same(use):
    assert_close(use(ours), use(theirs))


@pytest.fixture
def operands(device):
    torch.manual_seed(0)
    return [torch.nn.Parameter(torch.randn(shape, dtype=torch.float64, device=device)) for shape in ((2, 3), (3,))]


def test_views_as_arguments_and_as_cotangents(device):
    z = torch.randn(4, 3, dtype=torch.complex128, device=device, requires_grad=True)
    lazy = z.detach().conj()
    for a, x in ((z.conj(), z[0].conj().imag), (z[:1].expand(4, 3), z[:3, 1])):
        for cotangent in (lazy[:, 1], lazy[0, :1].expand(4), torch._neg_view(lazy[:, 0])):
            assert_same(lambda f: torch.autograd.grad(f(a, x), z, cotangent, retain_graph=True))  # noqa: B023


def test_residuals_serve_every_kind_of_backward_pass(device):
    torch.manual_seed(0)
    a = torch.randn(400, 300, dtype=torch.float64, device=device, requires_grad=True)

    def our_sums(a):
        return ricci.eval("(logsumexp) l[j] := a[i,j]", a=a)

    def use(sums):
        changed, again = sums(a).mul_(2), checkpoint(sums, a, use_reentrant=False)
        (slope,) = torch.autograd.grad(sums(a).square().sum(), a, create_graph=True)
        losses = (changed.sum(), changed.sin().sum(), again.square().sum(), slope.square().sum())
        return [torch.autograd.grad(loss, a, retain_graph=True) for loss in losses]

    result = our_sums(a)
    assert [tuple(saved.shape) for saved in result.grad_fn.saved_tensors] == [(400, 300), (300,), (300,)]
    assert_close(use(our_sums), use(lambda a: a.logsumexp(0) + 0))


def test_no_grad_and_inference_mode(operands):
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            result = ours(*operands)
        assert not result.requires_grad and result.is_inference() == (mode is torch.inference_mode)
        assert_close(result, theirs(*operands))


def test_a_graph_is_freed_unless_retained(operands):
    loss = ours(*operands).sum()
    assert_close(torch.autograd.grad(loss, operands, retain_graph=True), torch.autograd.grad(loss, operands))
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_changes_in_place_after_the_forward_pass(operands):
    a, x = operands
    assert_same(lambda f: torch.autograd.grad(f(a, x).mul_(2).relu_().sum(), operands))
    constant = x.detach().clone()
    loss, listed = ours(a, constant).sum(), ricci.eval("s := a[i,j] * R[i][j]", a=a, R=[constant, constant])
    constant.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    assert_close(torch.autograd.grad(listed, a)[0], x.expand(2, 3))


@pytest.mark.parametrize("kind", ["numpy", "list", "list of arrays", "ricci", "view of a tensor"])
def test_the_backward_pass_sees_other_arrays_as_they_were(kind):
    w, tensor = torch.ones(1, 2, dtype=torch.float64, requires_grad=True), torch.full((1, 2), 2.0)
    base = [[2.0, 2.0]] if kind == "list" else tensor.numpy()
    kinds = {"list of arrays": list(base), "ricci": ricci.asarray(base), "view of a tensor": ricci.asarray(tensor)}
    loss = ricci.eval("s := w[i,j] * a[i][j]", w=w, a=kinds.get(kind, base))
    base[0][0] = 100
    assert torch.autograd.grad(loss, w)[0].tolist() == [[2, 2]]


def test_the_backward_pass_sees_the_captures_of_the_forward_pass(operands):
    scale = [2.0]
    loss = ricci.eval("s := f(x[i])", x=operands[1], f=lambda v: scale[0] * v)
    scale[0] = 3.0
    assert torch.autograd.grad(loss, operands[1])[0].tolist() == [2, 2, 2]


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(operands, reentrant):
    a, x = operands
    checkpoint(lambda a, x: ours(a.exp(), x).square().sum(), a, x, use_reentrant=reentrant).backward()
    assert_close((a.grad, x.grad), torch.autograd.grad(theirs(a.exp(), x).square().sum(), operands))


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_autocast_leaves_other_types_to_the_arguments(device, half):
    w = torch.eye(2, device=device, requires_grad=True)
    with torch.autocast(device, half):
        h = w @ w
        squares, mixed = ricci.eval("s := h[i,j]^2", h=h), ricci.eval("s := h[i,j] * w[i,j]", h=h, w=w)
    assert (squares.dtype, mixed.dtype) == (half, torch.float32)
    (squares + mixed).backward()
    assert w.grad.tolist() == [[7, 0], [0, 7]]


def test_an_unused_output_passes_on_no_nan(device):
    x, w = (torch.zeros(2, device=device, requires_grad=True) for _ in range(2))
    kernel = ricci.Kernel("y[i] := exp(x[i]); z[i] := log(x[i]); (argmax) at := x[i]", outputs=["y", "z", "at"])
    y, _, at = kernel(x)
    assert not at.requires_grad and torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 1]
    slopes = torch.autograd.grad(ricci.eval("s := x[i]^2 + sqrt(w[i])", x=x, w=w), (x, w), create_graph=True)
    assert [each.tolist() for each in torch.autograd.grad(slopes[0].sum(), (x, w))] == [[2, 2], [0, 0]]


def test_forward_mode(operands, raises):
    a, x = (each.detach() for each in operands)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.cos())
        assert_same(lambda f: forward_ad.unpack_dual(f(a, dual)).tangent)
        assert forward_ad.unpack_dual(ours(a, x)).tangent is None
        assert ricci.eval("(argmax) at := x[i]", x=dual) == x.argmax()
        at, total = ricci.Kernel("(argmax) at := x[i]; s := x[i]", outputs=["at", "s"])(dual)
        assert at == x.argmax() and torch.isclose(forward_ad.unpack_dual(total).tangent, x.cos().sum())
        assert torch.isclose(forward_ad.unpack_dual(ricci.reduce(lambda p, q: p + q, dual)).tangent, x.cos().sum())
        with raises("type", "'x'", ":="):
            ricci.eval("x[i] *= 2", x=dual)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda a, x: f(a, x).square().sum(), (0, 1)),
        lambda f: torch.func.jacrev(f, 1),
        lambda f: torch.func.jacfwd(f, 0),
        lambda f: torch.func.hessian(f, 1),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f, 1), 1),
        lambda f: torch.func.jacrev(torch.func.jacfwd(f, 1), 0),
        lambda f: lambda a, x: torch.func.vjp(f, a, x)[1](x[:2]),
        lambda f: lambda a, x: torch.vmap(torch.func.grad(lambda v: f(a, v).sum()), 1)(a.T),
        lambda f: lambda a, x: torch.func.grad(lambda c: c * f(a, x).sum())(x[0]),
    ],
)
def test_torch_func(operands, transform):
    assert_same(lambda f: transform(f)(*operands))


def test_vmap_of_einsum_and_of_several_outputs(operands):
    a, x = operands
    assert_close(torch.vmap(lambda row: ricci.einsum("i,i", row, x))(a), a @ x)
    assert_close(torch.vmap(ricci.Kernel("s := x[i]; (max) m := x[i]", outputs=["s", "m"]))(a), (a.sum(1), a.amax(1)))


def test_no_derivative_is_lost_in_silence(operands, raises):
    a, x = operands
    for argument in (x, x.detach()):
        with raises("type", "captures", "detach"):
            ricci.eval("s := f(x[i])", x=argument, f=lambda v, c=a[0, 0]: v * c)
    with raises("type", "captures"):
        ricci.map(ricci.Function(lambda v, c=a[0, 0]: v * c), x)
    escaped = []
    torch.vmap(lambda row: escaped.append(row) or row)(a)
    with raises("type", "escaped"):
        ours(a, escaped[0])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_nothing_outlives_its_graph(device, requires_grad):
    class Layer:
        scale = 2.0

        def __call__(self, v):
            return self.scale * v

    layer, x = Layer(), torch.ones(2, device=device, requires_grad=requires_grad) * 2
    y = ricci.eval("y[i] := f(x[i])", x=x, f=layer)
    watched = [weakref.ref(each) for each in (layer, x, y)]
    gc.disable()
    try:
        del layer, x, y
        assert [each() for each in watched] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.gpu
@pytest.mark.parametrize("by_option", [False, True])
def test_the_backward_pass_is_ordered_after_its_cotangent(by_option):
    x, side = torch.ones(1 << 20, device="cuda", requires_grad=True), torch.cuda.Stream()
    for scale in (1.0, 2.0, 3.0):
        torch.cuda.synchronize()
        with torch.cuda.stream(None if by_option else side):
            y = ricci.eval("y[i] := x[i]^2", {"x": x}, stream=side if by_option else None)
            loss = y.sum()
            y.register_hook(lambda cotangent, scale=scale: (torch.cuda._sleep(20_000_000), cotangent * scale)[1])
            assert (torch.autograd.grad(loss, x)[0] == 2 * scale).all()


def test_a_stray_argument_is_not_taken_for_a_seed(raises):
    x, squares = torch.ones(2, requires_grad=True), ricci.Kernel("y[i] := x[i]^2")
    with raises("name", "d_y"):
        squares.vjp({"x": x, "d_y": x}, x, ["x"])
    with raises("name", "d_x"):
        squares.jvp({"x": x, "d_x": x}, {"x": x})
