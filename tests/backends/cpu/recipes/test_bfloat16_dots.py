"""Products of bfloat16, on instructions that are spelled out as Intel's manual defines them."""

import re
from dataclasses import astuple, dataclass

import numpy as np
import pytest

import einloom as el
from einloom.backends.cpu import externals, target
from einloom.backends.cpu.runtime import llvm

bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
pytestmark = pytest.mark.skipif(target.host().architecture != "x86_64", reason="needs x86")

STRICT = {"strict": True}
FLOATS, WORDS = "<16 x float>", "<16 x i32>"
# Each half of a pair is one fused multiply-add, which reads and writes subnormal numbers as zero.
DEFINITIONS = f"""
define internal {FLOATS} @flushed({WORDS} %x) {{
%exponent = and {WORDS} %x, splat (i32 2139095040)
%is_small = icmp eq {WORDS} %exponent, zeroinitializer
%kept = select <16 x i1> %is_small, {WORDS} zeroinitializer, {WORDS} %x
%result = bitcast {WORDS} %kept to {FLOATS}
ret {FLOATS} %result
}}
define internal {FLOATS} @half({FLOATS} %sums, {WORDS} %a, {WORDS} %b) {{
%x = call {FLOATS} @flushed({WORDS} %a)
%y = call {FLOATS} @flushed({WORDS} %b)
%total = call {FLOATS} @llvm.fma({FLOATS} %x, {FLOATS} %y, {FLOATS} %sums)
%bits = bitcast {FLOATS} %total to {WORDS}
%result = call {FLOATS} @flushed({WORDS} %bits)
ret {FLOATS} %result
}}
define internal {FLOATS} @pairs({FLOATS} %sums, <32 x bfloat> %x, <32 x bfloat> %y) noinline {{
%a = bitcast <32 x bfloat> %x to {WORDS}
%b = bitcast <32 x bfloat> %y to {WORDS}
%a1 = and {WORDS} %a, splat (i32 -65536)
%b1 = and {WORDS} %b, splat (i32 -65536)
%a0 = shl {WORDS} %a, splat (i32 16)
%b0 = shl {WORDS} %b, splat (i32 16)
%first = call {FLOATS} @half({FLOATS} %sums, {WORDS} %a1, {WORDS} %b1)
%result = call {FLOATS} @half({FLOATS} %first, {WORDS} %a0, {WORDS} %b0)
ret {FLOATS} %result
}}
""".replace("<32 x bfloat>", WORDS)


@dataclass(frozen=True)
class Zen4(target.CpuTarget):
    """Is scheduled as a CPU with the instruction, and compiled for this one."""

    def has(self, feature):
        added = feature in ("avx512bw", "avx512vl", "avx512bf16")
        return feature != "amx-bf16" and (added or super().has(feature))


@pytest.fixture
def listings(monkeypatch):
    """Makes this CPU seem to have `vdpbf16ps`, and collects the assembly that one would run."""
    compile_text, found, machine = llvm.object_code, [], Zen4(*astuple(target.host()))

    def object_code(text, cpu, **options):
        if "dpbf16ps.512" in text:
            found.append(llvm.assembly(text, target.resolve("znver4")))
            text = text.replace("@llvm.x86.avx512bf16.dpbf16ps.512", "@pairs") + DEFINITIONS
        return compile_text(text.replace("<32 x bfloat>", WORDS), cpu, **options)

    monkeypatch.setattr(llvm, "object_code", object_code)
    monkeypatch.setattr(target, "host", lambda: machine)
    return found


def drawn(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(bfloat16)


def assert_is_product(result, a, b):
    a, b = a.astype(np.float64), b.astype(np.float64)
    with np.errstate(invalid="ignore"):
        exact, bound = a @ b, 1e-5 * abs(a) @ abs(b) + 1e-43
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~is_finite], exact[~is_finite])
    assert (abs(result[is_finite] - exact[is_finite]) <= bound[is_finite]).all()


@pytest.mark.parametrize(("m", "k", "n"), [(71, 22, 128), (9, 70, 48)])
def test_a_layer_keeps_its_smallest_numbers(listings, m, k, n):
    torch = pytest.importorskip("torch")
    weight = drawn(k, n)
    weight[:, 1] *= bfloat16(2.0**-50)
    weight[:, -1] *= bfloat16(1e-39)

    def tensor(array):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)

    held, x = torch.nn.Parameter(tensor(weight), False), drawn(m, k)
    torch.compiler.reset()
    run = torch.compile(lambda x: x.float() @ held.float(), backend="einloom", options=STRICT)
    x[1, 0], x[3, -1], x[4] = np.inf, np.nan, 0
    for scale in (1, 2.0**-45, 2.0**-80, 1e-39):
        x[-1] = drawn(k) * bfloat16(scale)
        assert_is_product(run(tensor(x)).numpy(), x, weight)
    (listing,) = listings
    loop = next(block for block in re.split(r"\n\.LBB|\tj", listing) if "vdpbf16ps" in block)
    assert loop.count("vdpbf16ps") == (24 if n == 128 else 8)
    assert not re.search(r"zmm\d+, .*\)", loop)  # the totals stay in registers


