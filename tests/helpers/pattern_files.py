"""A product in C, and patterns for it in each kind of file."""

PROGRAM = """#include <stdint.h>
void product(int l, int m, int n, const IN *x, const IN *y, OUT *z) {
  for (int i = 0; i < l; i++)
    for (int j = 0; j < m; j++) {
      z[i * m + j] = 0;
      for (int k = 0; k < n; k++) z[i * m + j] += x[i * n + k] * y[k * m + j];
    }
}
"""
TABLEGEN = """def MACPat : Store<FAdd<FMul<Load<A>, Load<B>>, Load<C>>, C>;
// indices are j, k, l, ...
def LA : ReadAccess<A, [k]>;
def LB : ReadAccess<B, [k, j]>;
def LC : ReadAccess<C, [j]>;
def SC : WriteAccess<C, [j]>;
def Tile : MPattern<MACPat, Fixed<[6, 4]>, [LA, LB, LC, SC]
  , Emitter<"tile", [C, A, B, empty, strideB]>>;
"""
OF_INTEGERS = (
    TABLEGEN.replace(
        "FAdd<FMul<Load<A>, Load<B>>", "Add<Mul<SExt<Load<A, i16>>, SExt<Load<B, i16>>>"
    )
    .replace("Fixed<[6, 4]>", "Parametrized<2>")
    .replace("strideB", "strideB, sizeJ, sizeK")
)
SCRIPT = """import einloom as el
from einloom import tir as T
raise SystemExit("never run")

@T.prim_func
def meaning(C: T.Buffer((6,)), A: T.Buffer((4,)), B: T.Buffer((4, 6))):
    for j, k in T.grid(6, 4):
        C[j] += A[k] * B[k, j]

@T.prim_func
def call(C: T.Buffer((6,)), A: T.Buffer((4,)), b: T.handle):
    stride = T.int64()
    B = T.match_buffer(b, (4, 6), strides=[stride, 1])
    T.call_extern("void", "tile", C.data, A.data, B.data, stride)

tile = el.Pattern(meaning, call, name="Tile")
"""
