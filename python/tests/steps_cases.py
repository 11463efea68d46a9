"""Recurrences, each with the same steps written as a loop in NumPy."""

import numpy as np

CASES = {}


def case(text, **shapes):
    """The oracle gets copies of the arguments. An array in place of a shape is passed as it is, and has no gradient."""

    def add(oracle):
        CASES[oracle.__name__] = (text, shapes, oracle)

    return add


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def logsumexp(x, axis):
    return np.logaddexp.reduce(x, axis)


@case("h[b,t,d] := u[b,t,d]; h[b,t,d] += a[b,t,d] * h[b,t-1,d] (t in 1:size(u,1) serial)", u=(3, 75, 37), a=(3, 75, 37))
def linear(u, a):
    for t in range(1, u.shape[1]):
        u[:, t] += a[:, t] * u[:, t - 1]
    return u


CASES["linear_with_wide_rows"] = (CASES["linear"][0], {"u": (2, 9, 139), "a": (2, 9, 139)}, CASES["linear"][2])


@case("for t in 0:size(x,0)-2 reverse; x[t,i] += tanh(x[t+1,i] * w[i]) - x[t+2,i] / 3; end", x=(41, 21), w=(21,))
def second_order_in_place(x, w):
    for t in reversed(range(len(x) - 2)):
        x[t] += np.tanh(x[t + 1] * w) - x[t + 2] / 3
    return x


@case(
    "h[t,i] := 0 * u[t,i]; for t in axes(u,0); h[t,i] = sin((t > 0 ? h[t-1,i] : s[i]) + u[t,i]); end", u=(20, 9), s=(9,)
)
def guarded_first_step(u, s):
    for t in range(len(u)):
        s = u[t] = np.sin(s + u[t])
    return u


@case(
    """x[t,i] := 0 * q[i] (t in 0:60); v[t,i] := 0 * q[i] (t in 0:60); x[0,i] = q[i]
    for t in 1:60
      a[i] := -k[] * sin(x[t-1,i])
      v[t,i] = v[t-1,i] + 0.1 * a[i]
      x[t,i] = x[t-1,i] + 0.1 * v[t,i]
    end
    s := x[t,i]^2 + v[t,i]^2""",
    q=(45,),
    k=(),
)
def leapfrog(q, k):
    v, s = 0 * q, q @ q
    for _ in range(59):
        v = v - 0.1 * k * np.sin(q)
        q = q + 0.1 * v
        s += q @ q + v @ v
    return s


@case(
    """a[b,t,j] := E[b,t,j]; a[b,t,j] += logsumexp[i](a[b,t-1,i] + T[i,j]) (t in 1:size(E,1) serial)
    l[b] := logsumexp[j](a[b,end,j])""",
    E=(5, 30, 19),
    T=(19, 19),
)
def hidden_markov(E, T):
    a = E[:, 0]
    for t in range(1, E.shape[1]):
        a = E[:, t] + logsumexp(a[:, :, None] + T, 1)
    return logsumexp(a, 1)


@case(
    """p[b,j] := exp(E[b,0,j]); l[b] := 0 * E[b,0,0]
    for t in 1:size(E,1)
      q[b,j] := p[b,mod(j+1)] * exp(E[b,t,j]) + p[b,j]
      n[b] := q[b,j]
      p[b,j] = q[b,j] / n[b]
      l[b] += log(n[b])
    end""",
    E=(3, 12, 300),
)
def rescaled_rows(E):
    p, total = np.exp(E[:, 0]), 0
    for t in range(1, E.shape[1]):
        q = np.roll(p, -1, 1) * np.exp(E[:, t]) + p
        p, total = q / q.sum(1, keepdims=True), total + np.log(q.sum(1))
    return total


@case(
    """h[b,j] := 0 * x[b,0,j]
    for t in axes(x,1)
      z[b,j] := 1 / (1 + exp(-x[b,t,j] - sum[k](h[b,k] * U[k,j])))
      c[b,j] := tanh(x[b,t,j] + sum[k](h[b,k] * W[k,j]))
      h[b,j] += z[b,j] * (c[b,j] - h[b,j])
    end""",
    x=(4, 15, 10),
    U=(10, 10),
    W=(10, 10),
)
def gated_cell(x, U, W):
    h = 0 * x[:, 0]
    for t in range(x.shape[1]):
        h += sigmoid(x[:, t] + h @ U) * (np.tanh(x[:, t] + h @ W) - h)
    return h


CASES["wide_gated_cell"] = (
    CASES["gated_cell"][0],
    {"x": (2, 4, 70), "U": (70, 70), "W": (70, 70)},
    CASES["gated_cell"][2],
)


@case(
    """h[b,i] := x[b,0,i]
    for t in 1:size(x,1)
      h[b,i] = sin(x[b,t,i] + sum[j](W[i,j] * h[b,j]) / 20) + argmax[j](W[i,j] * h[b,j]) / 99
    end""",
    x=(3, 4, 190),
    W=(190, 190),
)
def rows_of_a_matrix(x, W):
    h = x[:, 0]
    for t in range(1, x.shape[1]):
        h = np.sin(x[:, t] + h @ W.T / 20) + (W * h[:, None]).argmax(2) / 99
    return h


