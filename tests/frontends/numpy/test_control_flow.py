"""Branches, jumps and the values that they carry, against the plain function."""

import collections
import itertools
import math
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers.python_oracle import check_alike, check_whole
from helpers.systems import needs_posix

import einloom as el

UP, DOWN = np.arange(-4.0, 9), np.arange(8.0, -5, -1)
VECTORS = [(UP,), (DOWN,), (-abs(UP) - 1,), (abs(UP) + 1,)]
WHOLE, IN_PART = [], []


def whole(function):
    WHOLE.append(function)
    return function


def in_part(function):
    IN_PART.append(function)
    return function


@whole
def jumps_in_a_nest(x):
    count = 0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        for j in range(i):
            if x[j] > 5:
                break
            if x[j] + x[i] == 11:
                return i, j, count
        else:
            count += 10
        count += 1
    return -1, -1, count


@whole
def short_circuits(x):
    a, b = x[0] > 0 and x[1], x[0] < 0 or x[2] > 3
    return a, b, not x[3], -5 < x[0] < 2 < x[-1], x[0] > 0 and x[100 * int(x[0] < 0)] > 0


@whole
def identity_of_booleans(x):
    flag = bool(x[0] > 0)
    return flag is True, flag is not False, (x[0] > 0) is True


@whole
def membership(x):
    k = int(x[0])
    return k in (1, -4), x[1] not in [7, 2], k in range(-4, 2), 3 in x, k in {8, 9}


@whole
def tuples_compare_in_order(x):
    a, b = (x[0], x[1]), (x[0], 0)
    return a < b, a == b, a >= b, a != b, max(a, b)


@whole
def assigned_in_some_steps(x):
    total = 0
    for i in range(len(x)):
        if i > 0 and x[i] > previous:  # noqa: F821
            total += 1
        previous = x[i]  # noqa: F841
    return total


@whole
def perhaps_never_assigned(x):
    for value in x:
        if value > 0:
            last = value
    return last


@whole
def none_or_a_tuple(x):
    best = None
    for i, value in enumerate(x):
        if value > 0 and (not best or value > best[0]):
            best = value, i
    return best


@whole
def none_or_an_array(x):
    result = x * 2 if x[0] > 0 else None
    return result, (result is None), 0 if result is None else result.sum()


@whole
def none_or_a_default(x):
    place = None
    for i in range(len(x)):
        if x[i] == 2:
            place = i
    return place or -1, place == 6, place != None  # noqa: E711


@whole
def arithmetic_on_none(x):
    place = 1 if x[0] > 0 else None
    return place + 1


@whole
def an_error_on_one_path(x):
    table, zero = (1, 2), 0
    x[1] = 7
    if x[0] == 8:
        return table[2]
    return 1 // zero if x[0] == 1 else 0


@whole
def every_path_raises(x):
    x[1] = 7
    if x[0] > 0:
        raise ValueError(f"{x[0]} is positive")
    raise KeyError(x[1])


@whole
def an_array_or_the_argument(x):
    while x.sum() < 0:
        x = x + 1
    return x


@whole
def closures_change_variables(x):
    count = 0

    def tick(step):
        nonlocal count
        count += step

    for value in x:
        tick(2 if value > 0 else 1)
    return count


class Tracker:
    def __init__(self):
        self.highest, self.seen = None, []

    def add(self, value):
        if self.highest is None or value > self.highest:
            self.highest = value
            self.seen.append(value)


@whole
def an_object_with_a_list(x):
    tracker = Tracker()
    for value in x:
        tracker.add(value)
    return tracker.highest, tracker.seen


@whole
def a_list_under_two_names(x):
    kept = alias = []
    for i, value in enumerate(x):
        if value > 0:
            alias += [i, value]
    return kept, len(alias), kept is alias, sum(kept), 3 in kept, kept[1:4]


@whole
def a_stack(x):
    stack, spans = [], np.zeros(len(x), int)
    for i in range(len(x)):
        while stack and x[stack[-1]] <= x[i]:
            stack.pop()
        spans[i] = i - stack[-1] if stack else i + 1
        stack.append(i)
    return spans, stack


@whole
def popping_too_many(x):
    stack = [1, 2]
    for value in x:
        if value > 0:
            stack.pop()
    return stack


@whole
def a_list_as_a_table(x):
    counts = [0] * 10
    for value in x:
        counts[int(value)] += 0.5 if value > 2 else 1
    return counts, (10, 20, 30.5)[int(x[0]) % 3]


@whole
def a_list_is_reset_in_each_step(x):
    row = [0] * (len(x) + 1)
    for value in x:
        above, row = row, [0] * (len(x) + 1)
        for j in range(len(x)):
            row[j + 1] = max(row[j], above[j + 1], above[j] + int(x[j] > value))
    return row


