"""Contractions large enough for tiles, and their derivatives, against PyTorch in float64."""

import math
import re

import pytest

import ricci

torch = pytest.importorskip("torch")
F = torch.nn.functional

SCORES = "sum[d](Q[h,i,d] * K[h,j,d]) / 8"


def normal(device, dtype, *shape, scale=1.0):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape) + int(100 * scale))
    return (scale * torch.randn(shape, generator=generator)).to(device, dtype)


def error(got, want):
    assert torch.equal(got.isfinite(), want.isfinite())
    finite = want.isfinite()
    return float((got.double() - want)[finite].norm() / want[finite].norm())


def with_gradients(function, arguments):
    arguments = [a.detach().requires_grad_(a.is_floating_point()) for a in arguments]
    value = function(*arguments)
    cotangent = normal(value.device, torch.bfloat16, *value.shape).to(value.dtype)
    return value.detach(), *torch.autograd.grad(value, [a for a in arguments if a.requires_grad], cotangent)


def check(program, plain, *arguments):
    exact = with_gradients(plain, [a.double() if a.is_floating_point() else a for a in arguments])
    most = {torch.bfloat16: 4e-3, torch.float16: 5e-4, torch.float32: 2e-6}[arguments[0].dtype]
    for got, want in zip(
        with_gradients(ricci.Kernel(program) if isinstance(program, str) else program, arguments), exact, strict=True
    ):
        assert error(got, want) < most


def heads(device, dtype, rows, columns, depth, features):
    shapes = (3, rows, depth), (3, columns, depth), (3, columns, features)
    return [normal(device, dtype, *shape, scale=1 + n / 10) for n, shape in enumerate(shapes)]


def lags(Q, K):
    return torch.arange(Q.shape[1], device=Q.device)[:, None] - torch.arange(K.shape[1], device=Q.device)


def causal(Q, K, V):
    return (Q @ K.mT / 8).masked_fill(lags(Q, K) < 0, -math.inf).softmax(-1) @ V


CAUSAL = f"O[h,i,e] := softmax[j](j <= i ? {SCORES} : -Inf) * V[h,j,e]"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_causal_attention(device, dtype):
    check(CAUSAL, causal, *heads(device, dtype, 900, 1001, 64, 48))


def test_capped_attention_in_a_window(device):
    def plain(Q, K, V):
        lag = lags(Q, K)
        return (5 * torch.tanh(Q @ K.mT / 40) - lag / 64).masked_fill(lag.abs() > 100, -math.inf).softmax(-1) @ V

    text = f"""S[h,i,j] := abs(i - j) <= 100 ? 5tanh({SCORES} / 5) - (i - j) / 64 : -Inf
               l[h,i] := logsumexp[j](S[h,i,j]); O[h,i,e] := exp(S[h,i,j] - l[h,i]) * V[h,j,e]"""
    check(text, plain, *heads(device, torch.float16, 333, 333, 44, 24))


@pytest.mark.parametrize(("head", "depth"), [("h÷2", 64), ("h%3", 256)])
def test_attention_with_grouped_heads(device, head, depth):
    def plain(Q, K, V):
        shared = torch.arange(6, device=device) // 2 if "÷" in head else torch.arange(6, device=device) % 3
        return causal(Q, K[shared], V[shared])

    kernel = ricci.Kernel(CAUSAL.replace("K[h", f"K[{head}").replace("V[h", f"V[{head}"))
    Q, K, V = heads(device, torch.bfloat16, 200, 201, depth, depth)
    check(kernel, plain, torch.cat([Q, -Q]) / 2, K, V)
    backward, (Q, K) = kernel.vjp_kernel(["Q", "K", "V"]), (torch.empty(n, 4000, depth).bfloat16() for n in (6, 3))
    summary = backward.explain(dict(zip(backward.inputs, (Q, K, K, Q), strict=True)), device="cuda")
    assert summary.count("chained products") >= 2 and "scatter" not in summary and "ragged" not in summary


