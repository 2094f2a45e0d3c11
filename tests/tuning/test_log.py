"""The stored format. `version_1.jsonl` is a released one, and must never be rewritten."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.backends.cpu.target import CpuTarget
from einloom.tuning import bench
from einloom.tuning.log import read_log, resumed
from einloom.tuning.saved import with_winner

FIXTURE = Path(__file__).with_name("version_1.jsonl")
SPMV = el.parse(
    """
@T.prim_func
def spmv(S: T.Buffer((4000, 8), "float64", format="csr"), x: T.Buffer((8,), "float64"),
         y: T.Buffer((4000,), "float64")):
    for i, j in T.grid(4000, 8):
        with T.block("y"):
            vi, vj = T.axis.remap("SR", [i, j])
            y[vi] += S[vi, vj] * x[vj]
""",
    "script",
)
S = sp.csr_array(sp.eye_array(4000, 8))
ARGS = S, np.arange(8.0), np.zeros(4000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(FIXTURE.read_bytes())
    return tmp_path / "log.jsonl"


def test_a_log_of_version_1_opens_and_its_winner_builds(tmp_path):
    log = read_log(FIXTURE)
    assert log.trials[log.winner.trial].storage == "dcsr"
    y = np.ones(4000)
    el.build(with_winner(SPMV, FIXTURE))(el.convert(S, "dcsr"), ARGS[1], y)
    np.testing.assert_array_equal(y, 1 + S @ ARGS[1])
    log.save(tmp_path / "copy.jsonl")
    assert read_log(tmp_path / "copy.jsonl") == replace(log, path=tmp_path / "copy.jsonl")


def test_a_log_cut_anywhere_keeps_its_whole_lines(path):
    content, whole = FIXTURE.read_bytes(), read_log(FIXTURE)
    ends = [n for n, byte in enumerate(content) if byte == ord("\n")]
    for size in {0, 9, *(end + step for end in ends for step in (-1, 0, 1, 30))}:
        path.write_bytes(content[:size])
        log = resumed(path, whole.header)
        assert log.trials == whole.trials[: sum(end <= size for end in ends[1:-1])]
        log.add(replace(whole.trials[0], number=len(log.trials)))
        assert read_log(path).trials == log.trials


@pytest.mark.parametrize("budget", [0, 1])
def test_a_log_for_another_kernel_or_cpu_is_noticed_and_kept(path, budget):
    with pytest.raises(el.ArgumentError, match="another kernel"):
        el.tune(lambda S, x: S @ x, *ARGS[:2], log=path, budget=budget)
    noticed = partial(pytest.raises, el.ArgumentError) if budget else pytest.warns
    with noticed(match="another CPU"):
        assert el.tune(SPMV, *ARGS, log=path, budget=budget).winner.storage == "dcsr"
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_two_searches_cannot_spoil_one_log(path):
    whole = read_log(FIXTURE)
    first, second = (resumed(path, whole.header) for _ in range(2))
    first.add(trial := replace(whole.trials[0], number=len(whole.trials)))
    with pytest.raises(el.ArgumentError, match="its own log"):
        second.add(trial)
    assert read_log(path).trials == first.trials


@pytest.mark.parametrize(
    "number,line,message",
    [
        (0, "shopping list", "not the log of a search"),
        (0, json.dumps({"format": "einloom.tuning", "version": 2}), "version 2"),
        (1, "{", "log.jsonl:2"),
        (1, '{"trial": {"number": 0}}', "damaged"),
        (2, "[1]", "damaged"),
    ],
)
def test_a_damaged_log_is_refused_and_kept(path, number, line, message):
    lines = path.read_text().splitlines()
    lines[number] = line
    path.write_text(text := "\n".join(lines))
    with pytest.raises(el.ParseError, match=message):
        el.tune(SPMV, *ARGS, log=path)
    assert path.read_text() == text


@pytest.mark.parametrize("field", ["traces", "decisions", "status", "conversion_seconds", "out_of"])
def test_a_field_of_the_wrong_type_is_refused(path, field):
    records = list(map(json.loads, path.read_text().splitlines()))
    (records[-1]["winner"] if field == "out_of" else records[2]["trial"])[field] = "many"
    path.write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(el.ParseError, match=f"{field} can't be 'many'"):
        read_log(path)


def test_an_operand_that_the_winner_leaves_out_keeps_its_format(path):
    path.write_text(
        path.read_text().replace('"S":{"levels":["compressed"', '"T":{"levels":["dense"')
    )
    assert with_winner(SPMV, path)["spmv"].params[0].format == SPMV["spmv"].params[0].format


def test_a_cpu_has_the_name_that_version_1_gave_it(monkeypatch):
    cpu = CpuTarget(name="znver3", triple="x86_64", features="+avx2", l1=1, l2=2, l3=3, cores=8)
    for function in ("host", "resolve"):
        monkeypatch.setattr(bench, function, lambda: cpu)
    assert bench.cpu_name(1) == "znver3 (b493eb), 1 thread"
