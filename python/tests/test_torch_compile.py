import copy
import io
import subprocess
import sys

import pytest

import ricci

torch = pytest.importorskip("torch")

STATS = ricci.Kernel(
    "m[i] := max[j](A[i,j]); z[i] := exp(A[i,j] - m[i]); (argmin) at[i] := A[i,j]", None, ["m", "z", "at"]
)
SCALE = torch.tensor(2.0)
IS_OLD = torch.__version__ < "2.16"


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Compiled:
    """A function with no graph break, which counts its graphs and checks each call against the eager one."""

    def __init__(self, function, **settings):
        self.graphs, self.function = 0, function
        self.compiled = torch.compile(function, backend=self.backend, **{"fullgraph": True, **settings})

    def backend(self, graph, inputs):
        self.graphs += 1
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def check(self, *arguments):
        def outcome(function):
            own = copy.deepcopy(arguments)
            result = function(*own)
            if result.requires_grad:
                result.backward(torch.arange(result.numel(), device=result.device).reshape(result.shape).to(result) + 1)
            return result, [(each, each.grad) for each in own if torch.is_tensor(each)]

        torch.testing.assert_close(outcome(self.compiled), outcome(self.function))


@pytest.fixture
def randn(device):
    return lambda *shape, **like: torch.randn(shape, device=device, **{"requires_grad": True, **like})


def test_eval_einsum_and_kernels_are_one_graph(randn):
    def step(a, b, scale):
        c = ricci.eval("C[i,j] := tanh <| ϵ * A[i,k] * B[k,j] * n * s", A=a + 1, B=b.T, ϵ=0.5, n=2, s=scale)
        _, z, at = STATS(c)
        d = ricci.einsum("...i,ij->...j", z, c, optimize=True) + ricci.einsum("ij,ij->j", c, c[:1])
        return ricci.eval("y[j] := on ? d[j] * at[i] : 0", {"d": d, "at": at, "on": True}, deterministic=True)

    compiled = Compiled(step)
    compiled.check(randn(3, 4), randn(5, 4), torch.tensor(0.1, requires_grad=True))
    assert compiled.graphs == 1


def test_types_lists_and_rarer_forms(randn):
    def step(z, half):
        y = ricci.eval("y[i] := R[d][i] * c * h[i]", R=[z, z.conj()], c=1 + 2j, h=half)
        return (
            ricci.einsum(y, [0], ricci.math.exp(y), [1], dtype=torch.complex128)
            + ricci.Kernel.__call__(STATS, A=half[None])[0]
        )

    Compiled(step).check(randn(3, dtype=torch.complex64), randn(3, dtype=torch.bfloat16))


def test_each_kernel_gets_its_own_graph(randn):
    compiled = Compiled(lambda kernel, x: kernel(x, 2.0))
    squares = ricci.Kernel("s := x[i]^3")
    for kernel in (ricci.Kernel("y[i] := x[i] * c"), ricci.Kernel("s := x[i] + c"), squares.vjp_kernel(["x"])):
        compiled.check(kernel, randn(3))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("C[i,j] := a[i,k] * b[k,j]", [((5, 4), (4, 3)), ((2, 9), (9, 7)), ((6, 6), (6, 6))]),
        ("y[i+_] := a[i+j] * b[j]", [((9,), (3,)), ((12,), (5,)), ((40,), (2,))]),
        ("y[i+_] := a[3i+j] * b[n] (j in 0:2)", [((n,), (4,)) for n in (10, 11, 12, 13, 50)]),
        ("y[i+j] := a[i] * b[j]", [((4,), (3,)), ((2,), (8,))]),
        ("y[i] := a[i+1] + b[i]", [((4,), (8,)), ((12,), (5,)), ((7,), (6,)), ((3,), (3,))]),
        ("t[i] := a[2i+1]; y[i] := t[pad(i+j, 0, 2)] * b[j]", [((20,), (3,)), ((31,), (5,))]),
        ("y[i] := a[0] * b[0] (i in 0:min(size(a,0), 9))", [((4,), (8,)), ((12,), (5,))]),
        ("y[i] := a[0] * b[0] (i in 0:max(size(a,0) + size(b,0), 12))", [((20,), (30,)), ((3,), (4,))]),
        ("y[i] := a[0] * b[0] (i in 0:size(a,0) * size(b,0) ÷ 3)", [((5,), (4,)), ((3,), (7,))]),
        ("y[i] := a[0] * b[0] (i in 0:max(11 - abs(size(a,0) - 50), 2))", [((n,), (3,)) for n in (4, 100, 50)]),
    ],
)
def test_one_graph_serves_changing_shapes(randn, text, shapes):
    def step(a, b):
        y = ricci.eval(text, a=a, b=b)
        return y * torch.arange(y.shape[-1], device=y.device) / y.shape[0]

    compiled = Compiled(step, dynamic=True)
    for a, b in shapes:
        compiled.check(randn(*a), randn(*b))
    assert compiled.graphs == 1


