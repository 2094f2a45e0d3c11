"""From a search to a library: any size, several matrices, several CPUs, and triplets."""

import ctypes
import platform
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.c_callers import ARM, HERE, Caller, Made, require
from helpers.gcc_oracle import call_c
from helpers.numpy_oracle import assert_same, ints, sparse_ints

import einloom as el
from einloom import cli
from einloom.backends.cpu.codegen.standalone import dispatch
from einloom.backends.cpu.cpus import CPUS
from einloom.backends.cpu.target import host, resolve
from einloom.driver.export.converters import WITH_CONVERTERS
from einloom.frontends.numpy.any_size import traced_for_any_size
from einloom.tuning import finals
from einloom.tuning.plans import Plans
from einloom.tuning.subjects import subject_of
from einloom.tuning.trials import Winner


def matrix(*shape):
    return sp.csr_array(sparse_ints(*shape))


@pytest.fixture
def einloom(tmp_path, monkeypatch, capsys):
    """The command line. A search ends at once, and its last trial wins, whatever the times."""

    def last(subject, plans, trials, *_):
        return Winner(len(trials) - 1, 1.0, 2.0, 1.0, len(trials), False)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["einloom", *args])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(finals, "hold", last)
    monkeypatch.setattr("einloom.tuning.pools._MOST_LOCAL", 1)
    for name, value in {"S.mtx": matrix(9, 9), "x.npy": ints(9)}.items():
        el.write_tensor(name, value)
    return run


def in_pairs(sch):
    sch.split(sch.get_loops(sch.get_child_blocks("root")[-1])[0], [None, 2])


def caller_of(folder, stem, machine=HERE):
    caller = Caller(folder, machine)
    caller.objects, caller.header = [folder / f"{stem}.o"], (folder / f"{stem}.h").read_text()
    return caller


def test_a_function_is_tuned_for_any_size_on_several_matrices(einloom, tmp_path):
    def mean_of(S, parts):
        return S @ parts["x"] / parts["x"].shape[0]

    first, second = [(matrix(m, n), {"x": ints(n)}) for m, n in [(6, 6), (40, 7)]]
    options = {"formats": ["dcsr"], "space": in_pairs, "log": "log.jsonl", "any_size": True}
    result = el.tune(mean_of, *first, also=[second], **options)
    assert [trial.status for trial in result.trials] == ["ok", "ok"]
    built = el.build(result.module)
    for m, n in [(300, 33), (1, 2), (6, 6)]:
        S, x = matrix(m, n), ints(n)
        for got in (result.best(S, {"x": x}), built(S, x)):
            assert_same(got, S @ x / n)
    tuned = result.best.__wrapped__
    assert len(tuned._variants) > 0 and not tuned._others
    assert_same(result.best(S, {"x": ints(6, 2)}), S @ ints(6, 2) / 6)
    built.export("mean.o")
    assert "int mean_of_from_coo(" in (tmp_path / "mean.h").read_text()
    if platform.machine() == "x86_64":
        built.export("both.o", ["x86-64-v2", "x86-64-v4"])
        assert "x86-64-v4 or else x86-64-v2" in (tmp_path / "both.h").read_text()
    with pytest.raises(el.ArgumentError, match=r"call 2 doesn't fit the first.*any size"):
        el.tune(mean_of, *first, also=[second])
    with pytest.raises(el.ArgumentError, match="another kernel"):
        el.tune(mean_of, *first, **options)