@whole
def a_list_of_known_length(x):
    powers = [x * k for k in range(12)]
    first, *_, last = powers
    return first + last, np.stack(powers), len(powers[::2]), sum(powers)


@whole
def comprehensions(x):
    n = len(x)
    pairs = [(i, j) for i in range(n) if x[i] > 5 for j in range(i) if x[j] < x[i]]
    return pairs, [2 * v for v in x if v > 0], math.prod(v for v in x if abs(v) == 2)


@whole
def extremes(x):
    n = len(x)
    return (
        max(range(n), key=lambda i: abs(x[i])),
        min((v for v in x if v > 0), default=None),
        max((x[i], i) for i in range(n)),
        max(v for v in x if v < 0),
    )


@whole
def a_generator_stops_early(x):
    return any(x[i] > 0 or x[i + 99] > 0 for i in range(len(x)))


@whole
def a_walrus_on_one_path(x):
    i = gap = 0
    while i < len(x) - 1 and (gap := x[i + 1] - x[i]) > 0:
        i += 1
    return i, gap


@whole
def a_view_is_changed_in_a_while_loop(x):
    pairs, i = x[:12].copy().reshape(6, 2), 0
    while i < 6 and pairs[i, 0] < 5:
        row = pairs[i]
        row += 1
        i += 1
    return pairs


@whole
def a_short_table_is_known_when_compiling(x):
    sizes = [k % 3 + 1 for k in range(12)]
    return {sizes[4]: x[:12].reshape(sizes[2], -1).sum(sizes[0])}, [2.0] * x


@in_part
def numbers_as_keys(x):
    counts = {}
    for value in abs(x):
        counts[value] = counts.get(value, 0) + 1
    return len(counts), len(set(abs(x))), x[0] in {-4: 1}


@in_part
def numbers_as_text(x):
    return f"{x[0]:.1f}", str(x[1]), repr(float(x[2])), "%d" % x[3], f"{[v for v in x]}"  # noqa


@whole
def a_status(x):
    status = "none"
    for value in x:
        if value > 8:
            status = "high"
            break
        if value > 0:
            status = "some"
    return status, status == "some", status in ("high", "low"), "yes" if x[0] > 0 else None


@whole
def lists_trade_places(x):
    old, new = [0] * 13, [0] * 13
    for value in x:
        for j in range(1, 13):
            new[j] = old[j - 1] + int(value > j)
        old, new = new, old
    return old, new


@whole
def products_of_ranges(x):
    count = 0
    for i, j in itertools.product(range(len(x)), repeat=2):
        if x[i] + x[j] == 15:
            break
        count += 1
    for i, j in np.ndindex(len(x), 12):
        count += x[i] > j
    return count


@whole
def more_of_math(x):
    k = abs(int(x[0]))
    logarithm = math.log(k * k, 2) if k in (1, 4) else 0.0
    return math.factorial(k), logarithm, math.isclose(x[0], 8), round(math.hypot(x[0], 3, 12))


@in_part
def a_default_is_stored_on_one_path(x):
    counts = collections.defaultdict(int)
    if x[0] > 0:
        _ = counts["positive"]
    return len(counts)


@in_part
def an_item_is_changed_under_another_name(x):
    copies = [x * k for k in range(12)]
    third = copies[3]
    third[0] = 77
    return copies[3]


@in_part
def a_closure_in_a_compiled_part(x):
    count = 0
    for value in np.tile(x, 99):

        def tick(step):
            nonlocal count
            count += step

        tick(int(value))
    return len(str(count)), count


@whole
def rows_are_swapped_through_views(x):
    A = np.outer(x, x[::-1] + 1)
    for i in range(12):
        if x[i] > 0:
            A[i], A[i + 1] = A[i + 1], A[i]
    return A


@whole
def a_list_holds_views(x):
    y = x * 1
    h = []
    for i in range(12):
        h.append(y[i : i + 2])
        y[i + 1] += 100
    return np.array(h)


@whole
def an_alias_of_the_last_step(x):
    y = x * 1
    prev = x * 0
    d = 0
    while y.sum() < 200:
        d += (y - prev).sum()
        prev = y
        y += 1
    return d


@whole
def a_list_changes_ahead_of_its_loop(x):
    a = [1] * 100
    s = 0
    for i, v in enumerate(a):
        s += v
        if i < 99:
            a[i + 1] = v + int(x[i % 13])
    return s


@whole
def extremes_with_nan(x):
    x = np.where(x == 3, np.nan, x)
    b = x[0]
    c = -math.inf
    for v in x:
        b = max(b, v)
        c = max(v, c)
    return b, c, max(x), min(v for v in x)


@whole
def an_inner_else_breaks(x):
    for k in range(12):
        for j in range(k):
            if x[j] < x[k] - 5:
                break
        else:
            if k > 3:
                break
    else:
        k = -1
    return k


