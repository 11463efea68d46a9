"""Blocks of steps and serial statements, against loops in NumPy and their finite differences."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from steps_cases import ALIGNMENT, CASES, SELECTIVE, WARP, selective_shapes

import ricci


@pytest.fixture(params=["reference", "cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def on(device, arrays):
    return {name: ricci.asarray(np.array(array)).to(device) for name, array in arrays.items()}


def host(array):
    return np.asarray(array.to("cpu"))


def draw(rng, shapes):
    return {name: rng.uniform(-1, 1, shape) if isinstance(shape, tuple) else shape for name, shape in shapes.items()}


def check(device, text, arguments, oracle, rng):
    """The value, then the tangent and the gradient along one direction."""

    def moved(step):
        return oracle(
            **{name: np.array(x + step * direction[name] if name in direction else x) for name, x in arguments.items()}
        )

    kernel = ricci.Kernel(text)
    direction = {name: rng.normal(size=x.shape) for name, x in arguments.items() if x.dtype.kind == "f"}
    want, slope = moved(0), (moved(1e-7) - moved(-1e-7)) / 2e-7
    scale = 1 + np.abs(slope).max()
    assert_allclose(host(kernel(**on(device, arguments))), want, rtol=1e-10, atol=1e-10, err_msg=text)
    tangent = host(kernel.jvp(on(device, arguments), on(device, direction)))
    assert_allclose(tangent, slope, atol=1e-5 * scale, err_msg=text)
    cotangent = rng.normal(size=np.shape(want))
    gradients = kernel.vjp(on(device, arguments), on(device, {"": cotangent})[""], list(direction))
    along = sum(np.sum(host(gradients[name]) * direction[name]) for name in direction)
    assert_allclose(along, np.sum(tangent * cotangent), rtol=1e-9, atol=1e-9 * scale, err_msg=text)


@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(device, name):
    if device == "reference" and ("checkpoints" in name or "large" in name):
        pytest.skip("too long for the interpreter")
    text, shapes, oracle = CASES[name]
    rng = np.random.default_rng(0)
    check(device, text, draw(rng, shapes), oracle, rng)


def random_block(rng):
    """Statements that mean the same in Python, once each index is an array along an axis of its own."""
    batch, width, steps = (int(rng.choice(sizes)) for sizes in ([1, 3, 18], [1, 5, 16, 37], [1, 2, 9, 40]))
    first, reverse, coupled = int(rng.integers(2, 4)), rng.random() < 0.3, rng.random() < 0.6
    length = first + steps + int(rng.integers(1, 3))
    history = rng.choice(["[t,b,i]", "[b,t,i]"])
    shapes = {name: tuple({"t": length, "b": batch, "i": width}[k] for k in history[1::2]) for name in "uv"}
    shapes |= {"s": (batch, width), "w": (width, width)}

    def slice_of(name, time, place="i"):
        return name + history.replace("t", time).replace("i", place)

    def read(locals_):
        place = rng.choice(["i", f"(i+1) % {width}", "0"]) if coupled else "i"
        choices = [slice_of(rng.choice(list("uvg")), rng.choice(["t-2", "t-1", "t-1", "t", "t+1"]), place)] * 3
        return rng.choice([*choices, f"s[b,{place}]", "w[i,0]", *(f"{name}[b,{place}]" for name in locals_)])

    body, locals_ = [], []
    for number in range(rng.integers(1, 5)):
        target = rng.choice([slice_of("g", "t"), slice_of("g", "t"), slice_of("u", "t-1"), "s[b,i]", f"a{number}[b,i]"])
        right = f"sin({read(locals_)} + {read(locals_)} * {read(locals_)} + s[b,i]) / 2"
        if coupled and rng.random() < 0.3:
            right = f"{right} * w[i,j] * {slice_of('g', 't-1', 'j')} / {width}"
        body.append((target, ":=" if target[0] == "a" else rng.choice(["=", "+="]), right))
        locals_ += [target[:2]] if target[0] == "a" else []
    whole = slice_of("g", "t")
    ending = rng.choice(["y[b,t,i]", "y[b,t]", "y[t]", "y[b]", "y[b,i]"])
    source = slice_of("g", str(rng.choice([0, first + 1, length - 1]))) if ending == "y[b,i]" else whole
    before = [(whole, ":=", f"cos({slice_of('v', 't')}) * w[0,0]"), (slice_of("g", "1"), "=", "s[b,i]")][
        : rng.integers(1, 3)
    ]
    after = [(ending, ":=", f"{source} * (1 + {source}) + {slice_of('u', '2')} + s[b,i]")]
    header = f"for t in {first}:{first + steps}" + " reverse" * reverse
    text = "\n".join([*map(" ".join, before), header, *map(" ".join, body), "end", *map(" ".join, after)])

    def oracle(**arrays):
        def run(statement, **fixed):
            target, sign, right = statement
            used = set(re.findall(r"\b[tbij]\b", target + " " + right)) - set(fixed)
            extents = {k: n if k in used else 1 for k, n in zip("tbij", (length, batch, width, width), strict=True)}
            scope = dict(zip("tbij", np.ix_(*map(range, extents.values())), strict=True)) | fixed | arrays
            name, subscripts = target[:-1].split("[")
            value = np.broadcast_to(eval(right, {"sin": np.sin, "cos": np.cos}, scope), tuple(extents.values()))
            value = value.sum(tuple(n for n, k in enumerate("tbij") if k not in subscripts), keepdims=True)
            if sign == ":=":
                arrays[name] = np.zeros([extents[k] for k in subscripts.split(",")])
            place = tuple(np.broadcast_arrays(*eval(f"{subscripts},", scope), value)[:-1])
            arrays[name][place] = value + (arrays[name][place] if sign == "+=" else 0)

        for statement in before:
            run(statement)
        for t, statement in itertools.product(range(first, first + steps)[:: -1 if reverse else 1], body):
            run(statement, t=t)
        run(*after)
        return arrays["y"]

    return text, shapes, oracle


@pytest.mark.parametrize("seed", range(24))
def test_random_blocks(device, seed):
    rng = np.random.default_rng(seed)
    text, shapes, oracle = random_block(rng)
    check(device, text, draw(rng, shapes), oracle, rng)


def plan(text, shapes, device, gradient_of=None):
    """The launches, and the bytes of temporaries. No GPU is needed to plan for one."""
    kernel = ricci.Kernel(text)
    arguments = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
    if gradient_of is not None:
        kernel = kernel.vjp_kernel(list(shapes))
        arguments[kernel.inputs[-1]] = np.empty(gradient_of, np.float32)
    summary = kernel.explain(arguments, device=device)
    return [int(re.search(rf"{label}: (\d+)", summary)[1]) for label in ("launches", "peak temporary memory")]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_history_that_is_only_reduced_is_not_stored(target):
    shapes, history = selective_shapes(4, 4096, 512, 16), 4 * 4 * 4096 * 512 * 16
    launches, memory = plan(SELECTIVE, shapes, target)
    assert launches <= 4 and memory < history / 100
    launches, memory = plan(SELECTIVE, shapes, target, gradient_of=shapes["x"])
    assert launches < 4096 / 4 and memory < history / 8
    for table in (WARP, ALIGNMENT):
        launches, memory = plan(table, {"x": (64, 500), "y": (64, 600)}, target)
        assert launches <= 20 and memory < 4 * 64 * 500 * 600 / 20


def test_a_gradients_memory_grows_as_the_root_of_the_steps():
    text = "for t in 0:{}; u[i] += sin(u[mod(i+1)] * c[i]); end"
    short, long = (plan(text.format(n), {"u": (50000,), "c": (50000,)}, "cpu", (50000,))[1] for n in (400, 6400))
    assert long < 5 * short


@pytest.mark.parametrize("name", ["linear", "hidden_markov", "gated_cell"])
def test_another_number_of_steps_compiles_nothing(device, name):
    text, shapes, _ = CASES[name]
    kernel, counts = ricci.Kernel(text), []
    for steps in (101, 157, 1000):
        longer = {key: (shape[0], steps, shape[2]) if len(shape) == 3 else shape for key, shape in shapes.items()}
        kernel(**on(device, draw(np.random.default_rng(0), longer)))
        counts.append([ricci.cache_info()[key] for key in ("compiled", "loaded_from_disk")])
    assert counts[0] == counts[1] == counts[2]


def new_kernels(target, text, shapes_for, lengths, gradient_of=None):
    """How many kernels each length after the first has that no earlier one had. No GPU is needed to plan for one."""
    kernel, seen, counts = ricci.Kernel(text), set(), []
    kernel = kernel.vjp_kernel(list(shapes_for(1))) if gradient_of else kernel
    for n in lengths:
        arguments = {name: np.empty(shape, np.float32) for name, shape in shapes_for(n).items()}
        arguments |= {kernel.inputs[-1]: arguments[gradient_of]} if gradient_of else {}
        codes = re.split(r"code of kernel \d+:", str(kernel.explain(arguments, device=target, code=True)))[1:]
        assert codes
        seen |= set(map(str.strip, codes))
        counts.append(len(seen))
    return np.diff(counts).tolist()


SCANNED = {
    "one row": ("h[t] := u[t]; h[t] += a[t] * h[t-1] (t in 1:size(u,0) serial)", lambda n: (n,)),
    "rows": ("h[b,t] := u[b,t]; h[b,t] += a[b,t] * h[b,t-1] (t in 1:size(u,1) serial)", lambda n: (3, n)),
    "many rows": ("h[b,t] := u[b,t]; h[b,t] += a[b,t] * h[b,t-1] (t in 1:size(u,1) serial)", lambda n: (1300, n)),
    "columns": ("h[t,b] := u[t,b]; h[t,b] += a[t,b] * h[t-1,b] (t in 1:size(u,0) serial)", lambda n: (n, 3)),
    "maximum": ("h[b,t] := u[b,t]; (max) h[b,t] ^= a[b,t] + h[b,t-1] (t in 1:size(u,1) serial)", lambda n: (3, n)),
    "second order": ("h[t] := u[t]; h[t] += a[t] * h[t-1] - h[t-2] (t in 2:size(u,0) serial)", lambda n: (n,)),
}


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", SCANNED)
def test_other_lengths_of_a_scan_share_its_code(target, name):
    text, shape = SCANNED[name]
    lengths = 1000, 1001, 1002, 70, 257, 20003
    # The second order's gradient ends in an ordinary kernel, whose loads depend on how its arrays are aligned.
    for gradient_of in [None] if name == "second order" else [None, "u"]:
        assert not any(new_kernels(target, text, lambda n: {"u": shape(n), "a": shape(n)}, lengths, gradient_of))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_other_lengths_of_a_checkpointed_run_share_its_code(target):
    lengths = 1000, 1001, 1002, 777, 2047, 5000
    assert not any(new_kernels(target, SELECTIVE, lambda n: selective_shapes(2, n, 256, 16), lengths, "x"))


def test_locals_last_for_one_step(device):
    text = "y[i] := x[i]; for t in 0:3; y[i] := 2y[i]; x[i] += y[i]; end; z[i] := y[i] + x[i]"
    assert host(ricci.eval(text, **on(device, {"x": [1.0, 2]}))).tolist() == [8, 16]


def test_no_steps_at_all(device):
    arguments = on(device, {"x": [1.0, 2]})
    text = "for t in 1:n; for s in 0:2; x[t+s] *= x[t-5]; end; end"
    assert host(ricci.eval(text, n=1, **arguments)).tolist() == [1, 2]
    assert host(ricci.vjp(text, arguments | {"n": 0}, arguments["x"], ["x"])["x"]).tolist() == [1, 2]


def test_ranges_that_come_from_data(device):
    text = "for t in 0:n[0]; p[i] += 1; end; z[p[i]] := 1"
    assert host(ricci.eval(text, **on(device, {"n": [2], "p": [0, 1, 1]}))).tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("text", "kind", "fragment"),
    [
        ("for t in 0:2\n x[i] += 1", "syntax", "for t in 0:2\n  ^"),
        ("for t in 0:2\n a := 1; x[i] += a\nend\ny := a", "name", "y := a\n       ^"),
        ("for t in 0:2\n x[t] += x[t-1]\nend", "bounds", "x[t] += x[t-1]\n            ^"),
        ("for t in 0:2\n y := x[t]\nend", "name", "cannot be an output"),
        ("for t in 0:2\n y[t] := x[t]; x[0] = y[0]\nend", "syntax", "lasts for one step"),
        ("for t in 0:2; for t in 0:2; x[t] += 1; end; end", "syntax", "counts the steps"),
        ("for t in 0:2; end; y := x[0]", "syntax", "no statement"),
        ("for t in 0:2; x[i] += 1; y[x[i]] := 1; x[0] = y[0]; end", "shape", "changes from step to step"),
        ("for t in 0:3; x[i] += x[x[i]] + 1; end", "bounds", "is outside"),
        ("".join(f"for t{k} in 0:1;" for k in range(33)), "limit", "32 deep"),
    ],
)
def test_errors_leave_the_arguments_alone(device, raises, text, kind, fragment):
    arguments = on(device, {"x": [0, 1, 2]})
    with raises(kind, fragment):
        ricci.eval(text, **arguments)
    assert host(arguments["x"]).tolist() == [0, 1, 2]


def test_the_gradient_of_a_result_with_one_element(device):
    text = "for t in 0:2; a[i] := -x[i]; v[i] += a[i] / 2; x[i] += v[i] / 2; end; y[i] := x[i]"
    value, gradients = ricci.value_and_grad(text, on(device, {"x": [1.0], "v": [0.0]}), ["x"])
    assert host(value).tolist() == host(gradients["x"]).tolist() == [0.3125]


@pytest.mark.parametrize("ending", ["", "; s := h"])
def test_state_that_a_step_discards_passes_on_no_nan(device, ending):
    text = "h := x[0]; for t in 1:4; h = t == 2 ? x[t] : h * x[t]; end" + ending
    gradient = ricci.vjp(text, on(device, {"x": [np.nan, np.nan, 3, 5]}), 1.0, ["x"])["x"]
    assert host(gradient).tolist() == [0, 0, 5, 3]


def test_gathered_first_values_leave_the_gradient_few_launches():
    text = """a[b,t,s] := Z[b,t,L[b,s]]
              a[b,t,s] += logaddexp(a[b,t-1,s], a[b,t-1,clamp(s-1)]) (t in 1:size(Z,1) serial); l[b] := a[b,end,end]"""
    arguments = {"Z": np.zeros((64, 500, 32)), "L": np.zeros((64, 101), int), "d_l": np.zeros(64)}
    explained = str(ricci.Kernel(text).vjp_kernel(["Z"]).explain(arguments, device="cuda"))
    assert int(re.search(r"launches: (\d+)", explained)[1]) < 100
