"""Matched BLAS calls on NaNs, infinities and numbers near the ends of the range, against gcc.

The data is small whole numbers times powers of two, so that no sum rounds in any order.
"""

import numpy as np
from helpers.gcc_oracle import call_c, compile_c
from helpers.matched import DTYPES, NESTS, SIDE, kernel_text

import einloom as el

# For each routine with an `alpha`, the operands that it multiplies.
_FACTORS = {"gemm": "AB", "syrk": "AA", "syr2k": "AB", "gemv": "Ax", "ger": "xy", "dot": "xy"}
_FACTORS |= {"axpy": "x", "scal": "x"}


def _nest(case, name):
    text = NESTS[name]
    if name == "dot":
        text = text.replace("+ x[j]", "+ alpha * x[j]")
    if "alpha * " in text and "syr2k" not in name:
        start, _, product = text[:-1].partition("alpha * ")
        grouped = case.pick("alpha * {}", "alpha * ({})", "{} * alpha", "{}", "2 * {} * alpha")
        text = f"{start}{grouped.format(product)};"
    return text


def _plain(case, dtype):
    def whole(*shape):
        return case.data.choice([0, 0, 1, -1], shape).astype(dtype)

    data = {name: whole(SIDE, SIDE) for name in "ABC"} | {name: whole(2 * SIDE) for name in "xy"}
    np.fill_diagonal(data["A"], case.data.choice([1, -1], SIDE))
    return {"alpha": np.array(case.pick(1, -1, 2, 0.5, 0), dtype), **data}


def _with_specials(case, data):
    for _ in range(case.pick(1, 1, 3)):
        array = data[case.pick(*"AABBCxxy", "alpha")]
        corner = case.rng.randrange(11)
        at = [case.pick(corner, case.rng.randrange(11)) for _ in array.shape]
        array[(*at,)] = case.pick(np.nan, np.inf, -np.inf)


def _rescale(case, routine, data):
    """In such a way that the exact result stays what it was."""
    floats = np.finfo(data["A"].dtype)
    if routine in ("trsm", "trsv"):
        row, scale = case.rng.randrange(11), 2.0 ** case.pick(floats.minexp - 6, floats.maxexp - 9)
        for name in "ABx":
            data[name][row] *= scale
    elif len(factors := _FACTORS.get(routine, "")) == 2:
        big = case.pick(1, -1) * floats.maxexp * 5 // 8
        powers = case.pick((-big, big, 0), (big, big, -big), (-big, big, big), (big, -big, big))
        powers = (*powers[:2], powers[1]) if factors == "AA" else powers
        for name, power in dict(zip(["alpha", *factors], powers, strict=True)).items():
            data[name] *= 2.0**power
        result = {"gemv": "y", "ger": "A"}.get(routine, "C")
        data[result][...] = 0
        return abs(sum(powers)) < floats.maxexp - 12
    return True


def check(case):
    name, real = case.pick(*NESTS), case.pick("float", "double")
    routine = name.partition("_")[0]
    case.note(text := kernel_text(nest := _nest(case, name), real))
    may_scale = not name.endswith("unit") and (routine not in _FACTORS or "alpha" in nest)
    found = el.match(el.parse(text, "c"))
    assert found.matches, "nothing was matched"
    ours, theirs = el.build(found.schedule), compile_c(text).f
    for _ in range(12):
        data, is_scaled = _plain(case, DTYPES[real]), may_scale and case.chance(0.4)
        if not is_scaled:
            _with_specials(case, data)
        elif not _rescale(case, routine, data):
            continue
        sizes = [case.pick(11, 12, 16), case.pick(16, 17, 20), case.pick(3, 11)]
        args = [*map(np.int32, sizes), data.pop("alpha")[()], *data.values()]
        call_c(theirs, *(after := [each.copy() for each in args]))
        # Where the loops' own products overflow or vanish, a call may do better.
        if not (is_scaled and routine == "gemv" and not 0 < abs(after[-1]).max() < np.inf):
            case.expect(ours, args, None, after)
