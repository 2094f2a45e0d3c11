"""Python's numbers and NumPy's in compiled loops, against the plain function."""

import cmath
import math

import numpy as np
import pytest
from helpers.python_oracle import check_alike, check_whole

import einloom as el

DTYPES = ["float64", "float32", "int64", "int32", "uint8"]


def vectors(dtype):
    return [(np.array(each, dtype),) for each in ([0] * 12, [*range(12)], [3, 100, 0] * 4)]


def total_of_some(x):
    total = 0
    for value in x:
        if value > 5:
            total += value
    return total, total * 0.1, total / 3, -total, np.sqrt(total), isinstance(total, int)


def largest_from(start):
    def largest(x):
        best = start
        for value in x:
            if value > 2 and value > best:
                best = value
        out = np.zeros(2)
        out[0] = best
        return best, out, float(best), best * 3, np.array([best, 1])[0] > 0

    return largest


def clamped(x):
    return [min(2, max(0.1, value)) for value in x]


def counting_comparisons(x):
    count, flag = 0, False
    for i in range(len(x)):
        count += x[i] > 2
        flag = flag or x[i] == 3
    return count, flag, flag + flag


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [total_of_some, clamped, counting_comparisons])
def test_a_numbers_class_follows_the_path(function, dtype):
    check_whole(function, *vectors(dtype), tolerance=1e-3 * (dtype == "uint8"))


@pytest.mark.parametrize(
    ("start", "dtype"), [(0.1, "float32"), (-1, "uint8"), (-0.5, "int32"), (0, "float64")]
)
def test_a_start_keeps_its_own_value(start, dtype):
    check_alike(largest_from(start), *vectors(dtype))


def mean_of_some(x):
    total, count = 0.0, 0
    for value in x:
        if value > 5:
            total, count = total + value, count + 1
    return total / count


def test_only_pythons_division_raises():
    check_whole(mean_of_some, *vectors("float64"))


@pytest.mark.parametrize(
    "step",
    [
        lambda k, i: k * 1000,
        lambda k, i: k + k + i,
        lambda k, i: k << i,
        lambda k, i: -k * (i + 2),
        lambda k, i: (k * 6364136223846793005 + 1442695040888963407) % 2**64,
        lambda k, i: k**2 % 10**15,
    ],
)
def test_pythons_integers_never_wrap(step):
    def repeated(k, n):
        for i in range(n):
            k = step(k, i)
        return k

    check_alike(repeated, (3, 2), (3, 70), (2**63 - 1, 12), (-(2**62), 12))


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a // b, a % b, a / b, divmod(a, b)),
        lambda a, b: (a >> abs(b), a & b, a | b, a ^ b, ~a, a ** abs(b)),
        lambda a, b: (math.gcd(a, b), math.lcm(a, b), math.isqrt(a * a + 1), pow(a, abs(b), 7)),
        lambda a, b: (round(a / 2), math.floor(a / 4), math.ceil(b / 4), int(a / 4), a / 2 // 1),
        lambda a, b: (math.sqrt(a), math.log(b)),
        lambda a, b: (math.lgamma(a), math.gamma(b), math.erfc(a / 4), np.arange(9)[a::b]),
        lambda a, b: (a**b, (a / 2) ** 2, abs(complex(a, b))),
    ],
)
def test_arithmetic_on_numbers_from_data(formula):
    pairs = [(7, 2), (-7, 2), (7, -3), (-5, -3), (0, 4), (5, 0)]
    calls = [(np.array(pair),) for pair in pairs]
    check_alike(lambda x: formula(int(x[0]), int(x[1])), *calls, tolerance=1e-13)


def test_a_large_integer_is_compared_with_a_float_exactly():
    def compared(x):
        k, either = int(x[0]) + 2**60, 2**53 + 1 if x[0] < 2 else 0.5
        return k == 2.0**60, k > 2.0**60, either == 2**53, k < 0.5

    check_alike(compared, *[(np.array([first]),) for first in (0, 1, 2)])


def stepping(start, stop, step):
    i, total = None, 0
    for i in range(start, stop, step):
        total += i
    return i, total


def test_ranges_of_every_direction():
    bounds = [(0, 30, 1), (5, 5, 1), (30, -7, -4), (3, 1, 2), (0, 9, 0), (-20, 20, 7)]
    check_whole(stepping, *bounds)


def shifted_sum(x, shift):
    total = 0.0
    for i in range(len(x)):
        total += x[i + shift] * i
    return total


def test_negative_indices_count_from_the_end():
    check_whole(shifted_sum, *[(np.arange(12.0), shift) for shift in (0, -1, -12)])


@pytest.mark.parametrize("shift", [1, -13, 2**40])
def test_an_index_out_of_range_is_an_error_at_its_line(shift):
    line = shifted_sum.__code__.co_firstlineno + 3
    with pytest.raises(el.BoundsError, match=f"test_scalar_loops.py:{line} "):
        el.jit(shifted_sum, strict=True)(np.arange(12.0), shift)


def test_a_loops_first_step_does_not_specialise_it():
    def halvings(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else n - 1
            steps += 1
        return steps

    jitted = el.jit(halvings, strict=True)
    assert [jitted(n) for n in range(9, 0, -1)] == [halvings(n) for n in range(9, 0, -1)]
    assert len(jitted._variants) == 1


def test_binomials_and_phases():
    def table(x):
        return [(math.comb(n, 3), math.comb(7, n), cmath.phase(n - 2 + 1j)) for n in x]

    check_whole(table, *vectors("int64"), (-np.arange(12),), tolerance=1e-14)


def test_ndenumerate_reads_each_element_when_it_gets_there():
    def smear(a):
        for (i, j), value in np.ndenumerate(a):
            a[i, (j + 1) % a.shape[1]] += value * i

    check_whole(smear, (np.ones((12, 13)),), (np.ones((12, 13)).T,), (np.ones((0, 2)),))