@whole
def counters_beside_a_break(x):
    k = 0
    j = 10
    out = np.zeros(200)
    for i in range(12):
        for m in range(i):
            out[k] = x[m]
            k += 1
        j -= 2
        if x[i] > 6:
            break
    return out, k, j


@in_part
def a_list_holds_another_result(x):
    y, kept = x * 2, []
    for value in x:
        if value > 0:
            kept.append(y)
    return kept, y


@in_part
def a_queue_grows_while_it_is_read(x):
    queue = [0]
    for i in queue:
        if i + 2 < len(x) and x[i] < 3:
            queue.append(i + 2)
    return queue


@in_part
def a_list_changes_under_its_iterator(x):
    items, seen = list(range(12)), 0
    for i, value in enumerate(items):
        items[int(x[i])] = 1
        seen += value
    return seen


@in_part
def a_list_keeps_the_array_itself(x):
    y, kept = x.copy(), []
    for value in x:
        if value > 0:
            kept.append(y)
        y += 1
    return np.array(kept)


@in_part
def items_of_a_comprehension_are_changed(x):
    rows = [np.zeros(3) for _ in range(12)]
    rows[4] += x[0]
    rows[5][1] = 2
    return rows


@in_part
def a_chosen_array_is_changed(x):
    y = x + 1
    z = x if x[0] > 0 else y
    z += 1
    return y, z is y


@in_part
def trading_with_the_argument(x):
    y = np.zeros_like(x)
    while x.max() > 1:
        y[:] = x / 2
        x, y = y, x
    return x, y


@in_part
def a_chosen_view(x):
    return x[::-1] if x[0] > 0 else x + 1


@in_part
def closures_see_the_last_step(x):
    return [f() for f in [lambda: x[i] for i in range(12)]]  # noqa: B023


@in_part
def lists_inside_lists(x):
    low, high = [], []
    for value in x:
        (low if value < 0 else high).append(value)
    return [*map(len, [low, high])], sorted([low, high], key=len), f"{len(low)}"


@pytest.mark.parametrize("function", WHOLE)
def test_it_compiles_whole(function):
    check_whole(function, *VECTORS)


@pytest.mark.parametrize("function", IN_PART)
def test_it_equals_the_plain_function(function):
    check_alike(function, *VECTORS)


def test_a_list_outgrows_its_first_memory():
    check_whole(lambda n: [i for i in range(n) if i % 3], (20,), (100_000,), (30,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: sum(x[i % 13] * i for i in range(n)),
        lambda x, n: np.array([x[i % 13] for i in range(n)]).sum(),
        lambda x, n: len([0.5] * n),
        lambda x, n: sum(x[i % 5 :: i].sum() for i in range(1, n)),
        lambda x, n: any(x[i % 13] > 99 for i in range(n)),
    ],
)
def test_compile_time_does_not_follow_the_trip_count(function):
    started = time.process_time()
    got = el.jit(function, strict=True)(UP, 300_000)
    assert time.process_time() - started < 10
    assert got == function(UP, 300_000)


def test_a_variable_without_one_type_is_refused_where_it_is_read():
    def unsettled(x):
        y = x
        if x[0] > 0:
            y = x.astype(int) if x[1] > 0 else x
        if x[2] > 0:
            y = x + 1
        return y

    def lost_in_a_branch(x):
        y = x
        if x[0] > 0:
            if x[1] > 0:
                y = x.astype(int)
            x = x + 1
        return y

    for function, name in ((unsettled, "this value"), (lost_in_a_branch, "y")):
        with pytest.raises(el.TraceError, match=f"^{name} depends on .* its dtype"):
            el.jit(function, strict=True)(UP)


def test_a_loop_that_cannot_be_compiled_is_refused_for_its_cause():
    def shrinking(x):
        for _ in range(1_000_000):
            x = np.concatenate([x, x[:1]])
        return x

    with pytest.raises(el.TraceError, match="shape differs"):
        el.jit(shrinking, strict=True)(UP)


@needs_posix
@pytest.mark.parametrize("loop", ["while True", "for _ in range(1 << 60)"])
def test_ctrl_c_stops_an_endless_loop(tmp_path, loop):
    (tmp_path / "endless.py").write_text(f"""if True:
        import signal, numpy as np, einloom as el
        from einloom.frontends.numpy import variant

        def compiled(program, compile=variant._compiled):
            call = compile(program)
            print(flush=True)
            return call

        def spin(x):
            {loop}:
                x[1] = np.sin(x[1]) + 1

        signal.signal(signal.SIGINT, signal.default_int_handler)
        variant._compiled = compiled
        el.jit(spin, strict=True)(np.zeros(2))""")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, tmp_path / "endless.py"], env=environment, **pipes) as p:
        try:
            p.stdout.readline()
            time.sleep(1)
            p.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in p.communicate(timeout=20)[1]
        finally:
            p.kill()