SELECTIVE = """h[b,t,d,n] := s[b,t,d] * x[b,t,d] * B[b,t,n]
h[b,t,d,n] += exp(-abs(s[b,t,d] * A[d,n])) * h[b,t-1,d,n] (t in 1:size(x,1) serial)
y[b,t,d] := h[b,t,d,n] * C[b,t,n]"""


def selective_shapes(batch, length, channels, states):
    wide, narrow = (batch, length, channels), (batch, length, states)
    return {"s": wide, "x": wide, "B": narrow, "C": narrow, "A": (channels, states)}


def select(s, x, B, C, A):
    h, y = 0, np.empty_like(x)
    for t in range(x.shape[1]):
        h = np.exp(-abs(s[:, t, :, None] * A)) * h + (s * x)[:, t, :, None] * B[:, t, None]
        y[:, t] = (h * C[:, t, None]).sum(2)
    return y


CASES["selective_scan"] = (SELECTIVE, selective_shapes(2, 23, 20, 4), select)
CASES["selective_scan_with_checkpoints"] = (SELECTIVE, selective_shapes(2, 203, 100, 16), select)


def warp_table(x, y):
    D = np.full((len(x), x.shape[1] + 1, y.shape[1] + 1), np.inf)
    D[:, 0, 0] = 0
    for i in range(x.shape[1]):
        for j in range(y.shape[1]):
            D[:, i + 1, j + 1] = abs(x[:, i] - y[:, j]) + np.min([D[:, i, j], D[:, i + 1, j], D[:, i, j + 1]], 0)
    return D


WARP = """D[b,i,j] := i == 0 && j == 0 ? 0 * x[b,0] : Inf (i in 0:size(x,1)+1, j in 0:size(y,1)+1)
D[b,i+1,j+1] = abs(x[b,i] - y[b,j]) + min(D[b,i,j], D[b,i+1,j], D[b,i,j+1]) (
  i in axes(x,1) serial, j in axes(y,1) serial)
d[b] := D[b,end,end]"""
CASES["time_warp"] = (WARP, {"x": (3, 40), "y": (3, 47)}, lambda x, y: warp_table(x, y)[:, -1, -1])
CASES["time_warp_of_a_long_row"] = (WARP, {"x": (2, 21), "y": (2, 9)}, lambda x, y: warp_table(x, y)[:, -1, -1])


@case(
    """D[i,j] := c[i,j]; D[0,j] = j; D[i,end] = i
    for i in 1:size(c,0); for j in 1:size(c,1)-1 reverse
      m := D[i-1,j-1] + D[i,j+1]
      D[i,j] += sin(m - D[i-1,j]) / 2
    end; end""",
    c=(13, 31),
)
def whole_table(c):
    c[0], c[:, -1] = np.arange(c.shape[1]), np.arange(len(c))
    for i in range(1, len(c)):
        for j in reversed(range(1, c.shape[1] - 1)):
            c[i, j] += np.sin(c[i - 1, j - 1] + c[i, j + 1] - c[i - 1, j]) / 2
    return c


@case(
    """a[b,t,s] := s < 2 || t > 0 ? 0 * P[b,0,0] : -30 (t in axes(P,1), s in axes(L,1))
    a[b,t,s] += P[b,t,L[b,s]]
    for t in 1:size(P,1)
      a[b,t,s] += logsumexp[k](k < 2 || (s > 1 && L[b,s] != L[b,s-2]) ? a[b,t-1,pad(s-k,2)] : -Inf) (k in 0:3) pad=-Inf
    end
    l[b] := -logsumexp[k](a[b,end,end-k]) (k in 0:2)""",
    P=(3, 25, 5),
    L=np.array([[0, 1, 0, 1, 0, 2, 0], [0, 3, 0, 4, 0, 3, 0], [0, 2, 0, 2, 0, 2, 0]]),
)
def connectionist_temporal_classification(P, L):
    emitted = np.take_along_axis(P, L[:, None], 2)
    a = emitted[:, 0] + np.where(np.arange(7) < 2, 0, -30)
    for t in range(1, P.shape[1]):
        before = np.pad(a, ((0, 0), (2, 0)), constant_values=-np.inf)
        skipped = np.where(L != np.roll(L, 2, 1), before[:, :-2], -np.inf)
        a = emitted[:, t] + logsumexp([a, before[:, 1:-1], skipped], 0)
    return -logsumexp(a[:, -2:], 1)


@case(
    """u[t,i] := t < 2 ? f[i] : 0 (t in 0:700)
    u[t+1,i] = 2u[t,i] - u[t-1,i] + c[i]^2 / 9 * (u[t,i-1] - 2u[t,i] + u[t,i+1]) (t in 1:699 serial, i in 1:size(f,0)-1)
    r[t] := u[t,5] + u[t,end-7]""",
    f=(1200,),
    c=(1200,),
)
def wave_with_checkpoints(f, c):
    u = np.zeros((700, len(f)))
    u[:2] = f
    for t in range(1, 699):
        u[t + 1, 1:-1] = (2 * u[t] - u[t - 1])[1:-1] + c[1:-1] ** 2 / 9 * np.diff(u[t], 2)
    return u[:, 5] + u[:, -8]


