"""Linear recurrences and rolling windows that run as scans, against plain loops; and their derivatives."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ricci

STEPS = 700
FROM_U = "h[b,t] := u[b,t]; "
SERIAL = " (t in 1:size(u,1) serial)"


class On:
    """Runs programs on a device, with NumPy arrays on both sides."""

    def __init__(self, device):
        self.device = device

    def moved(self, arrays):
        return {name: ricci.asarray(array).to(self.device) for name, array in arrays.items()}

    def run(self, kernel, arguments):
        kernel = ricci.Kernel(kernel) if isinstance(kernel, str) else kernel
        result = kernel(**self.moved(arguments))
        return (
            [np.asarray(one.to("cpu")) for one in result] if isinstance(result, tuple) else np.asarray(result.to("cpu"))
        )

    def gradients(self, text, arguments, cotangent, wrt):
        found = ricci.vjp(text, self.moved(arguments), ricci.asarray(cotangent).to(self.device), list(wrt))
        return {name: np.asarray(array.to("cpu")) for name, array in found.items()}

    def tangent(self, text, arguments, tangents):
        return np.asarray(ricci.jvp(text, self.moved(arguments), self.moved(tangents)).to("cpu"))


@pytest.fixture
def on(device):
    return On(device)


def is_scanned(text, arguments):
    """As a GPU would run it, where steps cost most."""
    plan = str(ricci.explain(text, arguments, ir=True, device="cuda"))
    return "scan" in plan and "step" not in plan


def stepped(step, h, *series, backwards=False):
    h = h.copy()
    for t in range(h.shape[1] - 2, -1, -1) if backwards else range(1, h.shape[1]):
        h[:, t] = step(h[:, t + 1 if backwards else t - 1], h[:, t], *(one[:, t] for one in series))
    return h


def check_derivatives(on, text, arguments, plain, seed):
    """Both modes, along one random direction, against a central difference."""
    rng = np.random.default_rng(seed)

    def like(array):
        real = rng.normal(size=array.shape)
        return real + 1j * rng.normal(size=array.shape) if np.iscomplexobj(array) else real

    direction = {name: like(array) for name, array in arguments.items()}
    ahead, behind = (plain(**{k: v + h * direction[k] for k, v in arguments.items()}) for h in (1e-7, -1e-7))
    slope = (ahead - behind) / 2e-7
    np.testing.assert_allclose(on.tangent(text, arguments, direction), slope, rtol=1e-5, atol=1e-5)
    cotangent = like(slope)
    gradients = on.gradients(text, arguments, cotangent, arguments)
    total = sum(np.vdot(gradients[name], direction[name]).real for name in arguments)
    np.testing.assert_allclose(total, np.vdot(cotangent, slope).real, rtol=1e-5, atol=1e-4)


RECURRENCES = {
    "h[b,t] += a[b,t] * h[b,t-1]": lambda h, u, a: u + a * h,
    "h[b,t] += h[b,t-1] + a[b,t]": lambda h, u, a: u + h + a,
    "h[b,t] = h[b,t-1] + a[b,t]^2 * (u[b,t] - h[b,t-1])": lambda h, u, a: h + a * a * (u - h),
    "h[b,t] = (u[b,t] - h[b,t-1]) / (2 + a[b,t])": lambda h, u, a: (u - h) / (2 + a),
    "h[b,t] += a[b,t] > 0.8 ? 0 : a[b,t] * h[b,t-1]": lambda h, u, a: u + np.where(a > 0.8, 0, a * h),
    "(max) h[b,t] ^= h[b,t-1] + a[b,t]": lambda h, u, a: np.maximum(u, h + a),
    "h[b,t] = min(h[b,t-1], u[b,t]) - a[b,t]": lambda h, u, a: np.minimum(h, u) - a,
    "h[b,t] = logaddexp(h[b,t-1] + a[b,t], u[b,t])": lambda h, u, a: np.logaddexp(h + a, u),
    "(logsumexp) h[b,t] ^= h[b,t-1] + a[b,t]": lambda h, u, a: np.logaddexp(h + a, u),
}


@pytest.mark.parametrize("update", RECURRENCES)
def test_linear_recurrences_agree_with_their_steps(on, update):
    rng = np.random.default_rng(len(update))
    arguments = {"u": rng.normal(size=(3, STEPS)), "a": rng.uniform(-1, 1, (3, STEPS))}
    text = FROM_U + update + SERIAL

    def plain(u, a):
        return stepped(RECURRENCES[update], u, a)

    assert is_scanned(text, arguments)
    np.testing.assert_allclose(on.run(text, arguments), plain(**arguments), rtol=1e-11, atol=1e-11)
    check_derivatives(on, text, arguments, plain, 1)


def decay(h, u, a):
    return u + a * h


SPELLINGS = {
    "guarded": "h[b,t] := 0u[b,t]; h[b,t] = u[b,t] + (t > 0 ? a[b,t] * h[b,t-1] : 0) (t in axes(u,1) serial)",
    "padded": "h[b,t] := u[b,t]; h[b,t] += a[b,t] * h[b,pad(t-1,1)] (t in axes(u,1) serial)",
    "ahead": "h[b,t] := u[b,t]; h[b,t+1] += a[b,t+1] * h[b,t] (t in 0:size(u,1)-1 serial)",
    "time first": "g[t,b] := u[b,t]; g[t,b] += a[b,t] * g[t-1,b] (t in 1:size(u,1) serial); h[b,t] := g[t,b]",
    "reversed": "g[b,t] := u[b,end-t]; g[b,t] += a[b,end-t] * g[b,t+1] (t in 0:size(u,1)-1 serial reverse)\n"
    "h[b,t] := g[b,end-t]",
    "block": "h[b,t] := 0u[b,t]; s[b] := 0u[b,0]\n"
    "for t in axes(u,1)\n kept[b] := a[b,t] * s[b]\n s[b] = kept[b] + u[b,t]\n h[b,t] = s[b]\nend",
    "two updates": "h[b,t] := 0u[b,t]; s[b] := 0u[b,0]\n"
    "for t in axes(u,1)\n s[b] *= a[b,t]\n s[b] += u[b,t]\n h[b,t] = s[b]\nend",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spelling_changes_nothing(on, spelling):
    rng = np.random.default_rng(2)
    arguments = {"u": rng.normal(size=(2, STEPS)), "a": rng.uniform(-1, 1, (2, STEPS))}
    assert is_scanned(SPELLINGS[spelling], arguments)
    np.testing.assert_allclose(on.run(SPELLINGS[spelling], arguments), stepped(decay, *arguments.values()), atol=1e-12)
    check_derivatives(on, SPELLINGS[spelling], arguments, lambda u, a: stepped(decay, u, a), 3)


DECAY = FROM_U + "h[b,t] += a[b,t] * h[b,t-1]" + SERIAL


def filtered(x, c, first):
    y = x.copy()
    for t in range(first, x.shape[1]):
        y[:, t] += sum(c[k] * y[:, t - 1 - k] for k in range(min(t, len(c))))
    return y


def oscillated(x, c):
    p, v, y = x[:, 0], x[:, 1], x.copy()
    for t in reversed(range(x.shape[1])):
        v = c[0] * v - c[1] * p + x[:, t]
        p = y[:, t] = np.where(t % 97 == 0, 0, p + c[2] * v)
    return y


FROM_X = "y[b,t] := x[b,t]; "
SECOND_ORDER = FROM_X + "y[b,t] += c[0] * y[b,t-1] + c[1] * y[b,t-2] (t in 2:size(x,1) serial)"
MIXED = {
    SECOND_ORDER: lambda x, c: filtered(x, c[:2], 2),
    FROM_X + "y[b,t] += c[k] * y[b,t-1-k] (t in 3:size(x,1) serial)": lambda x, c: filtered(x, c, 3),
    FROM_X + "y[b,t] += t > k ? c[k] * y[b,t-1-k] : 0 (t in 1:size(x,1) serial)": lambda x, c: filtered(x, c, 1),
    FROM_X
    + """p[b] := x[b,0]; v[b] := x[b,1]
    for t in axes(x,1) reverse
      v[b] = c[0] * v[b] - c[1] * p[b] + x[b,t]
      p[b] = t % 97 == 0 ? 0 : p[b] + c[2] * v[b]
      y[b,t] = p[b]
    end
    z[b,t] := y[b,t]""": oscillated,
}


@pytest.mark.parametrize("text", MIXED, ids=["second order", "a sum of lags", "guarded lags", "two states"])
def test_a_few_values_that_depend_on_each_other(on, text):
    arguments = {"x": np.random.default_rng(22).normal(size=(3, 301)), "c": np.array([0.6, 0.2, 0.1])}
    assert is_scanned(text, arguments)
    np.testing.assert_allclose(on.run(text, arguments), MIXED[text](**arguments), atol=1e-11)
    check_derivatives(on, text, arguments, MIXED[text], 23)
    arguments["x"][0, 150], arguments["x"][1, 200] = np.nan, np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on.run(text, arguments), MIXED[text](**arguments), atol=1e-11)


def test_adjoints_that_meet_are_added_before_an_infinite_gain(on):
    text = """h[t] := u[t]; g[t] := u[t]
    for t in 1:size(u,0); h[t] = a[t] * h[t-1] + g[t-1]; g[t] = h[t] - g[t-1] / 2; end
    s := 2h[end] - g[end]"""
    arguments = {"u": np.ones(20), "a": np.r_[np.ones(19), np.inf]}
    assert is_scanned(text, arguments)
    # The last h has the adjoint 2 - 1, so the one before it has Inf, and not 2 Inf - Inf.
    assert on.gradients(text, arguments, np.ones(()), "a")["a"][18] == np.inf


def test_products_of_matrices_may_leave_the_floats(on):
    x = np.zeros((1, 9000), np.float32)
    x[0, -3] = 1
    c = np.array([3, 1], np.float32)
    np.testing.assert_array_equal(on.run(SECOND_ORDER, {"x": x, "c": c}), filtered(x, c, 2))


def test_many_points_along_time(on):
    rng = np.random.default_rng(16)
    arguments = {"u": rng.normal(size=(37, 301)), "a": rng.uniform(-1, 1, (37, 301))}
    want = stepped(decay, *arguments.values())
    np.testing.assert_allclose(on.run(DECAY, {k: v.astype(np.float32) for k, v in arguments.items()}), want, atol=1e-5)
    check_derivatives(on, DECAY, arguments, lambda u, a: stepped(decay, u, a), 17)


def test_heavy_steps_share_a_row(on):
    text = FROM_U + "h[b,t] += (a[b,t] + 0sum[k in 0:200](sin(k * u[b,t]))) * h[b,t-1]" + SERIAL
    a, u = np.random.default_rng(18).uniform(-1, 1, (2, 2, 3000))
    a[0, 500:], u[0, :2990] = 4, 0
    np.testing.assert_allclose(on.run(text, {"u": u, "a": a}), stepped(decay, u, a), rtol=1e-12, atol=1e-12)


def test_complex_and_integer_states(on):
    rng = np.random.default_rng(4)
    turns = {"u": rng.normal(size=(2, STEPS)) + 0j, "a": 0.99 * np.exp(1j * rng.normal(size=(2, STEPS)))}
    assert is_scanned(DECAY, turns)
    np.testing.assert_allclose(on.run(DECAY, turns), stepped(decay, *turns.values()), atol=1e-11)
    check_derivatives(on, DECAY, turns, lambda u, a: stepped(decay, u, a), 5)
    wrapping = {name: rng.integers(-1000, 1000, (2, STEPS), np.int32) | 1 for name in "ua"}
    assert is_scanned(DECAY, wrapping)
    np.testing.assert_array_equal(on.run(DECAY, wrapping), stepped(decay, *wrapping.values()))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_gains_may_leave_the_floats(on, dtype):
    huge, n = np.finfo(dtype).max ** 0.4, 6000
    a, u = np.ones((4, n), dtype), np.zeros((4, n), dtype)
    a[0], u[0, -2] = 4, 1  # the state is 0 while the gains grow
    a[1, 3000:], a[1, 2999], u[1, 0] = 4, 0, 1000  # a gain of 0 comes first
    a[2, 1:], u[2, 0] = np.resize([huge] * 4 + [1 / huge] * 4, n - 1), huge**-2  # the state spans the floats
    a[3], u[3, 10], a[3, 0] = 0.5, np.inf, np.nan  # an infinite state stays so; the first gain is never used
    with np.errstate(under="ignore"):
        want = stepped(decay, u, a)
    np.testing.assert_allclose(on.run(DECAY, {"u": u, "a": a}), want, rtol=n * np.finfo(dtype).eps)
    cotangent = np.zeros((1, n), dtype)
    cotangent[0, 2] = 1
    found = on.gradients(DECAY, {"u": u[:1], "a": a[:1]}, cotangent, "ua")
    np.testing.assert_array_equal(found["u"][0], [16, 4, 1] + [0] * (n - 3))
    assert not found["a"].any()
    tangent = on.tangent(DECAY, {"u": u[:1], "a": a[:1]}, {"u": u[:1], "a": a[:1]})
    np.testing.assert_array_equal(tangent[0], [0] * (n - 2) + [1, 8])


NOT_FINITE = {
    "h[b,t] += a[b,t] * h[b,t-1]": decay,
    "h[b,t] = a[b,t] * (h[b,t-1] + u[b,t])": lambda h, u, a: a * (h + u),
    "h[b,t] += (a[b,t] + 0sum[k in 0:200](sin(float32(k + t)))) * h[b,t-1]": decay,
    "h[b,t] += h[b,t-1] + 0a[b,0]": lambda h, u, a: u + h,
    "(max) h[b,t] ^= h[b,t-1] + a[b,t]": lambda h, u, a: np.maximum(u, h + a),
}


def straying(dtype):
    huge = np.finfo(dtype).max / 1.5
    a, u = np.full((8, 1500), 0.5, dtype), np.ones((8, 1500), dtype)
    a[0, 70], u[0, 68:70] = np.inf, (9, -2)  # the last offset has another sign than the state
    a[1, 68:70] = 0, np.inf
    a[2, 68:70] = -np.inf, np.inf
    a[3, 64:68] = huge**0.6, huge**0.6, huge**-0.6, huge**-0.6  # the state overflows, but the product returns
    a[4], u[4, 1:] = 4, -3  # the state stays at 1, while the product and the offset overflow
    u[5, 68:72] = huge, huge, -huge, -huge
    a[6, -1] = np.inf
    u[7, 900] = np.nan
    return {"u": u, "a": a}


@pytest.mark.parametrize("update", NOT_FINITE)
def test_infinities_fall_as_in_the_steps(on, update):
    text = FROM_U + update + SERIAL
    arguments = straying(np.float32)
    assert is_scanned(text, arguments)
    with np.errstate(all="ignore"):
        want = stepped(NOT_FINITE[update], *arguments.values())
    np.testing.assert_allclose(on.run(text, arguments), want, rtol=1e-4)


def test_infinities_in_gradients_fall_as_in_the_steps(on):
    u, a = straying(np.float64).values()
    cotangent = np.random.default_rng(21).normal(size=u.shape)
    with np.errstate(all="ignore"):
        h = stepped(decay, u, a)
        adjoint = stepped(decay, cotangent, np.roll(a, -1, 1), backwards=True)
        of_gains = adjoint[:, 1:] * h[:, :-1]
    found = on.gradients(DECAY, {"u": u, "a": a}, cotangent, "ua")
    np.testing.assert_allclose(found["u"], adjoint, rtol=1e-9)
    np.testing.assert_allclose(found["a"][:, 1:], of_gains, rtol=1e-9)


BRACKETED = FROM_U + "h[b,t] = a[b,t] * (h[b,t-1] + u[b,t])" + SERIAL


def bracketed(h, u, a):
    return a * (h + u)


def with_infinite_gain(u):
    """Multiplied out, the step at 70 adds opposite infinities, and the one at 150 multiplies infinity by 0."""
    u, a = np.full((2, 200), u), np.full((2, 200), 0.5)
    u[0, 70], u[1, 150] = -0.1, 0
    a[0, 70] = a[1, 150] = np.inf
    return u, a


@pytest.mark.parametrize("part", ["real", "imag"])
def test_a_complex_step_keeps_its_bracket(on, part):
    u, a = with_infinite_gain(1 + 1j)
    a = a + 0.01j
    with np.errstate(all="ignore"):
        want = getattr(stepped(bracketed, u, a), part)
    assert np.isinf(want).any(1).all()
    text = BRACKETED + f"; y[b,t] := {part}(h[b,t])"
    assert is_scanned(text, {"u": u, "a": a})
    np.testing.assert_allclose(on.run(text, {"u": u, "a": a}), want, rtol=1e-9)


def test_a_step_keeps_its_bracket_under_differentiation(on):
    u, a = with_infinite_gain(1.0)
    ones = np.ones_like(u)
    with np.errstate(all="ignore"):
        h = stepped(bracketed, u, a)
        adjoint = stepped(decay, ones, np.roll(a, -1, 1), backwards=True)
        of_gains = adjoint[:, 1:] * (h[:, :-1] + u[:, 1:])
    assert not np.isnan([h[:, 1:], of_gains]).any()
    seed = ricci.asarray(ones).to(on.device)
    value, found = ricci.value_and_grad(BRACKETED, on.moved({"u": u, "a": a}), ["a"], cotangent=seed)
    np.testing.assert_allclose(np.asarray(value.to("cpu")), h, rtol=1e-9)
    np.testing.assert_allclose(np.asarray(found["a"].to("cpu"))[:, 1:], of_gains, rtol=1e-9)
    # h is linear in u, so it is its own tangent along u.
    np.testing.assert_allclose(on.tangent(BRACKETED, {"u": u, "a": a}, {"u": u}), h, rtol=1e-9)


def test_spellings_that_multiply_out_alike_keep_their_own_infinities(on):
    u, a = with_infinite_gain(1.0)
    spread = "; g[b,t] := u[b,t]; g[b,t] = a[b,t] * g[b,t-1] + u[b,t] * a[b,t]" + SERIAL
    found = on.run(ricci.Kernel(BRACKETED + spread, outputs=["h", "g"]), {"u": u, "a": a})
    with np.errstate(all="ignore"):
        want = stepped(bracketed, u, a), stepped(lambda g, u, a: a * g + u * a, u, a)
    np.testing.assert_allclose(found, want, rtol=1e-9)


def test_the_last_step_has_no_later_gain(on):
    text = FROM_U + "h[b,t] += a[b] * h[b,t-1]" + SERIAL
    found = on.gradients(text, {"u": np.ones((1, 20)), "a": np.array([np.inf])}, np.ones((1, 20)), "u")
    assert found["u"][0].tolist() == [np.inf] * 19 + [1]


def test_a_steady_gain_loses_no_accuracy(on):
    n = 60000
    arguments = {"u": np.ones((1, n), np.float32), "a": np.full((1, n), 0.9999, np.float32)}
    gain = float(arguments["a"][0, 0])
    exact = (1 - gain ** np.arange(1, n + 1)) / (1 - gain)
    np.testing.assert_allclose(on.run(DECAY, arguments)[0], exact, rtol=1e-6)


def test_a_restart_lets_no_nan_through(on):
    text = FROM_U + "h[b,t] += t % 100 == 0 ? 0 : a[b,t] * h[b,t-1]" + SERIAL
    arguments = {"u": np.ones((1, 300)), "a": np.full((1, 300), 0.5)}
    arguments["a"][0, 150] = np.nan
    outside = np.r_[0:100, 200:300]
    assert np.isfinite(on.run(text, arguments)[0, outside]).all()
    for gradient in on.gradients(text, arguments, np.ones((1, 300)), "ua").values():
        assert np.isfinite(gradient[0, outside]).all()


@pytest.mark.parametrize(("name", "plain"), [("cumsum", np.cumsum), ("sort", np.sort)])
def test_a_vector_that_no_step_changes_is_made_once(on, name, plain):
    arguments = {"u": np.random.default_rng(19).normal(size=(2, STEPS))}
    text = FROM_U + f"h[b,t] = {name}[k](u[b,k])[t] + 0.5h[b,t-1]" + SERIAL

    def steps(u):
        return stepped(lambda h, _, element: element + h / 2, u, plain(u, 1))

    assert is_scanned(text, arguments)
    np.testing.assert_allclose(on.run(text, arguments), steps(**arguments), atol=1e-11)
    check_derivatives(on, text, arguments, steps, 20)
    u = arguments["u"]
    changing = on.run(f"h[b,k] := u[b,k]\nfor t in 0:2\n h[b,k] = {name}[k](-h[b,k])\nend", arguments)
    np.testing.assert_allclose(changing, plain(-plain(-u, 1), 1), atol=1e-9)


def test_what_is_not_linear_keeps_its_steps(on):
    u = np.random.default_rng(6).uniform(size=(2, STEPS))
    for update, step in {
        "h[b,t] += sin(h[b,t-1])": lambda h, u: u + np.sin(h),
        "h[b,t] = max(0.5h[b,t-1], u[b,t])": lambda h, u: np.maximum(h / 2, u),
        "h[b,t] += 0.5h[1-b,t-1]": lambda h, u: u + h[::-1] / 2,
    }.items():
        np.testing.assert_allclose(on.run(FROM_U + update + SERIAL, {"u": u}), stepped(step, u), rtol=1e-12)


def random_step(rng, state, others):
    """An expression that is linear in `state`, in text that Python and the notation share."""
    tropical = rng.choice(["", "", "minimum", "logaddexp"])
    text = state
    for _ in range(rng.integers(1, 4)):
        other = rng.choice(others)
        forms = (
            [f"{tropical}({text}, {other})", f"{tropical}({other}, {text})", f"({text} + 0.1 * {other})"]
            if tropical
            else [f"({text} * cos({other}))", f"({other} - {text})", f"(0.5 * {text} + 0.25 * {state})"]
        )
        text = rng.choice([*forms, f"where(a[t,b] > 1, {other}, {text})"])
    return text


@pytest.mark.parametrize("seed", range(8))
def test_random_blocks_of_linear_steps(on, seed):
    rng = np.random.default_rng(seed)
    first, end, backwards = int(rng.integers(1, 3)), 200 - int(rng.integers(1, 3)), bool(rng.integers(2))
    last = "h[t+1,b]" if backwards else "h[t-1,b]"
    statements = [
        "s[b] = " + random_step(rng, "s[b]", ["a[t,b]", "a[t-1,b]"]),
        "h[t,b] = " + random_step(rng, last, ["s[b]", "s[2-b]", "h[t,b]"]),
        f"y[t,b] = {last} * s[b] + h[t,b]",
    ]
    text = (
        "s[b] := a[0,b]; h[t,b] := sin(a[t,b]); y[t,b] := a[t,b]\n"
        f"for t in {first}:{end}{' reverse' * backwards}\n" + "\n".join(statements) + "\nend\n"
        "z[t,b] := y[t,b] + s[b] - h[t,b]"
    ).replace("minimum", "min")
    step = compile("\n".join(statements), "step", "exec")

    def plain(a):
        names = vars(np) | {"a": a, "s": a[0].copy(), "h": np.sin(a), "y": a.copy(), "b": np.arange(3)}
        for names["t"] in range(first, end)[:: -1 if backwards else 1]:
            exec(step, names)
        return names["y"] + names["s"] - names["h"]

    arguments = {"a": rng.normal(size=(200, 3))}
    assert is_scanned(text, arguments), text
    np.testing.assert_allclose(on.run(text, arguments), plain(**arguments), atol=1e-10, err_msg=text)
    check_derivatives(on, text, arguments, plain, seed)


def test_any_operation_has_two_derivatives(device):
    torch = pytest.importorskip("torch")

    def products(p, q):
        return (
            p[0] * q[0] + p[1] * q[2],
            p[0] * q[1] + p[1] * q[3],
            p[2] * q[0] + p[3] * q[2],
            p[2] * q[1] + p[3] * q[3],
        )

    def derivatives(scan):
        angles = torch.linspace(0, 9, 150, dtype=torch.float64, device=device, requires_grad=True)
        value = scan(angles.cos(), angles.sin(), -angles.sin(), 0.9 * angles.cos()).square().sum()
        (gradient,) = torch.autograd.grad(value, angles, create_graph=True)
        return value, gradient, *torch.autograd.grad(gradient.sin().sum(), angles)

    def by_steps(*entries):
        return torch.stack([state[1] for state in itertools.accumulate(zip(*entries, strict=True), products)])

    found = derivatives(lambda *entries: ricci.zip(*entries).scan(products)[1])
    torch.testing.assert_close(found, derivatives(by_steps))


RUNNING = {
    "cumsum": np.cumsum,
    "cumprod": np.cumprod,
    "cummin": np.minimum.accumulate,
    "cummax": np.maximum.accumulate,
    "cumlogsumexp": np.logaddexp.accumulate,
}


@pytest.mark.parametrize("name", RUNNING)
def test_running_reductions_have_two_derivatives(on, name):
    rng = np.random.default_rng(7)
    x, w = 1 + rng.normal(size=(2, 90, 3)) / 9
    if name == "cumprod":
        x[40, 1] = 0
    text = f"y[i,j] := {name}[i](x[i,j])"
    check_derivatives(on, text, {"x": x}, lambda x: RUNNING[name](x, axis=0), 8)

    loss = ricci.Kernel(f"s := w[i,j] * {name}[i](x[i,j])^2")
    gradient = loss.vjp_kernel(["x"])
    seed = next(k for k in gradient.inputs if k not in "xw")
    arguments, v = {"x": x, "w": w, seed: np.ones(())}, rng.normal(size=x.shape)
    ahead, behind = (on.run(gradient, arguments | {"x": x + h * v}) for h in (1e-7, -1e-7))
    moved = on.moved(arguments)
    along = ricci.asarray(v).to(on.device)
    for product in gradient.jvp(moved, {"x": along}), gradient.vjp(moved, along, ["x"])["x"]:
        np.testing.assert_allclose(np.asarray(product.to("cpu")), (ahead - behind) / 2e-7, rtol=1e-5, atol=1e-4)


def test_ties_and_infinities_in_running_gradients(on):
    def gradient(name, x):
        return on.gradients(f"y[i] := {name}[i](x[i])", {"x": np.array(x)}, np.ones(len(x)), "x")["x"].tolist()

    assert gradient("cummax", [1.0, 1, 3, 2, 3]) == [2, 0, 3, 0, 0]
    assert gradient("cummax", [-np.inf, -np.inf, 1]) == [2, 0, 1]
    moved = on.tangent("y[i] := cummin[i](x[i])", {"x": np.array([np.inf, np.inf, 1])}, {"x": np.array([2.0, 3, 4])})
    assert moved.tolist() == [2, 2, 4]
    assert gradient("cumprod", [2.0, 0, 3]) == [1, 8, 0]
    assert gradient("cumlogsumexp", [0, -np.inf, 0]) == [2.5, 0, 0.5]
    x = np.r_[0, np.full(3000, 4)].astype(np.float32)
    assert not on.run("y[i] := cumprod[i](x[i])", {"x": x}).any()


WINDOWS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "logsumexp": np.logaddexp.reduce}


@pytest.mark.parametrize("reducer", WINDOWS)
def test_long_windows(on, reducer):
    x, width = np.random.default_rng(9).normal(size=(2, 1500)), 300

    def plain(x):
        return WINDOWS[reducer](sliding_window_view(x, width, 1), axis=-1)

    for subscript in "i+a", "i-a":
        text = f"y[b,i] := {reducer}[a](x[b,{subscript}]) (a in 0:{width})"
        assert is_scanned(text, {"x": x})
        np.testing.assert_allclose(on.run(text, {"x": x}), plain(x), atol=1e-11)
        check_derivatives(on, text, {"x": x}, plain, 10)


def test_a_dilated_window_has_derivatives(on):
    text = "y[b,i] := max[a](x[b,i+3a]) (a in 0:300)"
    arguments = {"x": np.random.default_rng(24).normal(size=(2, 1801))}
    assert is_scanned(text, arguments)
    check_derivatives(on, text, arguments, lambda x: sliding_window_view(x, 898, 1)[..., ::3].max(2), 25)


def test_windows_of_other_forms(on):
    rng = np.random.default_rng(11)
    x, ties, image = rng.normal(size=2000), rng.integers(0, 200, 2000), rng.normal(size=(500, 450))
    windows = sliding_window_view(x, 400)
    box = sliding_window_view(sliding_window_view(image, 200, 0).max(-1), 300, 1).max(-1)
    for text, given, want in [
        ("y[i] := x[3i+a]^2 (a in 0:400)", x, (windows**2).sum(1)[::3]),
        ("y[i] := x[i+3a] (a in 0:250)", x, sliding_window_view(x, 748)[:, ::3].sum(1)),
        ("y[i] := argmin[a](x[i-2a+798]) (a in 0:400)", ties, sliding_window_view(ties, 799)[:, ::-2].argmin(1)),
        ("y[i] := x[pad(i-a,399,0)] (a in 0:400)", x, sliding_window_view(np.r_[np.zeros(399), x], 400).sum(1)),
        ("y[i] := x[mod(i+a)] (a in 0:400, i in axes(x,0))", x, sliding_window_view(np.r_[x, x[:399]], 400).sum(1)),
        ("y[i] := argmax[a](x[i+a]) (a in -5:395)", ties, sliding_window_view(ties, 400).argmax(1) - 5),
        ("y := sum[i](min[a](x[i+a])) (a in 0:400)", x, windows.min(1).sum()),
        ("(max) y[i,j] := x[i+a,j+b] (a in 0:200, b in 0:300)", image, box),
    ]:
        assert is_scanned(text, {"x": given}), text
        np.testing.assert_allclose(on.run(text, {"x": given}), want, atol=1e-10, err_msg=text)


@pytest.mark.parametrize(
    ("ends", "first", "end"),
    [
        ("max(0,i-299):i+1", lambda i: max(0, i - 299), lambda i: i + 1),
        ("max(3,i-200):min(i+200,890)", lambda i: max(3, i - 200), lambda i: min(i + 200, 890)),
        ("0:i", lambda i: 0, lambda i: i),
        ("i:size(x,0)", lambda i: i, lambda i: 900),
    ],
)
def test_windows_that_are_ranges(on, ends, first, end):
    x = np.random.default_rng(12).normal(size=900)
    for reducer, plain in ("sum", np.sum), ("max", lambda terms: terms.max(initial=-np.inf)):
        text = f"y[i] := max(-9, {reducer}[j in {ends}](x[j])) (i in axes(x,0))"

        def windows(x, plain=plain):
            return np.maximum(-9, [plain(x[first(i) : end(i)]) for i in range(len(x))])

        assert is_scanned(text, {"x": x})
        np.testing.assert_allclose(on.run(text, {"x": x}), windows(x), atol=1e-11)
        check_derivatives(on, text, {"x": x}, windows, 13)


def test_a_large_running_sum_is_made_in_blocks(on):
    x, y = np.random.default_rng(14).normal(size=(2, 3001))
    text, arguments = "s[i] := max[j](cumsum[j](sin(x[i]) * y[j]))", {"x": x, "y": y}
    assert "[3001, 3001]" not in ricci.explain(text, arguments)

    def plain(x, y):
        return np.maximum(np.sin(x) * y.cumsum().max(), np.sin(x) * y.cumsum().min())

    np.testing.assert_allclose(on.run(text, arguments), plain(x, y), atol=1e-10)
    check_derivatives(on, text, arguments, plain, 15)


def test_a_window_forgets_what_has_left_it(on):
    x = np.full(3000, 0.25, np.float32)
    x[[100, 1200]] = 1e30, np.nan
    y = on.run("y[i] := x[i+a] (a in 0:500)", {"x": x})
    np.testing.assert_array_equal(y, sliding_window_view(x, 500).sum(1))
    first = on.gradients("y[i] := max[a](x[i+a]) (a in 0:500)", {"x": np.ones(3000)}, np.ones(2501), "x")["x"]
    np.testing.assert_array_equal(first, np.r_[np.ones(2501), np.zeros(499)])
