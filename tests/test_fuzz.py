"""A sample of `make fuzz`, and tests of the fuzzer's own means of noticing a fault."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzz.case import Case
from fuzz.guards import Guards
from fuzz.kinds import KINDS
from fuzz.runner import Worker, run_case

import einloom as el
from einloom.backends.cpu.runtime import llvm


@pytest.mark.parametrize("name", KINDS)
def test_a_sample_finds_nothing(name, exhaustive):
    kind = KINDS[name]
    if not kind.is_available():
        pytest.skip(f"needs {' and '.join(kind.needs)}")
    usual, is_judged = max(kind.weight // 3, 2), name.startswith("damaged-")
    for seed in range(30 * usual if exhaustive else usual):
        result = run_case(name, seed)
        assert result.outcome != "FOUND", f"seed {seed}\n{result.details}"
        is_judged |= result.outcome == "compared"
        if is_judged and not exhaustive and seed >= kind.weight // 8:
            break
    assert is_judged


def python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(("at_end", "offset"), [(True, 24), (False, -1)])
def test_a_read_beside_an_array_faults(at_end, offset):
    code = f"""if True:
        import ctypes, resource, numpy
        from fuzz.guards import Guards
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        x = Guards({at_end})(numpy.ones(3))
        ctypes.string_at(x.ctypes.data + {offset}, 1)"""
    assert python("-c", code).returncode in (-signal.SIGSEGV, -signal.SIGBUS)


def test_a_write_between_an_arrays_elements_is_noticed():
    x = (guards := Guards(at_end=True))(np.ones(6)[::2])
    x[:] = 2
    guards.assert_untouched()
    np.lib.stride_tricks.as_strided(x, strides=(8,))[1] = 2
    with pytest.raises(AssertionError):
        guards.assert_untouched()


def test_temporaries_are_guarded(monkeypatch):
    compiled, object_code = [], llvm.object_code
    monkeypatch.setattr(
        llvm,
        "object_code",
        lambda text, *args, **options: compiled.append(text) or object_code(text, *args, **options),
    )
    with Case(0).settings():
        assert el.jit(lambda x: x.cumsum()[::-1].cumsum()[0] + 0.125)(np.ones(5003)) == 5003.125
    assert any("call ptr @guarded_alloc" in text for text in compiled)


@pytest.mark.parametrize(("fatal", "cause"), [("SIGKILL", "a crash"), ("SIGPROF", "a hang")])
def test_a_death_is_blamed_on_its_case(fatal, cause):
    worker = Worker()
    try:
        (first,) = worker.results([("damaged-npy", 0)])
        os.kill(worker.process.pid, getattr(signal, fatal))
        worker.process.join()
        blamed, again = worker.results([("damaged-npy", 1), ("damaged-npy", 0)])
        assert blamed.seed == 1 and blamed.details.startswith(cause)
        assert again[:3] == first[:3]
    finally:
        worker.stop()


def test_a_run_resumes_from_its_log(tmp_path):
    log = Path(tmp_path, "log")
    for seeds in ("0:3", "0:5"):
        done = python("-m", "fuzz", "--kinds", "damaged-npy", "--seeds", seeds, "--log", log)
        assert done.returncode == 0, done.stdout + done.stderr
    assert [json.loads(line)[1] for line in log.read_text().splitlines()] == [0, 1, 2, 3, 4]
    assert "all mutations" in done.stdout


def test_llvms_vector_combiner_does_not_end_the_process():
    """It takes a whole schedule to lead LLVM there, so this find stays a seed."""
    done = python("-m", "fuzz", "--kinds", "te", "--seeds", 404561)
    assert done.returncode == 0, done.stdout + done.stderr
