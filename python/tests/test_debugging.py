"""`ricci.check`, `ricci.print` and `ricci.local`."""

import numpy as np

import ricci


def mapped(function, numbers, device):
    return np.asarray(
        ricci.asarray(ricci.map(function, ricci.asarray(np.array(numbers), device=device)), device="cpu")
    ).tolist()


def test_a_check_carries_its_message(device, raises):
    def root(v):
        ricci.check(v >= 0, "cannot take the root of {}", v)
        if v > 50:
            ricci.check(False, "too {large}")
        return v**0.5

    assert mapped(root, [4.0, 9], device) == [2, 3]
    with raises("arithmetic", "cannot take the root of -2.5"):
        mapped(root, [4, -2.5], device)
    with raises("arithmetic", "too {large}"):
        mapped(ricci.Function(root), [64.0], device)
    with raises("arithmetic", "on the host, 3"):
        ricci.check(np.int32(3) < 0, "on the {}, {}", "host", 3)


def test_a_check_in_a_loop_whose_result_is_unused(device, raises):
    def step(n):
        ricci.check(n > -5, "missed 0")
        return n - 2

    def count_down(v):
        ricci.while_loop(v, lambda n: n != 0, step)
        return v

    assert mapped(count_down, [4, 0], device) == [4, 0]
    with raises("arithmetic", "missed 0"):
        mapped(count_down, [4, 3], device)


def test_print(device, capfd):
    def doubled(v):
        if v > 1:
            ricci.print("v={} of {}, {:.2f}", v, "x", v / 3)
        return 2 * v

    assert mapped(doubled, [1, 2, 3], device) == [2, 4, 6]
    assert sorted(capfd.readouterr().out.splitlines()) == ["v=2 of x, 0.67", "v=3 of x, 1.00"]


def test_a_local_array(device, raises):
    def distinct_digits(n):
        seen = ricci.local(10, "bool")

        def step(rest):
            seen[rest % 10] = True
            return rest // 10

        ricci.while_loop(n, lambda rest: rest > 0, step)
        return sum(seen) + 100 * seen[-1]

    assert mapped(distinct_digits, [0, 1122, 90817], device) == [0, 2, 105]
    with raises("bounds", "index 4", "a local array"):
        mapped(lambda k: ricci.local(4, np.complex64)[k], [0, 4], device)
    with raises("limit", "1024"):
        mapped(lambda k: ricci.local(10**12)[k], [0], device)
    with raises("trace", "inside a function"):
        ricci.local(4)


def test_a_bounds_error_names_its_array(device, raises):
    weights = ricci.asarray(np.ones(9), device=device)
    table = ricci.asarray(np.ones(3), device=device)
    with raises("bounds", "index 7", "of table, the float64 array"):
        mapped(lambda k: weights[k] * table[k], [0, 7], device)
    plain = np.ones(3)
    with raises("bounds", "of plain, the float64 array"):
        ricci.iota(4).map(lambda k: plain[k]).sum()


def test_an_index_must_fit_a_functions_own_integer(raises):
    one = ricci.asarray(np.ones(1, np.uint8))
    with raises("type", "does not fit in the uint8"):
        ricci.eval("y[i] := f(i) (i in 0:300)", f=lambda i: one[0] + i)