@pytest.mark.parametrize(
    "weights", ["O[h,i,e] := softmax[j]({}) * {}", "S[h,i,j] := {}; O[h,i,e] := softmax[j](S[h,i,j]) * {}"]
)
def test_gathered_keys_are_tiled_and_checked_only_under_their_mask(device, raises, weights):
    Q, K, V = heads(device, torch.bfloat16, 300, 300, 64, 64)
    scores = "j <= i && j < n[h] ? sum[d](Q[h,i,d] * K[g[h,j÷10],j,d]) / 8 : -Inf"
    kernel = ricci.Kernel(weights.format(scores, "V[h,j,e]"))
    n, g = torch.tensor([300, 95, 200], device=device), torch.arange(90, device=device).view(3, 30) % 3
    g[1, 10:] = -1
    j = torch.arange(300, device=device)

    def plain(Q, K, V):
        hidden = (lags(Q, K) < 0) | (j >= n[:, None, None])
        return (Q @ K[g[:, j // 10], j].mT / 8).masked_fill(hidden, -math.inf).softmax(-1) @ V

    check(lambda Q, K, V: kernel(Q=Q, K=K, V=V, n=n, g=g), plain, Q, K, V)
    assert "online softmax" in kernel.explain(Q=Q, K=K, V=V, n=n, g=g)
    g[1, 9] = 3
    with raises("bounds", "K", "3"):
        kernel(Q=Q, K=K, V=V, n=n, g=g)
    with raises("bounds", "K", "3"):
        kernel.vjp({"Q": Q, "K": K, "V": V, "n": n, "g": g}, Q, ["Q"])


def test_a_learned_temperature(device):
    text = f"O[h,i,e] := softmax[j](t[h] * {SCORES}) * V[h,j,e]"
    plain = lambda t, Q, K, V: (t[:, None, None] * Q @ K.mT / 8).softmax(-1) @ V  # noqa: E731
    check(text, plain, torch.tensor([0.5, 1, 2], device=device).half(), *heads(device, torch.float16, 256, 256, 64, 64))


def test_cross_entropy(device):
    text = "l[i] := logsumexp[v](sum[d](x[i,d] * W[v,d])) - sum[d](x[i,d] * W[t[i],d])"
    x, W = normal(device, torch.bfloat16, 300, 320), normal(device, torch.bfloat16, 1003, 320, scale=0.05)
    check(
        text, lambda x, W, t: F.cross_entropy(x @ W.T, t, reduction="none"), x, W, torch.arange(300, device=device) * 3
    )


def test_a_gated_layer(device):
    text = "a[i,j] := x[i,k] * W[j,k]; b[i,j] := x[i,k] * V[j,k]; y[i,j] := a[i,j] * logistic(a[i,j]) * b[i,j]"
    x, W, V = (normal(device, torch.bfloat16, n, 200, scale=s) for n, s in [(333, 1), (264, 0.05), (264, 0.07)])
    check(text, lambda x, W, V: F.silu(x @ W.T) * (x @ V.T), x, W, V)


def test_a_convolution_layer(device):
    def plain(x, w):
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)

    x, w = normal(device, torch.bfloat16, 2, 15, 17, 64), normal(device, torch.bfloat16, 40, 3, 3, 64)
    check("y[n,i+_,j+_,o] := x[n,pad(i+a,1),pad(j+b,1),c] * w[o,a,b,c]", plain, x, w)


def test_tangents_and_second_derivatives(device):
    def derivatives(attend, Q, K, V):
        gradient = torch.func.grad(lambda Q: (attend(Q, K, V).double() * V.double()).sum())
        return torch.func.jvp(attend, (Q, K, V), (V, Q, K))[1], torch.func.jvp(gradient, (Q,), (K,))[1]

    arguments = heads(device, torch.float16, 256, 256, 64, 64)
    exact = derivatives(causal, *(a.double() for a in arguments))
    for got, want in zip(derivatives(ricci.Kernel(CAUSAL), *arguments), exact, strict=True):
        assert error(got, want) < 1e-3


def test_a_masked_term_passes_on_no_nan(device):
    Q, K, V = heads(device, torch.bfloat16, 256, 256, 64, 64)
    want = (torch.sigmoid(Q.double() @ K.double().mT / 8) * (lags(Q, K) >= 0)) @ V.double()
    V[0, 100, 3] = want[0, 100:, 3] = math.nan
    got = ricci.eval(f"O[h,i,e] := j <= i ? logistic({SCORES}) * V[h,j,e] : 0", Q=Q, K=K, V=V)
    assert error(got, want) < 4e-3


def test_a_fully_masked_row_has_no_weight_and_no_gradient(device):
    arguments = heads(device, torch.bfloat16, 256, 256, 64, 64)
    results = with_gradients(ricci.Kernel(CAUSAL.replace("j <= i", "j <= i - 150")), arguments)
    assert all(bool(result.isfinite().all()) for result in results)
    assert not results[0][:, :150].any() and not results[1][:, :150].any() and results[0][:, 150:].any()


def test_a_row_that_its_guard_leaves_empty_is_0(device):
    Q, K, V = heads(device, torch.bfloat16, 256, 256, 64, 64)
    text = f"""S[h,i,j] := j <= i - 20 ? {SCORES} : -Inf; l[h,i] := logsumexp[j](S[h,i,j])
               O[h,i,e] := j <= i - 20 ? exp(S[h,i,j] - l[h,i]) * V[h,j,e] : 0"""
    want = (Q.double() @ K.double().mT / 8).masked_fill(lags(Q, K) < 20, -math.inf).softmax(
        -1
    ).nan_to_num() @ V.double()
    assert error(ricci.eval(text, Q=Q, K=K, V=V), want) < 4e-3


def test_a_tangent_of_float32_attention_takes_one_pass(device):
    arguments = heads(device, torch.float32, *((1500, 1500) if device == "cuda" else (200, 200)), 32, 32)
    kernel, tangents = ricci.Kernel(f"O[h,i,e] := softmax[j]({SCORES}) * V[h,j,e]"), arguments[::-1]
    wide = tuple(a.double() for a in arguments)
    want = torch.func.jvp(lambda Q, K, V: (Q @ K.mT / 8).softmax(-1) @ V, wide, wide[::-1])[1]
    forward = kernel.jvp_kernel(["Q", "K", "V"])
    assert error(forward(*arguments, *tangents), want) < 2e-6
    assert device == "cuda" or forward.explain(*arguments, *tangents).count("products in tiles") == 1


def test_no_factor_overflows_float16(device):
    Q, K, V = heads(device, torch.float16, 256, 256, 64, 64)
    got = ricci.eval("y[h,i,j] := (100Q[h,i,d])^4 * K[h,j,d] dtype=float32", Q=Q, K=K)
    assert error(got, (100 * Q.double()) ** 4 @ K.double().mT) < 5e-4
    got = ricci.eval(f"y[h,i,e] := exp(4 * {SCORES}) * V[h,j,e] dtype=float32", Q=Q, K=K, V=V)
    assert error(got, (Q.double() @ K.double().mT / 2).exp() @ V.double()) < 5e-4


@pytest.mark.parametrize("spread", [lambda x: x, torch.abs, lambda x: x * 1e-38, lambda x: x * (4 * x.flip(0)).exp()])
def test_float32_products_keep_their_accuracy(device, spread):
    x, W = spread(normal(device, torch.float32, 1024, 512)), normal(device, torch.float32, 512, 640, scale=3).abs()
    x[3, 5], W[7, 9], W[100, 200] = math.inf, math.nan, -math.inf
    got, plain, want = (
        ricci.eval("y[i,j] := x[i,k] * W[k,j]", x=x, W=1e20 * W),
        x @ (1e20 * W),
        x.double() @ (1e20 * W).double(),
    )
    assert torch.equal(got.isnan(), plain.isnan()) and torch.equal(got[plain.isinf()], plain[plain.isinf()])
    assert error(got, want) <= 2 * error(plain, want)


BIASES = {
    "B[i,j]": ((1300, 1201), lambda B, lag, bucket: B),
    "B[h,i-j]": ((3, 1300), lambda B, lag, bucket: B[:, lag.clamp(0)]),
    "B[h,bucket[i-j]]": ((3, 32), lambda B, lag, bucket: B[:, bucket[lag.clamp(0)]]),
}


@pytest.mark.parametrize("bias", BIASES)
def test_a_learned_bias(device, bias):
    shape, of_pairs = BIASES[bias]
    bucket = (torch.arange(1300, device=device) ** 0.48).long()

    def plain(Q, K, B, V):
        lag = lags(Q, K)
        return (Q @ K.mT / 8 + of_pairs(B, lag, bucket)).masked_fill(lag < 0, -math.inf).softmax(-1) @ V

    def ours(Q, K, B, V):
        text = f"""S[h,i,j] := j <= i ? {SCORES} + {bias} : -Inf (i in axes(Q,1), j in axes(K,1))
                   O[h,i,e] := softmax[j](S[h,i,j]) * V[h,j,e]"""
        return ricci.eval(text, Q=Q, K=K, B=B, V=V, **({"bucket": bucket} if "bucket" in bias else {}))

    Q, K, V = heads(device, torch.bfloat16, 1300, 1201, 32, 16)
    check(ours, plain, Q, K, normal(device, torch.bfloat16, *shape), V)


def test_a_bad_bucket_in_named_scores_is_an_error(device, raises):
    Q, K, V = heads(device, torch.bfloat16, 256, 256, 32, 16)
    text = f"""S[h,i,j] := j <= i ? {SCORES} + B[bucket[i-j]] : -Inf (i in axes(Q,1), j in axes(K,1))
               O[h,i,e] := softmax[j](S[h,i,j]) * V[h,j,e] (i in 0:128)"""
    with raises("bounds", "B"):
        ricci.eval(text, Q=Q, K=K, V=V, B=Q[0, :200, 0], bucket=torch.arange(256, device=device))


@pytest.mark.parametrize(
    "loss", ["l[i] := logsumexp[v](z[i,v]) - z[i,t[i]]", "p[i,v] := logsoftmax[v](z[i,v]); l[i] := -p[i,t[i]]"]
)
def test_cross_entropy_of_named_scores(device, loss):
    x, W = normal(device, torch.bfloat16, 1100, 40), normal(device, torch.bfloat16, 4001, 40, scale=0.2)
    text, t = "z[i,v] := x[i,d] * W[v,d];" + loss, torch.arange(1100, device=device) * 3
    check(text, lambda x, W, t: F.cross_entropy(x @ W.T, t, reduction="none"), x, W, t)


def test_decoding(device):
    text = f"O[h,i,e] := softmax[j]({SCORES}) * V[h,j,e]"
    check(text, lambda Q, K, V: (Q @ K.mT / 8).softmax(-1) @ V, *heads(device, torch.bfloat16, 3, 9001, 64, 64))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("depth", [64, 128])
def test_attention_errs_little_more_than_pytorchs(dtype, depth):
    def fused(Q, K, V):
        return F.scaled_dot_product_attention(Q[None], K[None], V[None], is_causal=True, scale=1 / 8)[0]

    arguments = heads("cuda", dtype, 2048, 2048, depth, depth)
    exact = with_gradients(causal, [a.double() for a in arguments])
    ours, theirs = with_gradients(ricci.Kernel(CAUSAL), arguments), with_gradients(fused, arguments)
    for got, peer, want in zip(ours, theirs, exact, strict=True):
        assert error(got, want) <= 1.5 * error(peer, want)


@pytest.mark.parametrize("edge", ["pad({},1)", "{}"])
def test_a_convolution_layer_of_float32(device, edge):
    def plain(x, w):
        padding = 1 if "pad" in edge else 0
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=padding).permute(0, 2, 3, 1)

    x, w = normal(device, torch.float32, 3, 15, 17, 33), normal(device, torch.float32, 40, 3, 3, 33)
    check(f"y[n,i+_,j+_,o] := x[n,{edge.format('i+a')},{edge.format('j+b')},c] * w[o,a,b,c]", plain, x, w)


LOGITS = "z[i,v] := x[i,d] * W[v,d];"
LOSSES = {
    "ignored targets": (
        "l := t[i] >= 0 ? logsumexp[v](z[i,v]) - z[i,t[i]] : 0",
        lambda z, t: F.cross_entropy(z, t, reduction="sum"),
    ),
    "smoothed labels": (
        "p[i,v] := logsoftmax[v](z[i,v]); l[i] := t[i] >= 0 ? -0.9p[i,t[i]] - 0.1mean[v](p[i,v]) : 0",
        lambda z, t: F.cross_entropy(z, t, reduction="none", label_smoothing=0.1),
    ),
    "two targets": (
        "p[i,v] := softmax[v](z[i,v]); l[i] := -log(p[i,abs(t[i])+r]) (r in 0:2)",
        lambda z, t: -z.log_softmax(1).gather(1, torch.stack([t.abs(), t.abs() + 1], 1)).sum(1),
    ),
    "pairs": (
        "l[i] := softplus(z[i,v] - z[i,abs(t[i])])",
        lambda z, t: F.softplus(z - z.gather(1, t.abs()[:, None])).sum(1),
    ),
}


def logits_and_targets(device, dtype, rows, words):
    t = torch.arange(rows, device=device) * 7 % (words - 1)
    t[::5] = -100
    return normal(device, dtype, rows, 40), normal(device, dtype, words, 40, scale=0.2), t


def peak_bytes(kernel, *arguments):
    return int(re.search(r"peak temporary memory: (\d+)", kernel.explain(*arguments))[1])


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_that_picks_logits_stores_none(device, raises, name):
    loss, plain = LOSSES[name]
    kernel, (x, W, t) = ricci.Kernel(LOGITS + loss), logits_and_targets(device, torch.float32, 1100, 4001)
    check(kernel, lambda x, W, t: plain(x @ W.T, t), x, W, t)
    backward = kernel.vjp_kernel(["x", "W"])
    for call in (kernel, lambda *arguments: backward(*arguments, 1.0)):
        with raises("bounds", "4001"):
            call(x, W, t.clamp(4001))
    assert peak_bytes(backward, *logits_and_targets(device, torch.float32, 20_000, 20_000), 1.0) < 1 << 27


@pytest.mark.parametrize("loss", ["l[i] := max[v](z[i,v]) - z[i,t[i]]", "l[i] := logsumexp[v](z[i,v]) - z[i,t[i]]"])
def test_no_picked_logit_exceeds_its_row(device, loss):
    x, W, _ = logits_and_targets(device, torch.float32, 1100, 4001)
    t = (x.double() @ W.double().T).argmax(1)
    kernel, arguments = ricci.Kernel(LOGITS + loss), {"x": 100 * x, "W": W, "t": t}
    assert kernel(arguments).min() == 0
    assert kernel.value_and_grad(arguments, ["x"], x[:, 0])[0].min() == 0


@pytest.mark.parametrize(("rows", "depth"), [(50, 40), (2100, 40), (2100, 300)])
@pytest.mark.parametrize("label", ["t[i]", "i"])
def test_a_softmax_picked_from_unnamed_scores_is_at_most_1(device, rows, depth, label):
    W = normal(device, torch.float32, rows, depth, scale=3)
    kernel = ricci.Kernel(f"p[i] := exp(sum[d](W[{label},d] * x[i,d]) - logsumexp[v](sum[d](x[i,d] * W[v,d])))")
    arguments = {"x": 1.1 * W, "W": W} | ({"t": torch.arange(rows, device=device)} if "t" in label else {})
    for picked in (kernel(arguments), kernel.value_and_grad(arguments, ["x"], W[:, 0])[0]):
        assert picked.max() == 1 and picked.median() == 1


@pytest.mark.parametrize(("words", "kernels"), [(32768, 4), (32769, 7)])
def test_a_deep_loss_stores_its_weights_in_blocks(words, kernels):
    kernel = ricci.Kernel("l[i] := logsumexp[v](sum[d](x[i,d] * W[v,d])) - sum[d](x[i,d] * W[t[i],d])")
    x, W = torch.empty(4096, 2048, dtype=torch.bfloat16), torch.empty(words, 2048, dtype=torch.bfloat16)
    backward = kernel.vjp_kernel(["x", "W"])
    arguments = dict(zip(backward.inputs, (x, W, torch.zeros(4096, dtype=torch.int64), x[:, 0]), strict=True))
    summary = backward.explain(arguments, device="cuda")
    assert int(re.search(r"peak temporary memory: (\d+)", summary)[1]) < 100 << 20
    assert summary.count("products in tiles") == kernels


@pytest.mark.parametrize("inside", [False, True])
def test_attention_beside_a_block_of_steps_stores_no_pairs(device, inside):
    attend = f"S[h,i,j] := {SCORES.replace('Q', 'X' if inside else 'Q')}; O[h,i,e] := softmax[j](S[h,i,j]) * V[h,j,e];"
    steps = "for t in 0:2;" + (attend if inside else "") + "X[h,i,d] = X[h,i,d] / 2 + O[h,i,d]; end;"
    text = "X[h,i,d] := Q[h,i,d];" + ("" if inside else attend) + steps + "y[h,i,d] := X[h,i,d]"

    def plain(Q, K, V):
        X = Q
        for _ in range(2):
            X = X / 2 + ((X if inside else Q) @ K.mT / 8).softmax(-1) @ V
        return X

    kernel = ricci.Kernel(text)
    check(kernel, plain, *heads(device, torch.float32, 400, 400, 32, 32))
    large = heads(device, torch.float32, 6000, 6000, 32, 32)
    assert "online softmax" in kernel.explain(*large) and peak_bytes(kernel, *large) < 6000 * 6000
    assert inside or peak_bytes(kernel.vjp_kernel(["Q", "K", "V"]), *large, large[0]) < 3 * 6000 * 6000


def test_infinite_scores_spoil_only_their_own_gradients(device):
    text = f"""S[h,i,j] := {SCORES} + B[i,j]; l[h,i] := logsumexp[j](S[h,i,j])
               O[h,i,e] := exp(S[h,i,j] - l[h,i]) * V[h,j,e]"""
    Q, K, V = heads(device, torch.bfloat16, 256, 256, 64, 64)
    B = torch.zeros(256, 256, device=device)
    B[:, 7], B[9, 100:], B[3, 5] = -math.inf, -math.inf, math.inf
    got = ricci.Kernel(text).vjp({"Q": Q, "K": K, "V": V, "B": B}, Q, ["Q", "K", "V"])
    S = Q.double() @ K.double().mT / 8 + B
    assert error(got["V"], (S - S.logsumexp(-1, keepdim=True)).exp().mT @ Q.double()) < 4e-3
    assert got["Q"].isnan().any(2).any(0).nonzero().tolist() == [[3]]


@pytest.mark.parametrize("name", ["Q", "K", "V"])
def test_the_gradient_for_one_operand_of_attention_stores_no_pairs(device, name):
    kernel = ricci.Kernel("O[i,e] := softmax[j](sum[d](Q[i,d] * K[j,d])) * V[j,e]")
    Q, K, V, seed = (normal(device, torch.float32, 300, 32, scale=scale) for scale in (0.3, 0.4, 1, 2))
    wide = {"Q": Q.double(), "K": K.double(), "V": V.double()}
    wide[name].requires_grad_()
    (wanted,) = torch.autograd.grad((wide["Q"] @ wide["K"].T).softmax(1) @ wide["V"], wide[name], seed.double())
    backward = kernel.vjp_kernel([name])
    torch.testing.assert_close(backward(Q, K, V, seed).double(), wanted, rtol=1e-4, atol=1e-5)
    assert peak_bytes(backward, *[normal(device, torch.float32, 4000, 32)] * 4) < 4000 * 4000


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("y[i,j] := x[i,k] * W[j,k] + u[i,k] * V[j,k]", lambda x, W, u, V: x @ W.T + u @ V.T),
        (
            "y[i,j] := tanh(sum[k](x[i,k] * W[j,k]) / 16) * sum[k](u[i,k] * V[j,k] + x[i,k] * V[j,k])",
            lambda x, W, u, V: (x @ W.T / 16).tanh() * ((u + x) @ V.T),
        ),
    ],
)
def test_several_deep_products_in_one_statement(device, text, plain):
    sizes = zip((131, 137, 131, 137), (1, 1.1, 1.2, 1.3), strict=True)
    check(text, plain, *(normal(device, torch.float32, rows, 150, scale=scale) for rows, scale in sizes))


