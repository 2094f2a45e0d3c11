"""Ctrl-C stops a kernel or a compilation, and leaves nothing broken."""

import numpy as np
import pytest
from helpers.flat_functions import run_python

import einloom as el
from einloom.driver import compiler

ENDLESS = '''
C = """
void spins(long n, long *x) { while (x[0] != 1) x[0] += 2; }
void counts(long n, long *x) { for (long i = 0; i < n; i++) x[0] = x[0] * 3 + i; }
void steps(long n, long x[64]) {
  for (long t = 0; t < n; t++) for (int i = 1; i < 64; i++) x[i] = x[i - 1] * x[i] + t;
}
void nested(long n, long *x) {
  for (long t = 0; t < n; t++) { long k = 1000; while (k > x[1]) k = k * 99 / 100; x[0] += k; }
}
"""
SCRIPT = """
@T.prim_func
def last_task(n: T.int64, x: T.Buffer((64,), "int64")):
    for i in T.parallel(64):
        for t in range(T.if_then_else(i >= 32, n, n // 1000000000000)):
            x[i] = x[i] * 3 + t
"""

@el.jit
def rolled(n, x):
    for _ in range(n):
        x = x * 3 + 1
    return x

built = el.build(el.parse(C, "c"))
kernels = [*map(built.__getitem__, built), el.build(el.parse(SCRIPT, "script"), auto=False)]
'''


def test_a_signal_stops_each_kind_of_endless_kernel():
    code = """
import signal, time
signal.signal(signal.SIGALRM, signal.default_int_handler)
rolled(50, np.zeros(64, int)), rolled(51, np.zeros(64, int))
for kernel in [*kernels, rolled]:
    x = np.zeros(64, int)
    signal.setitimer(signal.ITIMER_REAL, 0.5 if kernel is rolled else 0.05)
    try:
        kernel(2**62 if kernel is not rolled else 2**30, x)
    except KeyboardInterrupt as interrupt:
        print("stopped")
x[:] = 1
kernels[-1](2, x)
print(x[0], x[-1])
"""
    assert run_python(ENDLESS + code, EINLOOM_NUM_THREADS=3).split() == [
        *["stopped"] * 6,
        "1",
        "10",
    ]


def test_a_handler_that_returns_lets_the_kernel_and_other_threads_go_on():
    code = """
import signal
from concurrent.futures import ThreadPoolExecutor
wait = "void f(long *x) { while (x[0] < x[1]) x[0] += x[2]; }"
wait = el.build(el.parse(wait, "c"))
ours, theirs, turns = np.array([0, 1, 0]), np.array([0, 1, 0]), []

def handler(*_):
    turns.append(el.jit(np.sum)(np.ones(5)))
    if len(turns) == 2:
        ours[2] = 1
    elif len(turns) == 3:
        raise TimeoutError
    signal.setitimer(signal.ITIMER_REAL, 0.01 if len(turns) < 2 else 0)

signal.signal(signal.SIGALRM, handler)
with ThreadPoolExecutor() as other:
    result = other.submit(wait, theirs)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    wait(ours)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    try:
        wait(np.array([0, 1, 0]))
    except TimeoutError:
        theirs[2] = 1
    print(result.result(), ours[0], theirs[0], *turns)
"""
    assert run_python(code) == "None 1 1 5.0 5.0 5.0"


def test_ctrl_c_ends_a_forked_child_of_another_thread():
    code = """
import signal, threading
spin = el.build(el.parse("void f(long *x) { while (x[0] != 1) x[0] += 2; }", "c"))

def fork():
    if child := os.fork():
        print(os.waitpid(child, 0)[1])
        return
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    spin(np.zeros(1, int))

threading.Thread(target=fork).start()
"""
    assert run_python(code) == "0"


def test_python_may_end_while_a_thread_is_in_a_kernel():
    code = """
import threading, time
kernel = el.build(el.parse(SCRIPT, "script"), auto=False)
threading.Thread(target=kernel, args=(2**62, x := np.zeros(64, int)), daemon=True).start()
time.sleep(0.2)
print("done")
"""
    source = ENDLESS.partition("@el.jit")[0]
    assert run_python(source + code, EINLOOM_NUM_THREADS=2) == "done"


