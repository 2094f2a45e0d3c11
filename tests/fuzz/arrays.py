"""Random arguments. Their values are small whole numbers, so sums are exact in any order."""

import math

import numpy as np
import scipy.sparse as sp

import einloom as el

SMALL_SIZES = (0, 1, 2, 2, 3, 3, 4, 5, 6, 7)
# One either side of the vector widths and register tiles, and primes.
TILE_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 15, 16, 17, 23, 24, 31, 32, 33, 47, 63, 64, 65, 129)
# Enough for threads, cache blocks and sums in chunks.
LARGE_SIZES = (1, 2, 3, 6, 17, 40, 96, 130, 257, 301, 512, 521, 1031, 4099, 20_011)

DTYPES = ("float32",) * 6 + ("float64",) * 3 + ("int32", "int32", "int64", "int8", "uint8", "bool")
RARE_DTYPES = ("float16", "complex64", "complex128", "int16", "uint16", "uint32", "uint64")

LAYOUTS = [
    *[np.copy] * 6,
    *[np.asfortranarray] * 2,
    lambda x: np.flip(np.flip(x).copy()),
    lambda x: np.repeat(x, 2, -1)[..., ::2],
    lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
    lambda x: np.broadcast_to(x[:1], x.shape),
]
WRITEABLE_LAYOUTS = LAYOUTS[:-1]


def size_pool(case):
    return case.pick(SMALL_SIZES, TILE_SIZES, TILE_SIZES, (0, *TILE_SIZES), LARGE_SIZES)


def sizes_for(case, letters, pool, most=200_000):
    """A size for each letter, such that their product is at most `most`."""
    sizes = {letter: case.pick(*pool) for letter in letters}
    while math.prod(max(size, 1) for size in sizes.values()) > most:
        letter = case.pick(*letters)
        sizes[letter] = min(sizes[letter], case.pick(*pool))
    return sizes


def dtypes(case, count):
    """Mostly one type for all."""
    usual = case.pick(*DTYPES * 4, *RARE_DTYPES)
    return [case.pick(*DTYPES, *RARE_DTYPES) if case.chance(0.15) else usual for _ in range(count)]


def values(case, shape, dtype):
    kind = np.dtype(dtype).kind
    numbers = case.data.integers(0 if kind in "ub" else -3, 2 if kind == "b" else 4, shape, "int8")
    if kind == "c":
        numbers = numbers + 1j * case.data.integers(-3, 4, shape)
    return np.array(numbers, dtype)


def laid_out(case, array, layouts=LAYOUTS):
    return case.pick(*layouts)(array) if array.ndim else array


def thinned(case, array):
    """With most elements made zero, evenly or much more in some slices than in others."""
    share = case.pick(0, 0.02, 0.1, 0.1, 0.4, 0.4, 0.4, 1)
    if array.ndim and case.chance(0.4):
        shape = [1] * array.ndim
        axis = case.rng.randrange(array.ndim)
        shape[axis] = array.shape[axis]
        share *= case.data.choice([0, 0.3, 1, 20], shape)
    return np.where(case.data.random(array.shape) < share, array, array.dtype.type(0))


def exact_format(case, rank):
    """Any levels that end in a sparse one, so that the pattern is just the non-zeros."""
    levels = [*case.rng.choices(["dense", "compressed"], k=rank - 1), "compressed"]
    if case.chance(0.25):
        start = case.pick(0, 0, case.rng.randrange(rank))
        levels[start:] = ["compressed"] + ["singleton"] * (rank - 1 - start)
    if case.chance(0.3):
        levels = _with_further_kinds(case, levels)
    order = case.rng.sample(range(rank), rank) if case.chance(0.6) else None
    widths = {"pos_bits": case.pick(32, 64), "crd_bits": case.pick(16, 32, 64)}
    return el.Format(levels, order, **widths if case.chance(0.1) else {})


def _with_further_kinds(case, levels):
    """An n:m level that any pattern fits has n = m."""
    levels = [
        case.pick(kind, "loose_compressed") if kind == "compressed" else kind for kind in levels
    ]
    if levels[0] == "dense" and case.chance(0.3):
        levels[0] = "batch"
    if levels[-1] != "singleton" and case.chance(0.7):
        is_full = set(levels[:-1]) <= {"dense", "batch"}
        levels[-1] = case.pick("ell", "3:3", "4:4") if is_full else "ell"
    return levels


def fitting_ratio(case, array, axis):
    """The tightest n:m level that holds the array's non-zeros along an axis."""
    m, lines = case.pick(2, 4, 4, 8), np.moveaxis(array != 0, axis, -1)
    groups = (lines[..., at : at + m].sum(-1) for at in range(0, lines.shape[-1], m))
    return f"{max([1, *(counts.max(initial=0) for counts in groups)])}:{m}"


def any_format(case, shape):
    format = exact_format(case, len(shape))
    if len(shape) == 2 and case.chance(0.15):
        return el.Format(("diagonal", "dense"), format.order)
    if case.chance(0.1) and "singleton" not in format.levels:
        return el.Format((*format.levels[:-1], "dense"), format.order)
    if case.chance(0.1) and "singleton" not in format.levels and not format.has_padding:
        block = [case.pick(*[n for n in (1, 2, 3, 4) if size % n == 0]) for size in shape]
        return el.Format(format.levels, format.order, block=block)
    return format


def in_scipy(case, array, kind):
    """As a user might have it: perhaps with stored zeros, duplicates and unsorted entries."""
    coords, data = np.argwhere(array), array[array != 0]
    if array.size and case.chance(0.3):
        extra = case.data.integers(0, array.shape, (case.pick(1, 5), array.ndim))
        ones = np.full(len(extra), array.dtype.kind in "if", array.dtype)
        coords = np.concatenate([coords, extra, extra])
        data = np.concatenate([data, ones, -ones if ones.any() else ones])
    if case.chance(0.3):
        order = case.data.permutation(len(data))
        coords, data = coords[order], data[order]
    coords = coords.T.astype(case.pick("int32", "int32", "int64"), order="C")
    if kind not in ("csr", "csc"):
        return sp.coo_array((data, tuple(coords)), array.shape).asformat(kind)
    major = int(kind == "csc")
    order = np.argsort(coords[major], kind="stable")
    starts = np.searchsorted(coords[major][order], np.arange(array.shape[major] + 1))
    arrays = data[order], coords[1 - major][order], starts.astype(coords.dtype)
    return getattr(sp, f"{kind}_array")(arrays, array.shape)


def storage(case, shape, dtype):
    """A way to hold arrays of this rank sparsely, which is the same for each that it is given."""
    if len(shape) == 2 and np.dtype(dtype) != "float16" and case.chance(0.5):
        kind = case.pick("csr", "csr", "csr", "csc", "csc", "coo")
        return lambda array: in_scipy(case, array, kind)
    format = any_format(case, shape)
    if case.chance(0.1):
        above, order = ["dense"] * (len(shape) - 1), format.order
        return lambda x: el.convert(
            x, el.Format([*above, fitting_ratio(case, x, order[-1])], order)
        )
    unblocked = el.Format(format.levels, format.order)
    return lambda array: el.convert(array, format if array.shape == shape else unblocked)
