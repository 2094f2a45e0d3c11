"""A process that lives long: many threads, forks, a full disk, and no leaks."""

import os
import stat

import pytest
from helpers.flat_functions import output_of, run_python, start_python

from einloom.backends import cache

needs_linux = pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs /proc")

# `job(k)` compiles something new for each k, through one of the doors, and checks what it gives.
JOBS = """
def job(k):
    x = np.arange(60_000.0)
    if k % 4 == 0:
        assert np.array_equal(el.jit(lambda x: x * int(k) + 1)(x), x * k + 1)
    elif k % 4 == 1:
        A = np.arange((k + 4.0) ** 2).reshape(k + 4, -1)
        assert np.array_equal(el.einsum("ij,kj->ik", A, A), A @ A.T)
    elif k % 4 == 2:
        import scipy.sparse as sp
        S = sp.csr_array(np.eye(k + 9, k=1))
        assert (el.jit(lambda S: S + S * S)(S) != 2 * S).nnz == 0
    else:
        loop = f"for (int i = 0; i < n / 2; i++) x[i] = x[n - 1 - i] + {k};"
        el.build(el.parse(f"void f(int n, double *x) {{ {loop} }}", "c"))(len(x), x)
        assert x[0] == 59_999 + k
    return k
"""


def test_eight_threads_call_and_compile_at_once(tmp_path, exhaustive):
    code = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-4)
start = threading.Barrier(8)

def shared(x):
    return (x * x).sum()

def thread(number):
    start.wait()
    jitted = vars(thread).setdefault("jitted", el.jit(shared))
    for turn in range(int(os.environ["TURNS"])):
        job(number + 6 * turn)  # neighbours sometimes want the same kernel
        for size in (3, 100 + number, 200_000):
            x = np.full(size, number, ("float64", "int64")[turn % 2])
            assert all(jitted(x) == size * number**2 for _ in range(20))
    return number

with ThreadPoolExecutor(8) as threads:
    print(sum(threads.map(thread, range(8))))
"""
    turns = 12 if exhaustive else 1
    assert run_python(JOBS + code, 900, EINLOOM_CACHE_DIR=tmp_path, TURNS=turns) == "28"


def test_a_library_that_another_thread_has_half_imported_is_no_trouble():
    code = """
import sys, types
sys.modules.update({name: types.ModuleType(name) for name in ("scipy.sparse", "torch")})
print(len(el.jit(lambda x, k: x * k[0]).trace(np.ones(2), [3])))
"""
    assert run_python(code) == "1"


def test_cold_starts_on_one_cache_that_is_being_cleared(tmp_path, monkeypatch, exhaustive):
    monkeypatch.setenv("EINLOOM_CACHE_DIR", str(tmp_path / "new" / "cache"))
    racers = [start_python(JOBS + "print(job(0) + job(1))") for _ in range(8 if exhaustive else 2)]
    for racer in racers:
        cache.clear()
        assert output_of(racer, 600) == "1"
    assert all(entry.path.endswith(".einloom") for entry in cache.entries())


def test_children_forked_while_threads_import_and_compile(tmp_path, exhaustive):
    code = """
import faulthandler, threading, time
import scipy.sparse  # a fork doesn't wait for the user's own imports
threads = [threading.Thread(target=job, args=(k,)) for k in range(4)]
for thread in threads:
    thread.start()
children, most = [], int(os.environ["CHILDREN"])
while len(children) < most:
    time.sleep(2 / most)
    if not (child := os.fork()):
        faulthandler.dump_traceback_later(400, exit=True)
        job(len(children) % 4), job(4)
        os._exit(0)
    children.append(child)
assert {os.waitpid(child, 0)[1] for child in children} == {0}
print(len(children))
"""
    options = {"EINLOOM_CACHE_DIR": tmp_path, "CHILDREN": 24 if exhaustive else 2}
    assert run_python(JOBS + code, 900, **options) == str(options["CHILDREN"])


@pytest.mark.parametrize(
    ("module", "holder"),
    [
        ("einloom.matching.search", "el.match"),
        ("einloom.plan.inline", "el.jit(lambda x: x * 3)(np.ones(2))"),
        ("llvmlite.binding", "el.build(scaling(3))"),
    ],
)
def test_a_fork_waits_for_a_thread_that_imports_or_compiles(module, holder):
    code = """
