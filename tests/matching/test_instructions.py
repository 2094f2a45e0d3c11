"""Patterns that end in an instruction, and the checks that keep bad intrinsics from LLVM."""

import numpy as np
import pytest
from helpers.matched import names

import einloom as el
from einloom.backends.cpu.target import host

# For each: its set, its operands' types, a CPU that has it, and its name in assembly.
INSTRUCTIONS = {
    "vpdpbusd": ("vnni", "uint8", "int8", "cascadelake", "vpdpbusd"),
    "vpdpwssd": ("vnni", "int16", "int16", "cascadelake", "vpdpwssd"),
    "pmaddwd": ("avx2", "int16", "int16", "haswell", "pmaddwd"),
    "neon_sdot": ("dotprod", "int8", "int8", "neoverse-n1", "sdot"),
    "neon_udot": ("dotprod", "uint8", "uint8", "neoverse-n1", "udot"),
    "tdpbuud": ("amx", "uint8", "uint8", "sapphirerapids", "tdpbuud"),
}
PRODUCT = """void f(int m, int n, int k, LEFT a[m][k], RIGHT b[k][n], int c[m][n]) {
  for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) for (int p = 0; p < k; p++)
    c[i][j] = c[i][j] + a[i][p] * b[p][j];
}"""
ONE_ROW = PRODUCT.replace("for (int i = 0; i < m; i++)", "int i = 0;")
CHANGES = {
    "sign": ("] + a", "] - a"),
    "cast": ("a[i][p] * b[p][j]", "(short)(a[i][p] * b[p][j])"),
    "signedness": ("* b[p][j]", "* (OTHER)b[p][j]"),
    "index": ("b[p][j];", "b[p][j / 2];"),
    "bound": ("p < k", "p < j"),
}
PATTERNS = [
    *INSTRUCTIONS,
    "vpdpbusd_vector",
    "pmaddwd_vector",
    "neon_sdot_vector",
    "neon_udot_vector",
]


def source(pattern, change=("", "")):
    _, left, right, *_ = INSTRUCTIONS[pattern.removesuffix("_vector")]
    text = (ONE_ROW if pattern.endswith("_vector") else PRODUCT).replace(*change)
    other = "uint8" if right == "int8" else "int8"
    types = {"LEFT": f"{left}_t", "RIGHT": f"{right}_t", "OTHER": f"{other}_t"}
    return el.parse(text, "c", defines=types)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_instruction_is_used(pattern):
    group, left, right, cpu, mnemonic = INSTRUCTIONS[pattern.removesuffix("_vector")]
    found = el.match(source(pattern), group)
    assert names(found) == [pattern]
    assert mnemonic in el.build(found.schedule, target=cpu, auto=False).source("asm")
    with pytest.raises(el.Error, match="which nehalem lacks"):
        el.build(found.schedule, target="nehalem")

    features = {"vnni": "avx512vnni", "dotprod": "dotprod", "amx": "amx-int8", "avx2": "avx2"}
    runs = host().has(features[group])
    run = el.build(found.schedule) if runs else el.interpret(found.schedule.mod)
    rng, rows = np.random.default_rng(0), 1 if pattern.endswith("_vector") else 17
    a, b = (rng.integers(0, 256, shape) for shape in [(rows, 66), (66, 19)])
    a, b, c = a.astype(left), b.astype(right), np.ones((rows, 19), "int32")
    run(rows, 19, 66, a, b, c)
    np.testing.assert_array_equal(c, a.astype("int32") @ b + 1)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("detail", CHANGES)
def test_a_near_miss_does_not_match(pattern, detail):
    found = el.match(source(pattern, CHANGES[detail]), pattern)
    assert not found.matches and found.misses


def calling(statement):
    head = '@T.prim_func\ndef f(X: T.Buffer((4,), "int32"), n: T.int32):\n    '
    return el.parse(head + statement, "script")


def test_scalars_and_vectors():
    run = el.build(
        calling(
            'X[0] = T.call_llvm_intrin("int32", "llvm.bswap.i32", n); T.vstore(X[2], '
            'T.call_llvm_intrin("int32x2", "llvm.ctpop.v2i32", T.vload(X[n], "int32x2")))'
        )
    )
    x = np.array([0, 7, 255, 0], "int32")
    run(x, 1)
    assert x.tolist() == [1 << 24, 7, 3, 8]
    with pytest.raises(el.BoundsError):
        run(x, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('"llvm.no.such", n', "no intrinsic called llvm.no.such"),
        ('"llvm.bswap.i32", n, n', "doesn't have these types"),
        ('"llvm.x86.sse42.crc32.32.32", n, n', "x86-64 has no instruction"),
        ('"llvm.aarch64.crc32w", n, n', "x86-64 has no instruction"),
        ('"llvm.a b", n', "not the name of an intrinsic"),
        ('"llvm.ctpop.i32", T.vload(X[0], "int8x3")', "not a vector of whole elements"),
    ],
)
def test_a_bad_intrinsic_is_an_error(call, message):
    with pytest.raises(el.Error, match=message):
        module = calling(f'X[0] = T.call_llvm_intrin("int32", {call})')
        el.build(module, target="x86-64").source("asm")
