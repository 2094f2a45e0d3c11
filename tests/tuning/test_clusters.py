import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT

import einloom as el

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")


def test_the_example_labels_each_block():
    example = runpy.run_path(str(ROOT / "examples" / "dask_blocks.py"))
    points, centres = np.random.default_rng(0).random((2, 40, 3))
    local = {"host": "127.0.0.1", "dashboard_address": None, "processes": False, "protocol": "tcp"}
    threads = el.get_num_threads()
    with distributed.Client(n_workers=1, threads_per_worker=threads, **local) as client:
        try:
            example["share_cores"](client)
            assert el.get_num_threads() * threads <= max(example["usable_cores"](), threads)
            got = example["labels"](da.from_array(points, (10, 3)), centres).compute()
        finally:
            el.set_num_threads(threads)
    np.testing.assert_array_equal(got, ((points[:, None] - centres) ** 2).sum(2).argmin(1))


def test_a_scripts_function_is_sent_whole_and_is_one_object_in_the_worker():
    script = """
import sys, cloudpickle, einloom as el
@el.jit
def double(x, times=2): return x + double(x, times - 1) if times > 1 else x
sys.stdout.buffer.write(cloudpickle.dumps(double))
"""
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    first, second = (distributed.protocol.pickle.loads(sent) for _ in range(2))
    assert first is second and first(np.ones(2)).tolist() == [2, 2]


def test_loops_are_compiled_on_a_worker_that_lacks_their_file(tmp_path):
    script = """
import sys, cloudpickle, einloom as el
PASSWORD = "not for the workers"
class Rule:
    def next(self, x): return x / 2 if x.max() > 8 else x - 1
def settled(x, rule):
    while x.max() > 0: x = rule.next(x)
    return x
@el.jit(strict=True)
def whole(x): return settled(x, Rule())
slope = el.grad(lambda x: x.sum() if x[0] > 0 else -x.sum())
def made(limit):
    def clipped(x): return x if x.sum() < limit else -x
    return el.jit(lambda x: clipped(x), strict=True)
sys.stdout.buffer.write(cloudpickle.dumps((whole, made(3), slope)))
"""
    (path := tmp_path / "script.py").write_text(script)
    sent = subprocess.run([sys.executable, path], capture_output=True, check=True).stdout
    path.unlink()
    whole, clipped, slope = distributed.protocol.pickle.loads(sent)
    assert whole(np.array([20.0, 4])).tolist() == [0, -4]
    assert clipped(np.ones(4)).tolist() == [-1] * 4
    assert slope(-np.ones(2)).tolist() == [-1, -1]
    assert not whole.explain(np.ones(2)).in_python
    assert b"not for the workers" not in sent
