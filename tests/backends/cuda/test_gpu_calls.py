"""The launcher, against a mock of the driver."""

import numpy as np
import pytest
from helpers.gpu import assert_close, driver, normal, sparse
from helpers.gpu.cupy import STREAM

import einloom as el


def built(function, *args, target="sm_80"):
    return el.build(el.jit(function).trace(*args), target=target)


def test_cupys_arrays_are_used_in_place_on_its_stream(gpu, cupy):
    x = normal(40, 30)
    exe, given = built(lambda x: (x - x.mean(0)).T, x), cupy.asarray(x)
    got = exe(given)
    assert_close(got.get(), (x - x.mean(0)).T)
    assert gpu.streams == {STREAM} and set(gpu.calls) == {"launch"} and not gpu.contexts
    del got
    assert len(gpu.blocks) == 1


def test_a_loop_waits_only_to_test_its_condition(gpu, cupy):
    def halved(x):
        while (x * x).sum() > 1:
            x = x * (0.5 * x.max() / x.max())
        return x

    x = np.full(64, 4, "float32")
    assert_close(built(halved, x)(cupy.asarray(x)).get(), halved(x))
    assert gpu.calls["download"] == 6 and not gpu.calls["upload"]


def test_an_index_out_of_range_leaves_the_device_usable(gpu):
    x, at = normal(50), np.arange(300) % 50
    exe = built(lambda x, at: x[at].sum(), x, at)
    with pytest.raises(IndexError):
        exe(x, at + (np.arange(300) == 222) * 10**9)
    assert_close(exe(x, at), x[at].sum())


@pytest.mark.parametrize("part", ["indices", "indptr"])
def test_a_corrupt_matrix_is_refused(part, gpu, cupy):
    S, x = sparse(40, 40), normal(40)
    exe, bad = built(lambda S, x: S @ x, S, x), S.copy()
    getattr(bad, part)[7] = 1 << 30
    with pytest.raises(el.ArgumentError, match="corrupt"):
        exe(cupy.asarray(bad), cupy.asarray(x))
    assert_close(exe(cupy.asarray(S), cupy.asarray(x)).get(), S @ x)


def test_an_unsorted_matrix_gives_a_sparse_result_of_its_library(gpu, cupy):
    S = sparse(30, 30)[:, ::-1]
    assert not S.has_sorted_indices
    got = built(lambda S: S.maximum(0.5 * S), S)(cupy.asarray(S))
    assert type(got) is cupy.sparse.csr_matrix
    assert_close(got.get(), S)


def test_running_out_of_memory(gpu, cupy):
    x = normal(3000)
    exe, gpu.memory = built(lambda x: x[:, None] * x, x), 1 << 20
    for given in (x, cupy.asarray(x)):
        with pytest.raises(MemoryError, match="which the GPU doesn't have left"):
            exe(given)


def test_arguments_that_do_not_fit(gpu, cupy):
    def add_to(x, y):
        x += y

    x = normal(8, 8)
    exe, here = built(add_to, x, x.copy()), cupy.asarray(x)
    with cupy.Device(1):
        there = cupy.asarray(x)
    mistakes = {
        "x is on GPU 0, but y is on GPU 1": there,
        "y is on the CPU": x,
        "must have dtype float32": cupy.asarray(x.astype("d")),
        r"must have shape \(8, 8\)": cupy.asarray(x[1:]),
        "make them contiguous": cupy.asarray(x.T),
        "x is written and overlaps y": here,
    }
    for message, y in mistakes.items():
        with pytest.raises(el.ArgumentError, match=message):
            exe(here, y)
    np.testing.assert_array_equal(here.get(), x)
    with pytest.raises(el.ArgumentError, match="sm_90 can't run on GPU 1, which is sm_86"):
        built(lambda x: x + 1, x, target="sm_90")(there)


@pytest.mark.parametrize(
    ("mock", "message"),
    [
        (driver.MockDriver(capabilities=()), "finds no GPU"),
        (driver.MockDriver(version=11040), "is for CUDA 11.4; install one for CUDA 12"),
        (driver.MockDriver(capabilities=(75,)), "sm_75"),
        (None, r"pip install 'einloom\[cuda\]'"),
    ],
)
def test_a_machine_that_cannot_run_it_says_why(mock, message):
    x = normal(8)
    with driver.installed(mock):
        with pytest.raises(el.Error, match=message):
            built(lambda x: x + 1, x, target="cuda")
        exe = built(lambda x: x + 1, x)
        assert ".entry" in exe.source("ptx")
        with pytest.raises(el.Error, match=message):
            exe(x)


def test_unknown_gpus_and_languages():
    with pytest.raises(el.ArgumentError, match='use "cuda" or one of sm_80'):
        built(lambda x: x + 1, normal(8), target="sm_70")
    with pytest.raises(el.ArgumentError, match='"asm" or "ptx"'):
        built(lambda x: x + 1, normal(8)).source("c")
