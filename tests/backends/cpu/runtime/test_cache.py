"""The cache saves time and never changes an answer."""

import os
import stat
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakValueDictionary, ref

import numpy as np
import pytest
from helpers.flat_functions import function, output_of, run_python, scaling, start_python, tensor
from helpers.systems import needs_posix

import einloom as el
from einloom import ir
from einloom.backends import cache
from einloom.backends.cpu.runtime import support
from einloom.backends.cpu.target import host
from einloom.driver import compile_function, compiler
from einloom.ir import limits


@pytest.fixture
def folder(tmp_path, monkeypatch):
    support.library()  # so that the folder holds kernels only
    monkeypatch.setattr(compiler, "_in_use", WeakValueDictionary())
    monkeypatch.setattr(compiler, "_latest", deque(maxlen=0))
    monkeypatch.setenv("EINLOOM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    """The functions that were not found in any cache."""
    seen, compile_anew = [], compiler.binary_of
    monkeypatch.setattr(
        compiler, "binary_of", lambda *args: seen.append(args) or compile_anew(*args)
    )
    return seen


def scale(factor, **options):
    return compile_function(scaling(factor), **{"auto": False} | options)(np.ones(1))[0]


def test_equal_functions_compile_once(folder, compilations):
    assert [scale(factor) for factor in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert len(compilations) == 2


@needs_posix
def test_the_folder_and_its_entries_are_the_users_alone(folder):
    scale(2)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_a_function_that_was_just_dropped_is_not_linked_again():
    first = ref(compile_function(scaling(23), auto=False).call.__self__[2])
    assert compile_function(scaling(23), auto=False).call.__self__[2] is first()


def test_several_threads_may_compile_at_once(folder):
    factors = [1, 1, 2, 2, 3, 3, 4, 4]
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(scale, factors)) == factors


def test_each_ingredient_is_in_the_key(folder, compilations, monkeypatch):
    scale(2)
    scale(2, auto=True)
    scale(2, target={"x86_64": "x86-64-v2", "aarch64": "cortex-a53"}[host().architecture])
    compile_function(scaling(2, strict_fp=True), auto=False)
    monkeypatch.setattr(cache, "_compiler_stamp", lambda: "another version")
    scale(2)
    assert len(compilations) == 5


def test_an_edit_to_the_compiler_changes_its_stamp(tmp_path):
    source = tmp_path / "stage" / "pool.ll"
    source.parent.mkdir()
    source.write_text("old")
    before = list(cache._source_stamps(tmp_path))
    source.write_text("newer")
    assert list(cache._source_stamps(tmp_path)) != before


def flip_a_bit(path, other):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        lambda path, other: path.write_bytes(b""),
        lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
        lambda path, other: path.write_bytes(other.read_bytes()),
        pytest.param(lambda path, other: path.chmod(0o666), marks=needs_posix),
    ],
)
def test_a_doubtful_entry_is_rebuilt(folder, compilations, damage):
    scale(2)
    (path,) = folder.iterdir()
    scale(3)
    (other,) = set(folder.iterdir()) - {path}
    damage(path, other)
    assert scale(2) == scale(2) == 2
    assert len(compilations) == 3


def test_without_a_usable_folder_functions_in_use_are_still_shared(folder, compilations):
    folder.write_text("a file is in the way")
    first = compile_function(scaling(2), auto=False)
    assert scale(2) == first(np.ones(1)) == 2
    assert len(compilations) == 1
    assert cache.entries() == cache.clear() == []


def test_clearing_spares_other_files(folder):
    scale(2)
    strangers = {folder / "notes.txt", folder / "mine.einloom", folder / ("0" * 40)}
    for path in strangers:
        path.write_text("keep")
    assert len(cache.entries()) == len(cache.clear()) == 1
    assert set(folder.iterdir()) == strangers


def test_the_least_recently_used_entries_are_evicted(folder, monkeypatch):
    monkeypatch.setattr(limits, "CACHE", limits.CACHE._replace(most=35_000))
    keys = [f"{number:02}" + "f" * 38 for number in (1, 2, 3, 4, 0)]
    for age, key in enumerate(keys[:-1]):
        cache.store(key, bytes(10_000))
        os.utime(folder / f"{key}.einloom", (age, age))
        if age == 2:
            cache.load(keys[0])
    cache.store(keys[-1], bytes(10_000))
    assert [cache.load(key) is not None for key in keys] == [True, False, False, True, True]


def test_a_cached_kernel_reports_its_own_callers_line(folder, compilations):
    def failing(*lines):
        x, places = tensor("x", dtype="int64"), [ir.Location("caller.py", line) for line in lines]
        return function([x], [], *[ir.Let(ir.Var("v"), x[()], location=at) for at in places])

    def add_checks(func, *_):
        """As a pass might: check k fails from k downwards, at the place of statement k."""
        checks = [
            ir.Check(ir.less(limit, let.value), ir.Failure(ir.BoundsError, "low", let.location))
            for limit, let in enumerate(func.loops)
        ]
        return function(func.params, [], *checks)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("einloom.driver.pipeline.flattened", add_checks)
        for lines in [(1, 1), (1, 2), (30, 40), (7, 7)]:
            kernel = compile_function(failing(*lines))
            for value, line in enumerate(lines):
                with pytest.raises(el.BoundsError, match=rf"caller.py:{line}$"):
                    kernel(np.array(value))
    assert len(compilations) == 2


def test_cold_starts_side_by_side_and_then_a_hit_that_loads_no_pass(tmp_path):
    code = """
import sys
print(el.build(scaling(4, "parallel"))(np.ones(50)).sum())
stages = "plan", "backends.cpu.recipes", "lower", "analysis"
print(*{f"einloom.{stage}" for stage in stages} & set(sys.modules))
print("llvmlite.binding" in sys.modules)
"""
    racers = [start_python(code, EINLOOM_CACHE_DIR=tmp_path) for _ in range(3)]
    assert {output_of(racer).split()[0] for racer in racers} == {"200.0"}
    assert len(list(tmp_path.iterdir())) <= 3  # the kernel, the shared library, the CPU's name
    assert run_python(code, EINLOOM_CACHE_DIR=tmp_path).split() == ["200.0", "False"]