@pytest.mark.parametrize(
    "text", ["y[i] := a[0] * b[j] (i in 0:size(a,0) & 6)", "y[i] := a[(size(a,0) ÷ 3) * i] * b[j]"]
)
def test_only_a_size_with_no_formula_is_compiled_again(randn, text):
    def step(a, b):
        y = ricci.eval(text, a=a, b=b)
        return y / y.shape[0]

    compiled = Compiled(step, dynamic=True)
    for a, b in ((7, 8), (7, 5), (12, 5)):
        compiled.check(randn(a), randn(b))
    assert compiled.graphs == 2


def test_a_tangent_has_the_extents_of_its_result(randn):
    pushed = ricci.Kernel("y[i] := a[i+1] * b[i]").jvp_kernel(["b"])
    compiled = Compiled(lambda a, b: (y := pushed(a, b, b)) / y.shape[0], dynamic=True)
    for a, b in ((4, 8), (12, 5)):
        compiled.check(randn(a), randn(b))
    assert compiled.graphs == 1


def test_changing_numbers_share_a_graph(randn):
    def step(x, n, c):
        y = ricci.eval("y[i] := c * x[j] * i / m (i in 0:2n)", x=x, n=n, m=x.shape[0], c=c)
        return y / y.shape[0]

    compiled = Compiled(step)
    for n in range(2, 7):
        compiled.check(randn(n + 10), n, 1 / n)
    assert compiled.graphs <= 3


def test_updates_in_place(randn):
    def step(y, x):
        ricci.eval("y[i] += c * x[i,j]", y=y[1:], x=x, c=2)
        return ricci.eval("y[i] = y[end-i]", y=y) * 2

    Compiled(step).check(randn(4, requires_grad=False), randn(3, 2, requires_grad=False))


@pytest.mark.parametrize("fullgraph", [False, True])
def test_an_extent_that_depends_on_data(randn, device, fullgraph):
    compiled = Compiled(lambda p, x: ricci.eval("H[p[n]] := x[n]", p=p, x=x).sin(), fullgraph=fullgraph)
    for bins in ([0, 2, 2], [6, 1, 0]):
        compiled.check(torch.tensor(bins, device=device), randn(3))


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        (lambda x: ricci.eval("y[i] := f(x[i])", x=x, f=lambda v, c=SCALE: v * c) + 1, "capture a tensor"),
        (lambda x: ricci.eval("y[i] := exp(x[i])", {"x": x}, device="cpu") + 1, "options"),
        (lambda x: ricci.eval("y[i] += 1; s := y[i]", y=x.detach() + 1) * x, ":="),
        (lambda x: ricci.eval("H[p[n]] := 1; s := H[i] * x[i]", p=torch.arange(3), x=x) + 1, "give the range"),
        (lambda x: torch.func.jvp(lambda v: ricci.eval("s := v[i]^2", v=v), (x,), (x,))[1], "torch.func"),
        (lambda x: ricci.source(x).filter(lambda v: v > 0).collect() + 1, "depend on data"),
        (lambda x: ricci.map(lambda v: v * SCALE, x) + 1, "local variable"),
    ],
)
def test_what_breaks_the_graph_says_why(step, remedy):
    x = torch.randn(3, requires_grad=True)
    with pytest.raises(Exception, match=remedy):
        Compiled(step).compiled(x)
    torch.compiler.reset()
    Compiled(step, fullgraph=False).check(x)