def test_a_model_of_any_length(listings):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    torch.compiler.reset()
    model = torch.nn.Sequential(torch.nn.Linear(40, 96), torch.nn.ReLU()).bfloat16()
    fast = torch.compile(model, backend="einloom", options=STRICT, dynamic=True)
    with torch.no_grad():
        for shape in [(3, 50, 40), (2, 5, 40)]:
            x = torch.randn(shape).bfloat16()
            torch.testing.assert_close(fast(x), model(x), rtol=2**-7, atol=1e-3)
    assert listings


TILES = f"""
@tiles = internal global [3 x [16 x {WORDS}]] zeroinitializer
define internal void @x86.ldtilecfg(ptr %layout) {{ ret void }}
define internal void @x86.tilerelease() {{ ret void }}
define internal void @x86.tileloadd64(i8 %tile, ptr %from, i64 %step) {{
%to = getelementptr [1024 x i8], ptr @tiles, i8 %tile
call void @llvm.memcpy(ptr %to, ptr %from, i64 1024, i1 false)
ret void
}}
define internal void @x86.tilestored64(i8 %tile, ptr %to, i64 %step) {{
%from = getelementptr [1024 x i8], ptr @tiles, i8 %tile
call void @llvm.memcpy(ptr %to, ptr %from, i64 1024, i1 false)
ret void
}}
define internal void @x86.tdpbf16ps(i8 %c, i8 %a, i8 %b) {{
start:
br label %step
step:
%n = phi i64 [0, %start], [%next, %step]
%row = udiv i64 %n, 16
%term = urem i64 %n, 16
%total = getelementptr [16 x {WORDS}], ptr @tiles, i8 %c, i64 %row
%left = getelementptr [256 x i32], ptr @tiles, i8 %a, i64 %n
%right = getelementptr [16 x {WORDS}], ptr @tiles, i8 %b, i64 %term
%pair = load <1 x i32>, ptr %left, align 1
%x = shufflevector <1 x i32> %pair, <1 x i32> poison, {WORDS} zeroinitializer
%y = load {WORDS}, ptr %right, align 1
%old = load {FLOATS}, ptr %total, align 1
%new = call {FLOATS} @pairs({FLOATS} %old, {WORDS} %x, {WORDS} %y)
store {FLOATS} %new, ptr %total, align 1
%next = add i64 %n, 1
%more = icmp ult i64 %next, 256
br i1 %more, label %step, label %end
end:
ret void
}}
"""
PRODUCT = """
@T.prim_func
def f(A: T.Buffer((17, 66), "bfloat16"), B: T.Buffer((66, 19), "bfloat16"), C: T.Buffer((17, 19))):
    for i, j, p in T.grid(17, 19, 66):
        C[i, j] += T.float32(A[i, p]) * T.float32(B[p, j])
"""


def test_amx_keeps_the_smallest_numbers(monkeypatch):
    sch = el.match(el.parse(PRODUCT, "script"), "amx").schedule
    assert "tdpbf16ps" in el.build(sch, target="sapphirerapids", auto=False).source("asm")
    compile_text, texts = llvm.object_code, []

    def object_code(text, cpu, **options):
        if "tdpbf16ps" in text:
            texts.append(text := text.replace("@llvm.x86.", "@x86.") + DEFINITIONS + TILES)
        return compile_text(text, cpu, **options)

    monkeypatch.setattr(llvm, "object_code", object_code)
    monkeypatch.setattr(externals, "check_intrinsics", lambda *_: None)
    monkeypatch.setattr(externals, "check_features", lambda *_: None)
    run, a, b = el.build(sch), drawn(17, 66), drawn(66, 19)
    for left, right in [(1, 1), (1e-39, 1e10), (1e10, 1e-39), (2.0**-65, 2.0**-65)]:
        x, y = a * bfloat16(left), b * bfloat16(right)
        run(x, y, result := np.zeros((17, 19), np.float32))
        assert_is_product(result, x, y)
    assert texts