def test_stretches_of_a_long_loop_cover_it_exactly():
    source = """
    void f(long first, long stop, long leave, long *x) {
      for (long i = first; i < stop; i++) { if (i == leave) break; x[0] += i; x[1]++; }
    }"""
    kernel = el.build(el.parse(source, "c"))
    for first, stop, leave in [(5, 5, 0), (9, 2, 0), (-7, 3_000_001, -9), (1, 10**15, 2_500_000)]:
        kernel(first, stop, leave, x := np.zeros(2, int))
        span = range(first, leave if first <= leave < stop else stop)
        assert list(x) == [sum(span), len(span)]


@pytest.mark.parametrize(
    ("function", "shape"), [(lambda A: A @ A, (256, 256)), (lambda x: (x * x).sum(), (10**6,))]
)
def test_short_kernels_have_no_polls(function, shape):
    texts = []
    token = compiler.inspector.set(texts.append)
    el.jit(function)(np.ones(shape, "float32"))
    compiler.inspector.reset(token)
    assert texts and not any("einloom_poll" in text for text in texts)


def test_an_interrupted_sparse_call_can_be_repeated():
    code = """
import signal, scipy.sparse as sp
S = sp.random_array((1000, 1000), density=0.1, format="csr", rng=0)
product = el.jit(lambda S: S @ S)
due = product(S)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for delay in (0.001, 0.05, 0.15):
    try:
        signal.setitimer(signal.ITIMER_REAL, delay)
        while True:
            product(S)
    except KeyboardInterrupt:
        print((product(S) != due).nnz)
"""
    assert run_python(code).split() == ["0"] * 3


def test_an_interrupt_anywhere_in_a_first_call_leaves_the_next_one_right(exhaustive):
    """Each child is interrupted at one of Python's calls: in an import, a trace or a pass."""
    code = """
import random, sys, signal, traceback

def work():
    product = el.jit(lambda A: np.exp(A @ A).sum(axis=0))(np.eye(8))
    source = "void f(double x[8]) { for (int i = 1; i < 8; i++) x[i] += x[i - 1]; }"
    el.build(el.parse(source, "c"))(x := np.ones(8))
    assert np.allclose(product, np.e + 7) and x[-1] == 8

def interrupted_at(turn):
    calls = 0
    def count(*_):
        nonlocal calls
        calls += 1
        if calls == turn:
            raise KeyboardInterrupt
    sys.settrace(count)
    try:
        work()
    except BaseException:  # Python wraps or drops an interrupt in some places
        assert calls >= turn > 0
    sys.settrace(None)
    return calls

rng = random.Random(0)
for trial in range(int(os.environ["TRIALS"])):
    turn = int(2 ** rng.uniform(6, 17))
    if child := os.fork():
        if status := os.waitpid(child, 0)[1]:
            sys.exit(f"interrupted at call {turn}: status {status}")
        continue
    try:
        signal.alarm(100)
        interrupted_at(turn)
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
print("fine")
"""
    trials = 150 if exhaustive else 2
    options = {"EINLOOM_CACHE_DIR": "/dev/null/none", "TRIALS": trials}
    assert run_python(code, timeout=120 * trials, **options) == "fine"


def test_a_signal_stops_long_sparse_kernels_and_frees_their_memory():
    code = """
import signal, time, scipy.sparse as sp
signal.signal(signal.SIGALRM, signal.default_int_handler)
S = sp.csr_array(np.ones((2000, 2000)))
megabytes = lambda: int(open("/proc/self/statm").read().split()[0]) // 256
for function, *args in [
    (lambda S: S @ S, S),
    (lambda S: S @ S, S.tocoo()),
    (lambda S: (S * (S @ S)).sum(), S),
    (lambda S, X: S.T @ X, S, np.ones((2000, 3000))),
]:
    kernel, used, sizes = el.build(el.jit(function).trace(*args)), [], []
    for _ in range(3):
        start = time.process_time()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            while True:
                kernel(*args)
        except KeyboardInterrupt:
            used.append(time.process_time() - start)
        sizes.append(megabytes())
    print(max(used) < 1.5, sizes[2] - sizes[1] < 8)
"""
    assert run_python(code, EINLOOM_NUM_THREADS=2).split() == ["True"] * 8
