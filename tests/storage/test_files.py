import gzip
import io
import os
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from helpers.systems import IS_POSIX, needs_posix

import einloom as el
from einloom.ir import DTYPES

SUFFIXES = [".mtx", ".tns", ".npy", ".npz"]


def sample(*shape, dtype="float64"):
    """Values that need every digit, with the last slice of each axis empty."""
    rng = np.random.default_rng(shape)
    x = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), "uint8")
    x = x[..., 0] > 99 if dtype == "bool" else np.nan_to_num(x.view(dtype)[..., 0])
    x[rng.random(shape) < 0.5] = 0
    for axis in range(len(shape)):
        x.swapaxes(0, axis)[-1:] = 0
    return x


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_values_survive_exactly(tmp_path, suffix, dtype):
    x, path = sample(6, 5, dtype=dtype), tmp_path / f"x{suffix}"
    for source in (x, el.convert(x, "csc")):
        el.write_tensor(path, source)
        got = el.read_tensor(path, "dense")
        assert got.tolist() == x.tolist()
        assert suffix == ".mtx" or got.dtype == x.dtype


@pytest.mark.parametrize("shape", [(5,), (0,), (0, 3), (1, 1), (4, 1), (3, 4, 5)])
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".MTX.GZ", ".tns.gz", ".npy.gz", ".npz.gz"])
def test_shapes_survive(tmp_path, suffix, shape):
    x, path = sample(*shape), tmp_path / f"x{suffix}"
    for source in (x, el.convert(x, "csf")):
        if len(shape) == 3 and "mtx" in suffix.lower():
            with pytest.raises(el.ArgumentError, match="a matrix or a vector"):
                el.write_tensor(path, source)
            continue
        el.write_tensor(path, source)
        assert path.read_bytes().startswith(b"\x1f\x8b") == suffix.lower().endswith(".gz")
        np.testing.assert_array_equal(el.read_tensor(str(path), "coo").to_dense(), x, strict=True)


def test_others_read_what_we_write(tmp_path):
    x = sample(6, 4, dtype="complex128")
    sources = [sp.csr_array(x), sp.csc_matrix(x), sp.bsr_array(x, blocksize=(3, 2))]
    for source in (*sources, sp.dok_array(x), el.convert(x, "dcsc")):
        for suffix, load in {".mtx": scipy.io.mmread, ".npz": sp.load_npz}.items():
            el.write_tensor(tmp_path / f"x{suffix}", source)
            np.testing.assert_array_equal(load(tmp_path / f"x{suffix}").toarray(), x)
    el.write_tensor(tmp_path / "x.npy", sources[0])
    np.testing.assert_array_equal(np.load(tmp_path / "x.npy"), x)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia"])
def test_we_read_what_scipy_writes(tmp_path, kind):
    x = sample(6, 4)
    sp.save_npz(tmp_path / "x.npz", sp.coo_array(x).asformat(kind))
    got = el.read_tensor(tmp_path / "x.npz")
    assert type(got) is sp.csr_array
    np.testing.assert_array_equal(got.toarray(), x)


def test_we_read_what_numpy_writes(tmp_path):
    x = np.asfortranarray(sample(3, 4, 2).astype(">f8"))
    np.save(tmp_path / "x.npy", x)
    np.savez_compressed(tmp_path / "x.npz", weights=x)
    listed = {"coords": x.nonzero(), "data": x[x != 0].astype("float64"), "shape": x.shape}
    np.savez(tmp_path / "coo.npz", format=b"coo", **listed)  # as SciPy does from 1.16
    for name in ("x.npy", "x.npz", "coo.npz"):
        got = el.read_tensor(tmp_path / name, "dense")
        np.testing.assert_array_equal(got, x.astype("float64"), strict=True)
        assert got.flags.writeable


def saved(save, *args, **named):
    stream = io.BytesIO()
    save(stream, *args, **named)
    return stream.getvalue()


def csr_file(**changes):
    arrays = {"format": "csr", "shape": [1, 2], "data": [1], "indices": [1], "indptr": [0, 1]}
    return saved(np.savez, **{k: v for k, v in (arrays | changes).items() if v is not None})


ONES = saved(np.save, np.ones(4))