import signal, sys, threading, time
held = threading.Event()

class Stalling:
    def find_spec(name, path, target):
        from importlib.machinery import PathFinder
        if name == os.environ["MODULE"]:
            spec = PathFinder.find_spec(name, path)
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (held.set(), time.sleep(0.5), run(module))
            return spec

sys.meta_path.insert(0, Stalling)
threading.Thread(target=exec, args=(os.environ["HOLDER"], globals())).start()
assert held.wait(60)
if child := os.fork():
    os.waitpid(child, 0)
else:
    signal.alarm(100)
    print(el.match and el.jit(lambda x: x * 2)(np.ones(2)), flush=True)
    os._exit(0)
"""
    options = {"MODULE": module, "HOLDER": holder, "EINLOOM_CACHE_DIR": "/dev/null/none"}
    assert run_python(code, **options) == "[2. 2.]"


def test_threads_that_fork_while_they_compile_wait_for_nobody():
    code = """
import threading
from einloom import forks
forks._PATIENCE, both = 1e9, threading.Barrier(2)

@forks.postponed()
def fork():
    both.wait()
    if not (child := os.fork()):
        os._exit(len(el.jit(lambda x: x * 7).trace(np.ones(2))))
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

statuses, other = [], threading.Thread(target=fork)
other.start(), fork(), other.join()
print(statuses)
"""
    assert run_python(code, 60) == "[1, 1]"


@pytest.mark.parametrize(
    "ending",
    [
        "forks._PATIENCE = 0.1",
        "signal.signal(signal.SIGALRM, signal.default_int_handler); signal.alarm(1)",
    ],
)
def test_a_fork_need_not_wait_for_a_compilation_that_waits_for_it(ending):
    code = """
import signal, threading
from einloom import forks
held, forked = threading.Event(), threading.Event()
threading.Thread(target=forks.postponed()(lambda: (held.set(), forked.wait()))).start()
held.wait()
exec(os.environ["ENDING"])
if not (child := os.fork()):
    os._exit(len(forks._holders))
forked.set()
print(os.waitpid(child, 0)[1], len(forks._forking))
"""
    assert run_python(code, 30, ENDING=ending) == "0 0"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_of_processes_runs_a_jitted_function(method, exhaustive):
    if method == "forkserver" and not exhaustive:
        pytest.skip("it is spawn and then fork")
    code = """
import multiprocessing
total, x = el.jit(np.sum), np.ones(10**6)
total(x)
with multiprocessing.get_context(os.environ["METHOD"]).Pool(1) as pool:
    print(*pool.map(total, [x, 2 * x]))
"""
    assert run_python(code, METHOD=method) == "1000000.0 2000000.0"


def test_a_full_disk_loses_nothing(tmp_path):
    code = """
import resource
path = os.environ["KEPT"]
el.write_tensor(path, np.ones(2))
resource.setrlimit(resource.RLIMIT_FSIZE, (200, resource.RLIM_INFINITY))
job(0)
try:
    el.write_tensor(path, np.zeros(1000))
except el.Error as error:
    print("can't write" in str(error), el.read_tensor(path).sum())
print(len(os.listdir(os.environ["EINLOOM_CACHE_DIR"])))
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
job(4)
"""
    folder, kept = tmp_path / "cache", tmp_path / "x.npy"
    printed = run_python(JOBS + code, EINLOOM_CACHE_DIR=folder, KEPT=kept)
    assert printed.split() == ["True", "2.0", "0"]
    assert set(tmp_path.iterdir()) == {folder, kept}
    assert [path.suffix for path in folder.iterdir()] == [".einloom"]


def test_the_default_folder_is_made_private_and_a_chosen_one_is_left(tmp_path, monkeypatch):
    folder = tmp_path / "einloom"
    folder.mkdir()
    folder.chmod(0o755)
    monkeypatch.setattr(cache, "folder", lambda: str(folder))
    cache.store("1" * 40, b"code")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o755
    monkeypatch.delenv("EINLOOM_CACHE_DIR")
    cache.store("2" * 40, b"code")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


@pytest.mark.parametrize("plant", [os.mkfifo, os.mkdir, lambda path: os.symlink("real", path)])
def test_only_a_plain_file_is_an_entry(tmp_path, monkeypatch, plant):
    monkeypatch.setenv("EINLOOM_CACHE_DIR", str(tmp_path))
    cache.store(key := "1" * 40, b"code")
    (entry,) = tmp_path.iterdir()
    entry.rename(tmp_path / "real")
    plant(entry)
    assert cache.load(key) is None


# How much more memory and how many more Python objects and mappings `work` leaves behind.
GROWTH = """
import gc, sys
from einloom import analysis