SQUARES = ricci.fold_kernel(lambda x, c: ricci.source(x).map(lambda v: c * v * v).sum())


def folds(x):
    positive = ricci.source(x).map(lambda v: v * v * v).filter(lambda v: v > 0).sum()
    products, sums = ricci.map(lambda a, b: (a * b, a + b), x[:, None], x)
    return (ricci.scan("*", ricci.sort(x)) + ricci.max(products, axis=0) + sums) * positive + SQUARES(x, c=3.0)


def test_folds_join_one_graph(randn):
    compiled = Compiled(folds, dynamic=True)
    for length in (5, 8):
        compiled.check(randn(length))
    assert compiled.graphs == 1


@pytest.mark.skipif(IS_OLD, reason="it cannot see into a closure that is made in traced code")
def test_a_fold_in_a_graph_has_gradients_for_its_captures(randn):
    def step(x, w):
        mean = w.mean()
        return ricci.enumerate(x).take(4).map(lambda k, v: w[k % 2] * v + mean).collect()

    compiled = Compiled(step, dynamic=True)
    for length in (6, 3):
        compiled.check(randn(length), randn(2))


def test_a_fold_sees_its_object_as_its_forward_pass_did(randn):
    act, x, total = (layer := Scaling()).act, randn(3), 0
    compiled = Compiled(lambda x: ricci.map(act, x)).compiled
    for layer.slope in (2.0, 5.0):
        total = total + compiled(x).sum()
    layer.slope = 0.0
    torch.testing.assert_close(torch.autograd.grad(total, x)[0], 14 * x)


def scaling(c):
    return lambda v: c * v if v > 0 else ricci.math.exp(v)


def test_a_function_joins_the_graph_with_its_captures(randn):
    def step(x, f, n):
        # PyTorch 2.11 cannot see into a closure that is made in traced code.
        g = (lambda v, k=2: v**k) if IS_OLD else (lambda v, k=2: v**k + n)
        return ricci.eval("y[i] := f(x[i]) + g(x[i])", x=x, f=f, g=g)

    compiled = Compiled(step)
    square = ricci.Function(lambda v: v * v)
    for f, n in ((scaling(2.0), 1), (scaling(3.0), 1), (scaling(3.0), 4), (square, 4), (ricci.math.tanh, 4)):
        compiled.compiled(x := randn(5), f, n).sum().backward()
        torch.testing.assert_close(compiled.compiled(x, f, n), step(x, f, n))
        torch.testing.assert_close(x.grad, torch.autograd.grad(step(x, f, n).sum(), x)[0])


def test_a_method_sees_its_object_as_it_is_now(randn):
    class Layer(torch.nn.Module):
        slope = 2.0

        def act(self, v):
            return self.slope * v

        def forward(self, x):
            return ricci.eval("y[i] := f(x[i])", x=x, f=self.act)

    compiled = Compiled(layer := Layer())
    for layer.slope in (2.0, 5.0):
        compiled.check(randn(3))


class Scaling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.slope, self.offsets, self.calls = 1.0, [0.0], 0

    def act(self, v, *, power=2):
        return self.slope * v**power + self.offsets[0]

    def forward(self, x):
        self.calls += 1
        return ricci.eval("y[i] := f(x[i])", x=x, f=self.act)


def test_the_backward_pass_sees_what_its_forward_pass_did(randn):
    compiled, x, total = Compiled(layer := Scaling()).compiled, randn(3), 0
    for layer.slope in (2.0, 5.0):
        total = total + compiled(x).sum()
    layer.slope = 0.0
    torch.testing.assert_close(torch.autograd.grad(total, x)[0], 14 * x)