@pytest.mark.parametrize(
    "name,content,cause",
    [
        ("x.npy", b"", "not a .npy file"),
        ("x.npy", pickle.dumps([1, 2]), "not a .npy file"),
        ("x.npy", saved(np.save, np.array([{}])), "pickled"),
        ("x.npy", saved(np.save, np.array(["a"])), "not supported"),
        ("x.npy", ONES[:-1], "takes 32 bytes, and the file has 31"),
        ("x.npy", ONES.replace(b"(4,), }" + b" " * 12, b"(4000000000000,), }"), "file has 32"),
        ("x.npy", ONES.replace(b"(4,), }   ", b"(-2,-2), }"), "no array has the shape"),
        ("x.npy", ONES.replace(b"<f8", b"2f4"), "its elements are arrays"),
        ("x.npy.gz", gzip.compress(ONES)[:-9], "gzip data is damaged"),
        ("x.npz", ONES, "not a readable .npz"),
        ("x.npz", saved(np.savez, np.array([{}])), "pickled"),
        ("x.npz", saved(np.savez, a=[1], b=[2]), r"found \['a', 'b'\]"),
        ("x.npz", csr_file(indices=[2]), "index 2 is out of range"),
        ("x.npz", csr_file(indptr=[0, 9]), "indptr ends at 9"),
        ("x.npz", csr_file(indptr=None), "needs indptr"),
        ("x.npz", csr_file(shape=[1, -2]), "not the shape"),
        ("x.npz", csr_file(format="ell"), "unknown sparse format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_binary_files(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(el.ParseError, match=f"{name}.*{cause}"):
        el.read_tensor(tmp_path / name)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".mtx.gz"])
def test_damage_gives_a_tensor_or_an_einloom_error(tmp_path, suffix):
    path, rng = tmp_path / f"x{suffix}", np.random.default_rng(0)
    el.write_tensor(path, sp.csr_array(sample(4, 5)))
    whole, refused = path.read_bytes(), 0
    for _ in range(300):
        damaged, at = bytearray(whole), rng.integers(len(whole))
        damaged[at : at + rng.choice([0, 1, 1, 9, 9999])] = rng.bytes(1)
        path.write_bytes(damaged)
        try:
            el.read_tensor(path, "csf")
        except el.Error:
            refused += 1
    assert refused > 100


def test_a_failed_write_changes_nothing(tmp_path, monkeypatch):
    path = tmp_path / "x.mtx"
    path.write_text("precious")

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(el.Error, match=r"x\.mtx: No space left"):
        el.write_tensor(path, np.eye(2))
    assert os.listdir(tmp_path) == ["x.mtx"] and path.read_text() == "precious"


@needs_posix
def test_a_write_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.npy", tmp_path / "link.npy"
    real.touch(0o600)
    link.symlink_to(real)
    el.write_tensor(link, np.eye(2))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    np.testing.assert_array_equal(np.load(real), np.eye(2))


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        el.read_tensor(tmp_path / "absent.mtx")
    assert isinstance(caught.value, el.Error)
    with pytest.raises(el.Error, match="can't write"):
        el.write_tensor(tmp_path / "absent" / "x.npy", np.eye(2))
    with pytest.raises(el.ArgumentError, match=r"\.mtx, \.tns"):
        el.read_tensor("table.xlsx")
    with pytest.raises(el.ArgumentError, match=r"to be written, .* \.npz, and"):
        el.write_tensor(tmp_path / "x.mat", np.eye(2))
    with pytest.raises(el.ArgumentError, match="not a ndarray"):
        el.write_tensor(np.eye(2), "x.npy")


def test_shuffled_and_repeated_entries_are_read_in_order(tmp_path):
    rng = np.random.default_rng(0)
    listed = sp.coo_array((rng.integers(1, 9, 300), rng.integers(0, 12, (2, 300))), shape=(12, 13))
    scipy.io.mmwrite(tmp_path / "a.mtx", listed)
    got, want = el.read_tensor(tmp_path / "a.mtx"), listed.tocsr()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(got, name), getattr(want, name))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bfloat16_reads_back(tmp_path, suffix):
    x = np.array([[1.5, 0], [-3e38, 0.1]]).astype(pytest.importorskip("ml_dtypes").bfloat16)
    for content in (x, el.convert(x, "csr")):
        el.write_tensor(path := tmp_path / f"x{suffix}", content)
        np.testing.assert_array_equal(el.read_tensor(path, "dense"), x.astype("float32"))


def test_a_tall_matrix_of_diagonals_costs_only_its_entries(tmp_path):
    parts = {"shape": [2**40, 2], "data": [[1.0, 2], [3, 4]], "offsets": [-5, 1]}
    np.savez(tmp_path / "x.npz", format="dia", **parts)
    read = el.read_tensor(tmp_path / "x.npz", "coo")
    assert (read.coordinates(0).tolist(), read.values.tolist()) == ([0, 5, 6], [4, 1, 2])


@pytest.mark.parametrize("fill", [0.0, 2.5, np.nan])
@pytest.mark.parametrize(
    "layout",
    [
        {"coords": [[0, 0, 1], [1, 1, 2]]},
        {"format": "coo", "row": [0, 0, 1], "col": [1, 1, 2]},
        {"format": "csr", "indptr": [0, 2, 3], "indices": [1, 1, 2]},
    ],
)
def test_a_fill_value_is_kept(tmp_path, layout, fill):
    np.savez(path := tmp_path / "x.npz", shape=(2, 3), data=[1.0, 4, 0], fill_value=fill, **layout)
    want = [[fill, 5, fill], [fill, fill, 0]]
    np.testing.assert_array_equal(el.read_tensor(path, "dense"), want)
    np.testing.assert_array_equal(el.read_tensor(path, "csc").to_dense(), want)
    assert isinstance(el.read_tensor(path), np.ndarray) == (fill != 0)


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    el.write_tensor(path := tmp_path / "x.npy", np.ones(2))
    path.chmod(0o444)
    if not IS_POSIX or os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr("os.access", lambda name, _: bool(os.stat(name).st_mode & 0o200))
    with pytest.raises(OSError, match="Permission denied"):
        el.write_tensor(path, np.zeros(2))
    assert np.load(path).tolist() == [1, 1]
