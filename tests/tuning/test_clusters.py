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
def double(x): return 2 * x
sys.stdout.buffer.write(cloudpickle.dumps(double))
"""
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    first, second = (distributed.protocol.pickle.loads(sent) for _ in range(2))
    assert first is second and first(np.ones(2)).tolist() == [2, 2]
