"""Whole searches, with real workers."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec
from multiprocessing import get_context

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import saboteur

import einloom as el
from einloom.backends.cpu.target import host
from einloom.tuning import bench, finals, sandbox, station
from einloom.tuning.bench import Kit
from einloom.tuning.log import read_log
from einloom.tuning.pools import Pool
from einloom.tuning.sandbox import Sandbox

rng = np.random.default_rng(0)
DENSE = rng.integers(1, 4, (16, 16)) * (rng.random((16, 16)) < 0.2) * 1.0
S, X = sp.csr_array(DENSE), rng.integers(-3, 4, (16, 8)) * 1.0


@pytest.fixture(autouse=True)
def brief_finals(monkeypatch):
    monkeypatch.setattr("einloom.tuning.tuner._FINALS_SECONDS", 0.02)
    monkeypatch.setattr(finals, "_FINALISTS", 1)
    monkeypatch.setattr("einloom.tuning.pools._MOST_LOCAL", 1)


def splitting(*factors):
    def space(sch):
        loop = sch.get_loops(sch.get_child_blocks("root")[-1])[-1]
        factor = sch.get(sch.sample_categorical(factors, [1] * len(factors)))
        sch.split(loop, [None, factor])

    return space


def test_a_small_space_is_exhausted_logged_and_resumed(tmp_path):
    log, given = tmp_path / "log.jsonl", (S.copy(), X.copy())
    options = {"formats": {"S": ["dcsr", "csc"]}, "space": splitting(2, 4), "log": log}
    product = el.jit(lambda S, X: S @ X, strict=True)
    result = el.tune(product, *given, **options)
    tried = [(t.storage, t.choices[0].value, t.status) for t in result.trials[1:]]
    assert sorted(tried) == [(f, n, "ok") for f in ("csc", "dcsr") for n in (2, 4)]
    assert all(trial.conversion_seconds > 0 for trial in result.trials[1:])
    assert result.speedup >= 1
    np.testing.assert_array_equal(result.best(S, X), DENSE @ X)
    np.testing.assert_array_equal(given[0].toarray(), DENSE)
    np.testing.assert_array_equal(given[1], X)

    saved = el.tune(product, S, X, log=log, budget=0)
    assert saved.winner == result.winner and repr(saved) == repr(result)

    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:-2]) + lines[-2][:40])
    again = el.tune(product, S, X, **options)
    assert again.trials[:-1] == result.trials[:-1]
    assert again.trials[-1].strategy == result.trials[-1].strategy
    assert read_log(log).trials == again.trials

    if find_spec("matplotlib"):
        again.plot(tmp_path / "space.png")
        assert (tmp_path / "space.png").read_bytes().startswith(b"\x89PNG")
        with pytest.raises(el.ArgumentError, match="no folder"):
            again.plot(tmp_path / "absent" / "space.png")


def test_faulty_candidates_are_recorded_and_the_search_goes_on(monkeypatch):
    start = sandbox._START.replace(
        "from {} import serve", "from helpers.saboteur import spoil, serve; spoil()"
    )
    monkeypatch.setattr(sandbox, "_START", start)
    monkeypatch.setattr(station, "RUN_LIMIT", 2)
    faults = saboteur.CRASHES, saboteur.HANGS, saboteur.IS_WRONG, saboteur.SCRIBBLES
    with pytest.warns(RuntimeWarning, match="compiler fault") as reports:
        result = el.tune(lambda x: x * 2, X, space=splitting(*faults, 0, 2), budget=600)
    outcomes = {t.choices[0].value: f"{t.status}: {t.error}" for t in result.trials[1:]}
    assert outcomes.pop(2) == "ok: None"
    assert "refused" in outcomes.pop(0)
    assert "failed: its process ended (Segmentation" in outcomes.pop(saboteur.CRASHES)
    assert "failed: it took more than" in outcomes.pop(saboteur.HANGS)
    assert "changes an argument" in outcomes.pop(saboteur.SCRIBBLES)
    assert "wrong: 128 values differ" in outcomes.pop(saboteur.IS_WRONG)
    assert len(reports) == 2 and "sch.split" in str(reports[0].message)
    np.testing.assert_array_equal(result.best(X), X * 2)


def test_equal_code_is_timed_once():
    def idle(sch):
        sch.sample_categorical([1, 2, 3], [1, 1, 1])

    with ThreadPoolExecutor(1) as executor:
        trials = el.tune(lambda x: x + 1, X, space=idle, executor=executor).trials
    assert [trial.status for trial in trials] == ["ok", "ok", "duplicate", "duplicate"]
    assert trials[1].seconds == trials[3].seconds


def test_a_process_pool_that_breaks_loses_no_trial():
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        worker, seen = executor.submit(os.getpid).result(), []

        def space(sch):
            seen.append(splitting(2, 4, 8)(sch))
            if len(seen) == 2:
                os.kill(worker, signal.SIGKILL)

        with pytest.warns(RuntimeWarning, match="goes on here"):
            trials = el.tune(lambda x: x + 1, X, space=space, executor=executor).trials
    assert [trial.status for trial in trials] == ["ok"] * 4


def test_workers_elsewhere_get_the_arguments_once_and_their_times_stay_apart(tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Another folder for temporary files and another kind of code make it another machine.
    elsewhere = {"TMPDIR": str(tmp_path), "EINLOOM_TARGET": "x86-64-v2"}
    if host().architecture != "x86_64":
        pytest.skip("it names an x86 CPU")

    def move():
        import tempfile

        from einloom.tuning.station import SearchFolder

        os.environ.update(elsewhere)
        tempfile.tempdir, load = None, SearchFolder.kit
        SearchFolder.kit = lambda site: (load(site), (tmp_path / "loads").open("a").write("."))[0]

    with distributed.Client(n_workers=1, **local) as client:
        client.run(move)
        result = el.tune(
            lambda S, X: S @ X, S, X, formats={}, space=splitting(2, 4), executor=client
        )
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    assert all(t.cpu != bench.cpu_name(el.get_num_threads()) for t in result.trials)
    assert [path.name for path in tmp_path.iterdir()] == ["loads"]
    assert (tmp_path / "loads").read_text() == "."


def test_the_command_keeps_its_trials_at_ctrl_c_and_build_takes_the_winner(tmp_path):
    el.write_tensor(tmp_path / "S.mtx", S)
    np.save(tmp_path / "X.npy", X)
    log, program = tmp_path / "log.jsonl", ["ij,jk->ik", "S.mtx", "X.npy"]
    # A suite that runs as a background job passes on an ignored SIGINT.
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{heed}; from einloom.cli import main; main()"]
    options = ["--formats", "0=csr,dcsr:2x2", "--budget", "600", "--log", log]
    with subprocess.Popen(
        [*command, "tune", *program, *options], cwd=tmp_path, stdout=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 3):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[0]
    assert process.returncode == 130
    assert f"{len(read_log(log).trials)} trials" in printed and "el.Schedule(" in printed

    *lines, last = map(json.loads, log.read_text().splitlines())
    blocked = next(x["trial"] for x in lines[1:] if "block" in x["trial"]["formats"]["arg0"])
    last["winner"]["trial"] = blocked["number"]
    log.write_text("".join(json.dumps(line) + "\n" for line in [*lines, last]))
    build = [*command, "build", *program, "--tuned", log, "-o", "k.o"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    assert "positions0" in (tmp_path / "k.h").read_text()


@pytest.mark.parametrize(
    "options,message",
    [
        ({"budget": -1}, "number of seconds"),
        ({"budget": "long"}, "number of seconds"),
        ({"executor": 4}, "Dask Client"),
        ({"space": [1]}, "takes a Schedule"),
        ({"formats": {"X": "all"}}, "those are: S"),
        ({"formats": {"S": ["skyline"]}}, "unknown format"),
        ({"formats": {"S": []}}, "list of them"),
        ({"log": "."}, "can't read"),
        ({"log": "absent.jsonl", "budget": 0}, "can't read"),
    ],
)
def test_mistakes_are_refused_before_any_trial(options, message):
    with pytest.raises(el.ArgumentError, match=message):
        el.tune(lambda S, X: S @ X, S, X, **options)


def test_arguments_that_the_default_refuses_are_the_callers_error():
    with pytest.raises(el.BoundsError):
        el.tune(lambda x, at: x[at], X, np.array([99]))


def test_an_orphaned_sandbox_leaves_a_living_searchs_folder():
    with closing(Pool(Kit(None, (), host(), 1), None)) as pool:
        sandbox = Sandbox(pool.site.folder)
        sandbox._connection.close()
        sandbox._process.wait(60)
        assert os.path.isdir(pool.site.folder)