@pytest.mark.parametrize("change", ["attribute", "list"])
def test_a_function_sees_what_the_compiled_code_has_changed(randn, change):
    def step(x, layer):
        if change == "list":
            layer.offsets[0] = 2.0
        else:
            layer.slope = 3.0
        return layer(x)

    x = randn(3)
    with pytest.raises(Exception, match="has changed something"):
        Compiled(step).compiled(x, Scaling())
    torch.compiler.reset()
    found = Compiled(step, fullgraph=False).compiled(x, Scaling())
    torch.testing.assert_close(found, x * x + 2 if change == "list" else 3 * x * x)


@pytest.mark.parametrize(("dynamic", "function"), [(False, False), (False, True), (True, False)])
def test_the_backward_pass_uses_saved_totals(randn, dynamic, function):
    text = "O[i,e] := softmax[j](f(sum[d](Q[i,d] * K[j,d]))) * V[j,e]"
    text, others = (text, {"f": lambda v: v / 4}) if function else (text.replace("f(", "0.25 * ("), {})

    def step(q, k, v):
        return ricci.eval(text, Q=q, K=k, V=v, **others)

    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for rows, columns in ((128, 256), (192, 320), (3, 2)):
        arguments = randn(rows, 32), randn(columns, 32), randn(columns, 32)
        found, wanted = compiled(*arguments), step(*arguments)
        if rows > 100:
            assert len(found.grad_fn.saved_tensors) - function == len(wanted.grad_fn.saved_tensors) > 3
        torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), arguments) for y in (found, wanted)))


def test_a_parameter_is_updated_under_no_grad(randn):
    def step(w, g):
        with torch.no_grad():
            ricci.eval("w[i] -= 0.5g[i]", w=w, g=g)

    for function in (step, Compiled(step).compiled):
        w, g = torch.nn.Parameter(randn(3)), randn(3)
        wanted, version = w - 0.5 * g, w._version
        function(w, g)
        torch.testing.assert_close(w, wanted)
        assert w._version > version and w.is_leaf


def test_out_and_batches_in_a_graph(randn):
    rows = ricci.Kernel("s := x[i] * w[i]").vmap_kernel(["x"])
    compiled = Compiled(lambda x, y: ricci.eval("y[i] := 2s[i]", s=rows(x, x[0]), out=y) + y)
    for n in (2, 5):
        compiled.check(randn(n, 3, requires_grad=False), randn(n, requires_grad=False))


def test_autocast_in_a_graph(randn, device):
    def step(a, b):
        with torch.autocast(device, torch.bfloat16):
            return ricci.einsum("ij,jk->ik", a, b)

    compiled = Compiled(step)
    compiled.check(randn(3, 4), randn(4, 2))
    assert compiled.compiled(randn(3, 4), randn(4, 2)).dtype == torch.bfloat16


def test_out_is_not_narrowed_in_a_graph(randn, device):
    def step(a, out):
        with torch.autocast(device, torch.bfloat16):
            return ricci.eval("C[i,j] := A[i,k] * A[k,j]", A=a, out=out) + ricci.einsum("ik,kj", a, a, dtype=a.dtype)

    a = randn(3, 3, requires_grad=False)
    torch.testing.assert_close(Compiled(step).compiled(a, torch.empty_like(a)), 2 * (a[:, :, None] * a).sum(1))


def test_a_transform_around_a_compiled_function():
    x, compiled = torch.ones(3), torch.compile(lambda v: ricci.eval("s := v[i]^2", v=v), backend="eager")
    assert compiled(x) == 3 and torch.func.jvp(compiled, (x,), (x,))[1] == 6


def test_export():
    class Layer(torch.nn.Module):
        def forward(self, a):
            return STATS(a)[1]

    a = torch.randn(2, 3)
    for strict in (False, True):
        exported = torch.export.export(Layer(), (a,), strict=strict).module()
        torch.testing.assert_close(exported(2 * a), STATS(2 * a)[1])


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, a):
        return self.function(a)