def test_a_narrow_factor_with_gaps_between_its_rows(device):
    P, V = normal(device, torch.float32, 3, 31, 700), normal(device, torch.float32, 700, 3, 15)
    check("y[h,i,e] := P[h,i,j] * V[j,h,e]", lambda P, V: P @ V.transpose(0, 1), P, V)


def test_float32_attention_of_depth_128(device):
    arguments = heads(device, torch.float32, *((900, 1001) if device == "cuda" else (130, 131)), 128, 128)
    check(CAUSAL, causal, *arguments)
    large = dict.fromkeys("QKV", torch.empty(8, 4096, 128))
    assert "tensor cores (wgmma), chained products" in ricci.Kernel(CAUSAL).explain(large, device="cuda")


def test_a_contraction_of_tensors_with_short_axes(device):
    T, W = normal(device, torch.float32, 2, 13, 14, 15, 16), normal(device, torch.float32, 16, 17, 2, 14, 12)
    text = "C[n,a,b,i,j] := tanh(sum[e,m](T[n,a,e,i,m] * W[m,b,n,e,j] / 16)) + T[n,a,0,i,0]"
    check(text, lambda T, W: (torch.einsum("naeim,mbnej->nabij", T, W) / 16).tanh() + T[:, :, None, 0, :, :1], T, W)
