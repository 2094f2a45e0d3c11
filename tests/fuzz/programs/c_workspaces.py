"""Nests that use overlapping stretches of one workspace as different types, against gcc."""

import numpy as np

from fuzz.programs.c_corners import compare_with_gcc

SIZE, LENGTH = 160, 24
TYPES = {"uint8_t": 1, "int8_t": 1, "int16_t": 2, "uint16_t": 2, "uint32_t": 4, "int64_t": 8}


def _stretch(case, types, count, earlier):
    """A pointer that has room for so many elements."""
    fitting = [text for text, room in earlier if room >= count]
    if fitting and case.chance(0.5):
        return case.pick(*fitting)
    type = case.pick(*(each for each in types if TYPES[each] * count <= SIZE))
    start = case.rng.randint(0, SIZE // TYPES[type] - count)
    earlier.append((f"(({type} *)&bytes[{start * TYPES[type]}])", count))
    return earlier[-1][0]


def _nest(case, types, earlier):
    rows, width = case.pick(1, 2, 3), case.pick(2, 3, 6)
    count, at = rows * width, f"(i * {width} + j)"
    a, b, c = (_stretch(case, types, count, earlier) for _ in range(3))
    place = case.pick(at, at, at, f"{count - 1} - {at}", f"j * {rows} + i", "j", f"y[j] % {count}")
    value = case.pick(
        f"y[{at}]",
        f"y[{at}]",
        f"{b}[{at}] + 1u",
        f"j > 0 && i < 2 ? {b}[{at} - 1] : 7",
        f"(uint32_t){b}[j] * (uint32_t){c}[{at}]",
        f"{b}[{at} / 2]",
    )
    statement = case.pick(
        *[f"{a}[{place}] = {value};"] * 3,
        f"{a}[{place}] ^= {value};",
        f"y[{at}] += {a}[{place}];",
        f"if ({case.pick('j < 2', 'j != 1', 'y[j] & 1', 'n > 2')}) {a}[{place}] = {value};",
        f"{a}[{at}] = 0; for (int k = 0; k < 2; k++) {a}[{at}] += (uint8_t){b}[k];",
    )
    if case.chance(0.15):
        fused = f"int i = f / {width}, j = f % {width};"
        return f"for (int f = 0; f < {count}; f++) {{ {fused} {statement} }}"
    if case.chance(0.1):
        return case.pick(
            f"{a}[1] ^= y[0];", f"memmove({a}, {b}, {count});", f"memset({a}, 1, 8);" * (count > 7)
        )
    limit = case.pick(*[width] * 6, f"n && j < {width}")
    return f"for (int i = 0; i < {rows}; i++) for (int j = 0; j < {limit}; j++) {{ {statement} }}"


def check(case):
    types, earlier = [*case.rng.sample(list(TYPES), case.pick(1, 2, 3)), "int16_t"], []
    nests = [_nest(case, types, earlier) for _ in range(case.rng.randint(2, 7))]
    if case.chance(0.3):
        first, last = sorted(case.rng.sample(range(len(nests) + 1), 2))
        head = case.pick("for (int t = 0; t < n; t++)", "if (n > 2)", "for (int t = 0; t < 2; t++)")
        nests[first:last] = [f"{head} {{", *nests[first:last], "}"]
    declaration = case.pick(
        "uint8_t *bytes = (uint8_t *)given;",
        "uint8_t *bytes = (uint8_t *)given;",
        f"static uint8_t bytes[{SIZE}] __attribute__((aligned(8))) = {{1, 2, 3}};",
        f"uint64_t words[{SIZE // 8}] = {{5}}; uint8_t *bytes = (uint8_t *)words;",
    )
    kind, dtype = case.pick(("void", "uint8"), ("uint8_t", "uint8"), ("uint16_t", "uint16"))
    lines = ["#include <stdint.h>", "#include <string.h>"]
    lines += [f"void f(int n, {kind} *given, uint32_t *y) {{", declaration, *nests, "}"]
    each_args = [
        [
            np.int32(n),
            case.data.integers(0, 256, SIZE, "uint8").view(dtype),
            case.data.integers(0, 999, LENGTH, "uint32"),
        ]
        for n in (3, 1, 4)
    ]
    compare_with_gcc(case, "\n".join(lines), each_args)
