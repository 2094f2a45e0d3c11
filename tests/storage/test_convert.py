import copy
import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom.ir import DTYPES

KINDS = ("dense", "compressed", "singleton")


def sample(*shape, density=0.3, dtype="float64"):
    rng = np.random.default_rng(shape)
    return (rng.integers(1, 9, shape) * (rng.random(shape) < density)).astype(dtype)


def all_formats(rank, **options):
    for levels in itertools.product(KINDS, repeat=rank):
        if ("dense", "singleton") not in itertools.pairwise(("dense", *levels)):
            for order in itertools.permutations(range(rank)):
                yield el.Format(levels, order, **options)


def walk(tensor):
    """The (path, value) pairs, found by following the definition of each kind of level."""
    format = tensor.format
    block = format.block or (1,) * len(tensor.shape)
    nodes = [((), 0)]
    for level, (kind, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        if kind == "dense":
            size = tensor.shape[axis] // block[axis]
            nodes = [((*path, c), q * size + c) for path, q in nodes for c in range(size)]
            continue
        if kind == "compressed":
            starts = tensor.positions(level)
            assert len(starts) == len(nodes) + 1
            nodes = [(path, p) for path, q in nodes for p in range(starts[q], starts[q + 1])]
        nodes = [((*path, int(tensor.coordinates(level)[p])), p) for path, p in nodes]
    blocks = tensor.values.reshape(len(nodes), *block)
    return [(path, blocks[p]) for path, p in nodes]


def assert_holds(tensor, dense):
    entries = walk(tensor)
    paths = [path for path, _ in entries]
    assert paths == sorted(set(paths))
    rebuilt = np.zeros_like(dense)
    for path, block in entries:
        corner = np.array(path, int)[np.argsort(tensor.format.order)] * block.shape
        rebuilt[tuple(map(slice, corner, corner + block.shape))] = block
    np.testing.assert_array_equal(rebuilt, dense)
    np.testing.assert_array_equal(tensor.to_dense(), dense, strict=True)


@pytest.mark.parametrize(
    "shape", [(7,), (0,), (5, 7), (0, 3), (3, 0), (1, 1), (3, 4, 5), (2, 0, 2)]
)
def test_every_format_holds_the_array(shape):
    dense = sample(*shape)
    previous = dense
    for format in all_formats(len(shape)):
        tensor = el.convert(dense, format)
        assert_holds(tensor, dense)
        assert_holds(el.convert(previous, format), dense)
        np.testing.assert_array_equal(tensor.to_scipy().toarray(), dense)
        if format.levels[-1] != "dense":
            assert tensor.nnz == np.count_nonzero(dense)
        previous = tensor


@pytest.mark.parametrize("shape,block", [((8,), (4,)), ((6, 8), (3, 2)), ((4, 3, 6), (2, 1, 3))])
def test_blocks(shape, block):
    dense = sample(*shape, density=0.1)
    for format in all_formats(len(shape), block=block, pos_bits=8, crd_bits=16):
        tensor = el.convert(dense, format)
        assert_holds(tensor, dense)
        assert_holds(el.convert(tensor, "coo"), dense)
        np.testing.assert_array_equal(tensor.to_scipy().toarray(), dense)


def test_a_block_must_divide_the_shape():
    with pytest.raises(el.ArgumentError, match=r"\(2, 2\) don't divide the shape \(4, 5\)"):
        el.convert(sample(4, 5), el.Format(("dense", "compressed"), block=(2, 2)))


def test_rank_zero():
    assert el.convert(np.float32(3), "dense").to_dense() == np.float32(3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_duplicates_are_summed_in_their_own_type(dtype):
    rng = np.random.default_rng(0)
    where, values = tuple(rng.integers(0, 4, (2, 60))), rng.integers(0, 100, 60).astype(dtype)
    repeated = sp.coo_array((np.ones(60), where), shape=(4, 5))
    repeated.data = values
    want = np.zeros((4, 5), dtype)
    np.add.at(want, where, values)
    assert_holds(el.convert(repeated, "dcsc"), want)


def test_stored_zeros_stay_and_nan_is_stored():
    stored_zero = sp.csr_array(([0.0, 1], [0, 1], [0, 2]), shape=(1, 3))
    assert el.convert(stored_zero, "csc").nnz == 2
    assert el.convert([0, np.nan, -0.0], "coo").coordinates(0).tolist() == [1]


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_widths(bits):
    dense = sample(3, 256, density=0.1)
    dense[2, 255] = 1
    for levels in (("dense", "compressed"), ("compressed", "singleton"), ("compressed", "dense")):
        tensor = el.convert(dense, el.Format(levels, (1, 0), pos_bits=bits, crd_bits=bits))
        level = levels.index("compressed")
        assert tensor.positions(level).itemsize == tensor.coordinates(level).itemsize == bits // 8
        assert_holds(tensor, dense)
        assert_holds(el.convert(tensor, "csr"), dense)


def test_what_does_not_fit_its_width_is_refused():
    with pytest.raises(el.ArgumentError, match="coordinate 256 doesn't fit in 8 bits"):
        el.convert(np.arange(257) // 256, el.Format(("compressed",), crd_bits=8))
    with pytest.raises(el.ArgumentError, match="position 256 doesn't fit in 8 bits"):
        el.convert(np.ones(256), el.Format(("compressed",), pos_bits=8))


@pytest.mark.parametrize("n,bits", [(10**9, 32), (2**31, 32), (2**31 + 1, 64), (2**62, 64)])
def test_huge_shapes_cost_only_their_entries(n, bits):
    huge = sp.coo_array(([1.0, 2, 3], ([n - 1, 0, n - 1], [5, n - 1, 5])), shape=(n, n))
    tensor = el.convert(el.convert(huge, "dcsc"), "dcsr")
    assert tensor.format.crd_bits == bits
    assert [(path, value.item()) for path, value in walk(tensor)] == [
        ((0, n - 1), 2),
        ((n - 1, 5), 4),
    ]
    assert tensor.to_scipy().row.tolist() == [0, n - 1]
    with pytest.raises(el.LimitError):
        tensor.to_dense()
    with pytest.raises(el.LimitError):
        el.convert(tensor, "dense")


def test_the_structure_is_read_only_and_the_values_are_not():
    dense = sample(4, 5)
    tensor = el.convert(dense, "csr")
    for array in (tensor.positions(1), tensor.coordinates(1)):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 9
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True
    tensor.to_scipy().indices[:] = 0
    el.convert(tensor, "csr").values[:] = 0
    tensor.values *= 2
    assert_holds(tensor, 2 * dense)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies(clone):
    tensor = el.convert(sample(3, 4, 5), "csf")
    twin = clone(tensor)
    tensor.values[:] = 0
    assert_holds(twin, sample(3, 4, 5))


def test_repr():
    text = "SparseTensor(shape=(3, 3), dtype=float64, format='dcsc', nnz=3)"
    assert repr(el.convert(np.eye(3), "dcsc")) == text


@pytest.mark.parametrize(
    "mistake,message",
    [
        (lambda: el.convert(np.eye(2), "skyline"), "unknown format"),
        (lambda: el.convert(np.ones(3), "csr"), "1 dimensions"),
        (lambda: el.convert(None, "csr"), "not a NoneType"),
        (lambda: el.convert([[1], [2, 3]], "csr"), "can't read a list"),
        (lambda: el.convert([["a"]], "csr"), "not supported"),
        (lambda: el.convert(np.ma.masked_equal(np.eye(2), 1), "csr"), "masked"),
        (lambda: el.convert(np.eye(2), "csr").positions(0), "level 0 is dense"),
        (lambda: el.convert(np.eye(2), "csr").coordinates(2), "no level 2"),
        (lambda: el.convert(np.eye(2, dtype="float16"), "csr").to_scipy(), "float16"),
        (lambda: el.SparseTensor(np.eye(2)), "convert"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(el.ArgumentError, match=message):
        mistake()


def test_numpy_is_told_how_to_take_a_sparse_tensor():
    with pytest.raises(el.ArgumentError, match="to_dense"):
        el.convert(np.eye(2), "csr") @ np.ones(2)
