import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.storage import canonical, in_family, is_sparse, view

DENSE = np.array([[1.0, 0, 2, 0, 0, 0], [0, 0, 0, 0, 0, 0], [0, 3, 4, 0, 0, 5], [6, 0, 0, 0, 0, 0]])
KINDS = ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dense", [DENSE, DENSE.T, DENSE * 0, DENSE * 1j, DENSE > 2])
def test_every_class_converts_and_is_left_alone(kind, family, dense):
    x = getattr(sp, f"{kind}_{family}")(dense)
    before = pickle.dumps(x)
    assert is_sparse(x)
    for tensor in (el.convert(x, "dcsc"), canonical(x)):
        np.testing.assert_array_equal(tensor.to_dense(), dense, strict=True)
        tensor.values[:] = 0
    assert pickle.dumps(x) == before


@pytest.mark.parametrize(
    "x",
    [
        sp.coo_array(DENSE[2]),
        sp.csr_array(DENSE[2]),
        sp.dok_array(DENSE[2]),
        sp.coo_array(DENSE.reshape(2, 3, 4)),
        sp.bsr_array(DENSE, blocksize=(2, 3)),
        sp.dia_array((np.arange(1.0, 25).reshape(3, 8), [-2, 0, 5]), shape=(4, 6)),
    ],
)
def test_other_ranks_and_padding(x):
    np.testing.assert_array_equal(el.convert(x, "csf").to_dense(), x.toarray())
    np.testing.assert_array_equal(in_family(canonical(x), x).toarray(), x.toarray())


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
def test_a_view_shares_the_arrays(kind):
    x = sp.csr_array(DENSE).asformat(kind)
    seen = view(x)
    theirs = (*x.coords, x.data) if kind == "coo" else (x.indptr, x.indices, x.data)
    assert all(map(np.shares_memory, seen.arrays[-3:], theirs))
    assert not seen.trusted and seen.level_sizes[-1] == x.data.size


def test_a_view_is_contiguous_native_and_of_one_width():
    x = sp.csr_array(DENSE)
    x.data = np.repeat(x.data, 2).astype(">f8")[::2]
    x.indptr, x.indices = x.indptr.astype("int64"), x.indices.astype("uint8")
    seen = view(x)
    assert [array.dtype for array in seen.arrays] == [np.int64, np.int64, np.float64]
    assert all(array.flags.c_contiguous for array in seen.arrays)
    np.testing.assert_array_equal(canonical(x).to_dense(), DENSE)


def test_disorder_is_put_right_whatever_the_flags_say():
    x = sp.csr_array(([1.0, 5, -2, 9], [2, 0, 0, 7], [0, 3, 3]), shape=(2, 3))
    x.data, x.indices = np.array([1.0, 5, -2, 9]), np.array([2, 0, 0, 7], "int32")  # one spare
    x.has_canonical_format = True
    tensor = canonical(x)
    assert (tensor.coordinates(1).tolist(), tensor.values.tolist()) == ([0, 2], [3, 1])
    assert x.indices.tolist() == [2, 0, 0, 7]


@pytest.mark.parametrize(
    "attribute,value,cause",
    [
        ("indices", [0, 2, 1, 2, 6, 0], "index 6 is out of range for axis 1 of size 6"),
        ("indices", [0, 2, -1, 2, 5, 0], "index -1 is out of range"),
        ("indices", [0.0, 2, 1, 2, 5, 0], "integers"),
        ("indices", [0, 2, 1], "3 indices"),
        ("indptr", [0, 2, 1, 5, 6], "decrease from 2 to 1"),
        ("indptr", [0, 2, 2, 5, 7], "ends at 7"),
        ("indptr", [1, 2, 2, 5, 6], "starts at 1"),
        ("indptr", [0, 2, 6], "has 3 items"),
        ("data", [1.0], "1 values"),
        ("data", [[1.0] * 6], "1 dimension"),
    ],
)
def test_corruption_is_named(attribute, value, cause):
    x = sp.csr_array(DENSE)
    setattr(x, attribute, np.array(value))
    with pytest.raises(el.ArgumentError, match=cause):
        el.convert(x, "csc")


def test_corruption_in_other_classes():
    coo, lil = sp.coo_array(DENSE), sp.lil_array(DENSE)
    coo.data = coo.data[1:]
    lil.rows[0][0] = 99
    for x in (coo, lil):
        with pytest.raises(el.ArgumentError, match="corrupt"):
            el.convert(x, "csr")


@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr"])
def test_results_are_sound_scipy_objects(kind, family):
    x = getattr(sp, f"{kind}_{family}")(DENSE)
    result = in_family(canonical(x), x)
    assert type(result) is type(x) and result.has_canonical_format
    if kind != "coo":
        result.check_format()
    result.eliminate_zeros()
    np.testing.assert_array_equal((result @ result.T).toarray(), DENSE @ DENSE.T)


def test_results_that_scipy_has_no_class_for_stay_tensors():
    like = sp.csr_array(DENSE)
    for tensor in (el.convert(DENSE, "dcsr"), el.convert(DENSE.astype("float16"), "csr")):
        assert in_family(tensor, like) is tensor
    tensor = el.convert(DENSE, "csr")
    assert in_family(tensor, tensor) is tensor


def test_scipy_is_imported_only_when_needed():
    script = (
        "import sys, einloom; from einloom.storage import is_sparse;"
        "assert is_sparse(einloom.convert([[1]], 'csr')) and not is_sparse([1]);"
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
