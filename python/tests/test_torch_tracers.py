"""Tracers that run Python as usual must record a call, or refuse it. None may take its result for a constant."""

import pytest

import ricci

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402


def cubes(x):
    return ricci.eval("y[i] := c * x[i]^3", x=x, c=2.0)


def update(x):
    return ricci.eval("y[i] += x[i]", y=x * 2, x=x)


def slopes(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(cubes(x).sum(), x)[0]


USES = [
    cubes,
    update,
    slopes,
    lambda x: ricci.einsum("i,j->ij", x, x),
    lambda x: ricci.eval("y[i] := f(x[i])", x=x, f=lambda v: v + 1),
    lambda x: ricci.value_and_grad("s := x[i]^3", {"x": x}, "x")[1]["x"],
    lambda x: torch.func.grad(lambda v: cubes(v).sum())(x),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_a_call(use, mode, device):
    graph = make_fx(use, tracing_mode=mode)(torch.ones(3, device=device))
    x = torch.arange(5.0 if mode == "symbolic" else 3.0, device=device)
    assert_close(graph(x), use(x))


def test_a_trace_before_dispatch_records_a_call():
    assert make_fx(cubes, pre_dispatch=True)(torch.ones(2))(torch.arange(2.0)).tolist() == [0, 2]


def test_a_backward_pass_alone_can_be_traced():
    x = torch.ones(2, requires_grad=True)
    y = cubes(x)
    graph = make_fx(lambda cotangent: torch.autograd.grad(y, x, cotangent)[0])(torch.ones(2))
    assert graph(torch.tensor([2.0, 3.0])).tolist() == [12, 18]


@pytest.mark.filterwarnings("ignore")
def test_linearize(device):
    _, linear = torch.func.linearize(cubes, torch.tensor([1.0, 2.0], device=device))
    assert linear(torch.full((2,), 10.0, device=device)).tolist() == [60, 240]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
def test_jit_trace_is_refused(raises):
    with raises("trace", "torch.jit.trace"):
        torch.jit.trace(cubes, torch.ones(2))


@pytest.mark.parametrize(
    "use",
    [
        lambda x: ricci.map(lambda v: v + 1, x),
        lambda x: ricci.eval("y[i] := x[i] * a[i]", x=x, a=[1.0, 2.0]),
        ricci.asarray,
    ],
)
def test_what_a_graph_cannot_hold_is_refused(use, raises):
    with raises("trace", "tracing"):
        make_fx(use)(torch.ones(2))


def test_other_modes_leave_a_call_alone():
    with FlopCounterMode(display=False), torch.device("cpu"):
        assert ricci.map(lambda v: v + 1, cubes(torch.ones(2))).tolist() == [3, 3]