def saved_and_loaded(exported):
    torch.export.save(exported, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_is_saved_with_any_numbers_or_none(strict):
    def step(a):
        n, y = a.shape[0], ricci.eval("y[i] := 2a[i]", a=a)
        return ricci.eval("y[i] := min(a[i], c) * z * k * r (i in 0:n)", a=y, c=torch.inf, z=2j, k=3, r=1 / n, n=n - 1)

    shapes, a = [{0: torch.export.Dim.DYNAMIC}], torch.randn(8)
    exported = torch.export.export(Calling(step), (torch.ones(5),), dynamic_shapes=shapes, strict=strict)
    torch.testing.assert_close(saved_and_loaded(exported)(a), a[:7] * 12j / 8)


def test_an_export_keeps_autocast_and_captures(raises):
    def step(a):
        with torch.autocast("cpu", torch.bfloat16):
            return ricci.einsum("ij,jk", a, a)

    a, layer = torch.ones(2, 2), Scaling()
    found = saved_and_loaded(torch.export.export(Calling(step), (a,)).run_decompositions())(a)
    torch.testing.assert_close(found, 2 * a.bfloat16())
    exported = torch.export.export(
        Calling(lambda a: ricci.eval("s := f(a[i,j])", a=a, f=layer.act)), (a,), strict=False
    )
    layer.slope = 7.0
    assert exported.module()(a) == 4
    with raises("trace", "vmap_kernel"):
        torch.export.export(Calling(torch.vmap(lambda v: ricci.eval("s := v[i]", v=v))), (a,), strict=False)


def test_an_exported_graph_loads_in_another_process(tmp_path):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor([1.0, 2.0]))

        def forward(self, a):
            return ricci.eval("y[i] := c * a[i,j] * w[j]", a=a, w=self.w, c=2)

    for strict in (False, True):
        shapes = [{0: torch.export.Dim("rows")}]
        exported = torch.export.export(Layer(), (torch.ones(3, 2),), dynamic_shapes=shapes, strict=strict)
        torch.export.save(exported, tmp_path / f"{strict}.pt2")
    script = """
import sys, ricci, torch
for path in sys.argv[1:]:
    layer = torch.export.load(path).module()
    y = layer(torch.ones(4, 2))
    y.sum().backward()
    print(y.tolist(), layer.w.grad.tolist())
"""
    done = subprocess.run([sys.executable, "-c", script, *tmp_path.iterdir()], capture_output=True, text=True)
    assert done.stdout == "[6.0, 6.0, 6.0, 6.0] [8.0, 8.0]\n" * 2, done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("gathers", [False, True])
def test_reduce_overhead_replays_calls(gathers, raises):
    def step(x, p):
        y = ricci.eval("y[i,j] := softmax[j](x[i,j])", x=x.sin())
        return (ricci.eval("z[i] := y[i,p[i]]", y=y, p=p) if gathers else y).square().sum()

    compiled, p = torch.compile(step, mode="reduce-overhead", fullgraph=True), torch.arange(8, device="cuda")
    for _ in range(5):
        x = torch.randn(8, 300, device="cuda", requires_grad=True)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            value = compiled(x, p)
            slopes = torch.autograd.grad(value, x)
        torch.testing.assert_close((value, slopes), (step(x, p), torch.autograd.grad(step(x, p), x)))
    if gathers:
        with raises("bounds"):
            compiled(x, p + 300)
    else:
        assert not any(event.name.startswith("ricci: ") for event in profile.events())


def test_errors_are_those_of_the_eager_call(raises):
    for kind, text in (("syntax", "s := x[i"), ("shape", "s := x[i,j]"), ("bounds", "s := x[7]")):
        with raises(kind):
            torch.compile(lambda x, text: ricci.eval(text, x=x + 1), backend="aot_eager")(torch.ones(3), text)


def test_pytorch_may_be_imported_first():
    script = """
import torch._dynamo, ricci
print(torch.compile(lambda x: ricci.eval("s := x[i]", x=x), backend="eager", fullgraph=True)(torch.ones(3)).item())
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3.0\n"