def clear_memos():  # they have a fixed size, but take long to fill
    for each in (*vars(ir.index).values(), analysis.offset):
        getattr(each, "cache_clear", int)()
    ir.exprs._recent.clear()

def footprint():
    clear_memos()
    gc.collect()
    with open("/proc/self/statm") as sizes, open("/proc/self/maps") as maps:
        kilobytes = int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 10
        return np.array([kilobytes, sys.getallocatedblocks(), len(list(maps))])

def growth(work, count):
    for turn in range(max(count // 10, 20)):
        work(-1 - turn)
    before = footprint()
    for turn in range(count):
        work(turn)
    return footprint() - before
"""


@needs_linux
def test_calls_leak_nothing(exhaustive):
    code = """
import scipy.sparse as sp
x, S, wild = np.ones(5000), sp.csr_array(np.eye(6)), np.array([1, 5000])
unsorted = sp.csr_array(([1.0, 2.0], [1, 0], [0, 2, 2, 2, 2, 2, 2]), (6, 6))
dense = el.jit(lambda x, k: (np.cumsum(x)[::-1] * k, x.sum()))
sparse, gather = el.jit(lambda S: S @ S + S), el.jit(lambda x, at: np.cumsum(x)[at])
built = el.build(scaling(2))

def failing(function, *args):
    try:
        function(*args)
    except el.Error:
        return
    raise AssertionError

watched = (x, x.dtype, S.data, wild, None, NotImplemented)
for name, work in {
    "dense": lambda _: dense(x, 2.0),
    "copied": lambda _: built(x[:8:2]),
    "sparse": lambda turn: sparse(S if turn % 50 else unsorted),
    "failing": lambda turn: failing(gather, x, wild) if turn % 50 else failing(built, wild),
}.items():
    work(0), work(1)
    footprint()
    counts = np.array([*map(sys.getrefcount, watched)])
    grown = growth(work, int(os.environ["CALLS"]))
    print(name, *grown, abs(counts - [*map(sys.getrefcount, watched)]).max())
"""
    printed = run_python(GROWTH + code, 3000, CALLS=1_000_000 if exhaustive else 2000)
    print(printed)
    for _, kilobytes, objects, mappings, references in map(str.split, printed.splitlines()):
        assert int(kilobytes) < 1024 and int(objects) < 500 and int(mappings) < 8
        assert int(references) < 1000


@needs_linux
@pytest.mark.parametrize("anew", [False, True], ids=["loaded", "compiled"])
def test_dropped_kernels_give_their_memory_back(exhaustive, anew, tmp_path):
    code = """
from dataclasses import replace
from einloom.driver import compiler
from einloom.backends.cpu.runtime.function import CompiledFunction
from einloom.backends.cpu.target import host
binary = compiler.binary_of(scaling(2), host(), True)

def loaded(_):
    clear_memos()
    assert CompiledFunction(scaling(2), replace(binary))(np.ones(3))[0] == 2

def compiled(turn):
    clear_memos()
    assert el.jit(eval(f"lambda x: x * {turn}.5"))(np.ones(3))[0] == float(f"{turn}.5")

print(*growth(eval(os.environ["WORK"]), int(os.environ["KERNELS"])))
"""
    count = 5000 if exhaustive else 30 if anew else 1000
    options = {"WORK": "compiled" if anew else "loaded", "EINLOOM_CACHE_DIR": tmp_path}
    printed = run_python(GROWTH + code, 3000, KERNELS=count, **options)
    print(printed)
    kilobytes, objects, mappings = map(int, printed.split())
    # llvmlite never frees 1.5 KB of each pass builder, and one can't be used twice.
    assert kilobytes < 1024 + 2 * count * anew and objects < 2000 and mappings < 20