@case(
    """y[t,b] := 0 * x[b,0] (t in 0:7)
    for t in 0:7
      w[b] := cos(x[b,0])
      for s in 0:5 reverse
        x[b,i] += (x[b,mod(i+1)] - x[b,i]) * w[b] / (s + 2)
      end
      y[t,b] = x[b,i]^2
      x[b,i] *= 0.9
    end
    z[t,b] := y[t,b]""",
    x=(6, 50),
)
def nested(x):
    y = []
    for _ in range(7):
        w = np.cos(x[:, :1])
        for s in reversed(range(5)):
            x += (np.roll(x, -1, 1) - x) * w / (s + 2)
        y.append((x**2).sum(1))
        x *= 0.9
    return np.array(y)


@case(
    """z[t,i] := u[t,i] + 0im; z[t,i] += exp(im * w[i] - 0.1) * z[t-1,i] (t in 1:size(u,0) serial)
    y[t] := real(z[t,i]) + imag(z[t,i])""",
    u=(33, 70),
    w=(70,),
)
def complex_state_summed_over_the_batch(u, w):
    z = u + 0j
    for t in range(1, len(u)):
        z[t] += np.exp(1j * w - 0.1) * z[t - 1]
    return (z.real + z.imag).sum(1)


@case(
    "for t in axes(p,0); x[p[t,k]] += sin(x[k]) * w[t] (k in axes(p,1)); x[i] *= 0.9; end",
    x=(9,),
    w=(6,),
    p=np.arange(24).reshape(6, 4) ** 2 % 9,
)
def scatter_in_steps(x, w, p):
    for t in range(6):
        np.add.at(x, p[t], np.sin(x[:4]) * w[t])
        x *= 0.9
    return x


@case(
    """for i in axes(x,0)
      for j in 0:i; x[i] -= L[i,j] * x[j] + x[i-j-1] / 9; end
      x[i] -= L[k,i] * x[k] / 9 (k in i+1:size(x,0))
    end""",
    x=(12,),
    L=(12, 12),
)
def triangular(x, L):
    for i in range(12):
        for j in range(i):
            x[i] -= L[i, j] * x[j] + x[i - j - 1] / 9
        x[i] -= L[i + 1 :, i] @ x[i + 1 :] / 9
    return x


@case(
    "for b in axes(x,0); for t in 1:n[b] reverse; x[b,t-1] += sin(x[b,t]); end; end",
    x=(4, 7),
    n=np.array([7, 0, 3, 5]),
)
def lengths_from_data(x, n):
    for b, length in enumerate(n):
        for t in reversed(range(1, length)):
            x[b, t - 1] += np.sin(x[b, t])
    return x


ALIGNMENT = """H[b,i,j] := 0 * x[b,0] (i in 0:size(x,1)+1, j in 0:size(y,1)+1); G[b,i,j] := H[b,i,j] - 9
for i in 1:size(x,1)+1; for j in 1:size(y,1)+1
  G[b,i,j] = max(G[b,i,j-1] - 0.1, H[b,i,j-1] - 0.3)
  H[b,i,j] = max(0, H[b,i-1,j-1] + x[b,i-1] * y[b,j-1], H[b,i-1,j] - 0.3, G[b,i,j])
end; end
best[b] := max[i,j](H[b,i,j]) + sum[k](G[b,end,k])"""


@case(ALIGNMENT, x=(3, 19), y=(3, 24))
def local_alignment(x, y):
    H = np.zeros((3, 20, 25))
    G = H - 9
    for i in range(1, 20):
        for j in range(1, 25):
            G[:, i, j] = np.maximum(G[:, i, j - 1] - 0.1, H[:, i, j - 1] - 0.3)
            matched = H[:, i - 1, j - 1] + x[:, i - 1] * y[:, j - 1]
            H[:, i, j] = np.max([0 * matched, matched, H[:, i - 1, j] - 0.3, G[:, i, j]], 0)
    return H.max((1, 2)) + G[:, -1].sum(1)


@case(
    """u[t,i,j] := (t + 1) * f[i,j] (t in 0:9)
    u[t,i,j] = u[t-1,i-1,j] * u[t-1,i,j+1] - u[t-2,i+1,j-1] + u[t,i,j] |> sin (t in 2:9 serial)
    y[i,j] := u[end,i,j] - u[end-1,i,j]""",
    f=(300, 700),
)
def large_grid(f):
    u = np.arange(1, 10)[:, None, None] * f
    for t in range(2, 9):
        u[t, 1:-1, 1:-1] = np.sin(u[t - 1, :-2, 1:-1] * u[t - 1, 1:-1, 2:] - u[t - 2, 2:, :-2] + u[t, 1:-1, 1:-1])
    return u[-1] - u[-2]
