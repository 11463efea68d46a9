"""Python functions with far more paths than could be traced one by one, against the same functions on the host."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ricci

ROWS = np.random.default_rng(0).integers(-9, 10, (40, 64))
WEIGHTS = np.arange(64) % 5


def positive_part(row):
    total = 0
    for k in range(30):
        if row[k] > 0:
            total += row[k] * WEIGHTS[k]
    return total


def running_maximum(row):
    greatest = row[0]
    for v in row:
        greatest = max(greatest, v)
    return greatest * 100 + min(v * v for v in row)


def least_and_its_position(row):
    least, position = row[0], 0
    for k in range(1, 20):
        if row[k] >= least:
            continue
        least, position = row[k], k
    return least * 100 + position


def alternates(row):
    matches, mask, count = True, 0, 0
    for k in range(24):
        if row[k] > 0 and row[k] != row[30]:
            mask |= 1 << k
        elif -5 < row[k] < -1:
            step = k % 3
            count += step
        elif k % 2:
            matches = False
    return (mask + count if matches else -mask) + sum(1 if v > 3 else 0 for v in row)


def shrunk(v):
    if v > 2:
        return v - 2
    return 0


def through_a_helper(row):
    return sum(shrunk(row[k]) * k for k in range(30))


def guarded(row):
    total = 0
    for k in range(16):
        if row[k] > 0:
            total += 100 // row[k] + row[row[k] - 1]
    return total


@pytest.mark.parametrize(
    "function", [positive_part, running_maximum, least_and_its_position, alternates, through_a_helper, guarded]
)
def test_paths_join(device, function):
    found = ricci.slices(ricci.asarray(ROWS, device=device)).map(function).collect()
    assert_array_equal(found.numpy(), [function(row) for row in ROWS.tolist()])


def test_stores_checks_and_local_arrays_follow_their_branches(device, raises):
    def update(x, i, sums, limit):
        for k in range(1, 15):
            if x[i, k] > 0:
                ricci.check(x[i, k] < limit, "{} is too large", x[i, k])
                sums[k % 2] += x[i, k]
                x[i, k - 1] = sums[0] - sums[1]

    expected, found = ROWS.copy(), ricci.asarray(ROWS.copy(), device=device)
    for i in range(len(ROWS)):
        update(expected, i, [0, 0], 10)
    with raises("arithmetic", "9 is too large"):
        ricci.for_each(len(ROWS), lambda i: update(found, i, ricci.local(2, "int64"), 9))
    found = ricci.asarray(ROWS.copy(), device=device)
    ricci.for_each(len(ROWS), lambda i: update(found, i, ricci.local(2, "int64"), 10))
    assert_array_equal(found.numpy(), expected)


def test_a_gradient_passes_through(device):
    kernel = ricci.fold_kernel(lambda x: ricci.slices(x).map(positive_part).sum())
    gradient = kernel.vjp({"x": ricci.asarray(ROWS * 1.0, device=device)}, 1.0, ["x"])["x"]
    assert_array_equal(gradient.numpy(), (ROWS > 0) * WEIGHTS * (np.arange(64) < 30))


def test_a_branch_that_changes_an_object_is_not_joined(raises):
    def counted(row):
        counts = [0]
        for k in range(13):
            if row[k] > 0:
                counts[0] += 1
        return counts[0]

    with raises("limit", "ricci.local", "ricci.math.max"):
        ricci.slices(ROWS).map(counted).collect()


def test_a_joined_integer_does_not_wrap(raises):
    def product(row):
        total = 1
        for k in range(14):
            if row[k] > -9:
                total *= 1000
        return total * 1.0

    with raises("arithmetic", "64 bits"):
        ricci.slices(ROWS).map(product).collect()