ANY_SIZE = {
    "slices": lambda S, X: (S @ X)[1:] - X[:-1],
    "new axes": lambda S, X: (S * X.sum(1)[:, None]) @ X - X.mean(0) * X.std(0),
    "new arrays": lambda S, X: X.cumsum(0) * np.arange(X.shape[1]) + np.ones(X.shape),
    "sampled": lambda S, X: (S * (X @ X.T)).sum(0),
    "triangles": lambda S, X: (S * (S @ S)).sum(),
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_no_size_of_the_example_or_of_this_machine_is_kept(name):
    module = traced_for_any_size(el.jit(ANY_SIZE[name]), (matrix(6, 6), ints(6, 4)))
    assert "float64" not in str(module["main"].requires)
    function = el.build(module)
    for rows, columns in [(300, 2), (1, 1), (2, 9)]:
        args = matrix(rows, rows), ints(rows, columns)
        np.testing.assert_allclose(function(*args), ANY_SIZE[name](*args), atol=1e-9)


def test_a_search_for_any_size_offers_only_formats_that_hold_any_matrix():
    args = sp.kron(sp.eye_array(9), np.ones((3, 3)), "csr"), ints(27)
    blocks = el.Format(("dense", "compressed"), block=(3, 3))

    def offers(any_size, formats):
        subject = subject_of("ij,j->i", args, any_size)
        return {*Plans(subject, formats).choices(subject.formats)[0].options}

    assert {"csr 3x3", "csr 32/16"} <= offers(False, "auto") - offers(True, "auto")
    assert {"csr 3x3", "dcsr"} <= offers(True, ["auto", blocks])


SPMV = """#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
func.func @spmv(%a: tensor<?x?xf64, #CSR>, %x: tensor<?xf64>) -> tensor<?xf64> {
  %zero = arith.constant 0 : index
  %rows = tensor.dim %a, %zero : tensor<?x?xf64, #CSR>
  %y = tensor.empty(%rows) : tensor<?xf64>
  %r = linalg.matvec ins(%a, %x : tensor<?x?xf64, #CSR>, tensor<?xf64>)
                     outs(%y : tensor<?xf64>) -> tensor<?xf64>
  return %r : tensor<?xf64> }"""


@pytest.mark.parametrize("program", ["ij,j->i", "spmv.mlir"])
def test_a_winner_is_frozen_with_a_converter(einloom, tmp_path, monkeypatch, program):
    monkeypatch.setattr("einloom.tuning.plans.Plans.expectations", lambda _: {})
    monkeypatch.setattr("einloom.cli.tuning.tune", lambda *a, **k: el.tune(*a, **k, space=in_pairs))
    (tmp_path / "spmv.mlir").write_text(SPMV)
    el.write_tensor("T.mtx", matrix(20, 9))
    common = program, "S.mtx", "x.npy", "--any-size"
    assert not einloom("tune", *common, "--also", "T.mtx x.npy", "--formats", "dcsr", "--log", "L")
    assert not einloom("build", *common, "-o", "untuned.o")
    assert not einloom("build", *common, "--tuned", "L", "-o", "spmv.o")
    S, x, y = matrix(70, 33).tocoo(), ints(33), np.zeros(70)
    caller, made = caller_of(tmp_path, "spmv"), Made(el.convert(S, "dcsr").format, S.dtype)
    caller.call("spmv_from_coo", *S.shape, S.nnz, *np.int64(S.coords), S.data, made)
    caller.call("spmv", el.convert(S, "dcsr"), x, y)
    caller.run()
    assert_same([made.tensor.to_dense(), y], [S.toarray(), S @ x])


FORMATS = [
    *["csr", "csc", "coo", "dcsc", "dia", "ell"],
    el.Format(("dense", "compressed"), block=(2, 3)),
    el.Format(("compressed", "dense")),
    el.Format(("dense", "compressed"), crd_bits=8),
]


def test_triplets_come_in_any_order_and_are_checked(tmp_path):
    rng, caller, calls = np.random.default_rng(0), Caller(tmp_path), []
    row, column, values = rng.integers(0, 8, 50), rng.integers(0, 6, 50), ints(50)
    wanted = sp.coo_array((values, (row, column)), (8, 6))
    for n, format in enumerate(FORMATS):
        S = el.convert(wanted, format)
        func = el.jit(lambda S: S.sum()).trace(S)["main"].with_attr(WITH_CONVERTERS, True)
        caller.export(func, f"f{n}")
        for given in [(8, 6, 50), (0, 0, 0), (6, 6, 50), (8, 3, 50), (8, 6, -1), (-2, 6, 0)]:
            made = Made(S.format, S.dtype)
            calls.append((S, caller.call(f"f{n}_from_coo", *given, row, column, values, made)))
        calls.append((S, caller.call(f"f{n}_from_coo", 8, 6, 50, row - 1, column, values, made)))
    wide = caller.call(f"f{n}_from_coo", 8, 600, 50, row, column * 100, values, made)
    huge = caller.call("f0_from_coo", 2**62, 6, 50, row, column, values, made)
    caller.run()
    assert wide.status > 0 and huge.status != 0
    for n in range(len(FORMATS)):
        (S, whole), (_, empty), *bad = calls[7 * n : 7 * n + 7]
        arrays = [el.storage.view(each).arrays for each in (whole.made[0].tensor, S)]
        assert_same(list(arrays[0]), list(arrays[1]))
        assert empty.made[0].tensor.nnz == 0 and all(call.status > 0 for _, call in bad)
        assert "column is out of range" in caller.meaning(f"f{n}_from_coo", bad[1][1])


def test_build_keeps_or_names_a_format(einloom, tmp_path):
    sp.save_npz("S.npz", matrix(9, 9).tocsc())
    for options, struct in [((), "csc"), (("--formats", "0=csr:3x3"), "csr_block3x3")]:
        assert not einloom(
            "build", "ij,j->i", "S.npz", "x.npy", "--any-size", *options, "-o", "k.o"
        )
        assert f"const einloom_{struct}_float64 *" in (tmp_path / "k.h").read_text()
    assert "are: 0" in einloom(
        "build", "ij,j->i", "S.npz", "x.npy", "--formats", "1=csr", "-o", "k.o"
    )


def test_every_feature_of_a_target_can_be_asked_about():
    for target in map(resolve, CPUS):
        assert {*dispatch.testable(target).features.split(",")} == {*target.features.split(",")}


GATHER = """void gather(int n, const int *restrict at, float *restrict y) {
  static const float table[4] = {2, 3, 5, 7};
  for (int i = 0; i < n; i++) y[i] = y[i] * y[i] + table[at[i]];
}"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's targets")
def test_one_library_runs_on_this_cpu_if_any_of_its_targets_does(einloom, tmp_path):
    require(HERE)
    (tmp_path / "gather.c").write_text(GATHER)
    pairs = [("x86-64", "x86-64-v4"), ("znver5", "graniterapids"), ("native", "haswell")]
    for n, names in enumerate(pairs):
        targets = [word for name in names for word in ("--target", name)]
        assert not einloom("build", "gather.c", *targets, "-o", f"lib{n}.so")
        gather = ctypes.CDLL(tmp_path / f"lib{n}.so").gather
        header = (tmp_path / f"lib{n}.h").read_text()
        at, y = np.arange(99, dtype="int32") % 4, np.full(99, 3, "float32")
        status = call_c(gather, 99, at, y)
        if all(host().lacks(resolve(name)) for name in names):
            assert re.search(rf"{status}  this CPU can't run", header)
            continue
        assert (status, y[:5].tolist()) == (0, [11, 12, 14, 16, 11])
        assert re.search(rf"{call_c(gather, 99, at + 1, y)}  .*table", header)
    mixed = "--target", "haswell", "--target", "cortex-a53"
    assert "architectures differ" in einloom("build", "gather.c", *mixed, "-o", "k.o")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's targets")
@pytest.mark.skipif(not shutil.which("objdump"), reason="needs objdump")
def test_each_variant_keeps_to_its_own_instructions(einloom):
    targets = "--target", "x86-64-v2", "--target", "x86-64-v4"
    assert not einloom("build", "i,i->i", "x.npy", "x.npy", "--any-size", *targets, "-o", "k.o")
    listing = subprocess.check_output(["objdump", "-d", "k.o"], text=True)
    functions = dict(re.findall(r"^\w+ <(.*?)>:\n(.*?)(?:\n\n|\Z)", listing, re.M | re.S))
    plain = [text for name, text in functions.items() if re.search(r"^k$|k\.1|dispatch", name)]
    assert "zmm" in listing and len(plain) > 2 and not re.search(r"\tv[a-z]", "".join(plain))


@pytest.mark.parametrize("cpu", ["cortex-a53", "max"])
def test_one_object_for_two_arm_cpus(einloom, tmp_path, cpu):
    (tmp_path / "gather.c").write_text(GATHER)
    targets = "--target", "cortex-a53", "--target", "neoverse-v2"
    assert not einloom("build", "gather.c", *targets, "-o", "gather.o")
    caller = caller_of(tmp_path, "gather", ARM._replace(emulator=[*ARM.emulator, "-cpu", cpu]))
    caller.call("gather", 3, np.int32([3, 0, 1]), y := np.full(3, 2, "float32"))
    caller.run()
    assert y.tolist() == [11, 6, 7]
