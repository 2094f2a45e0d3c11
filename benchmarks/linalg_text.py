"""Kernels as `linalg.generic` text, for inputs of given shapes. Two contenders compile them."""

CSR = (
    "#sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed), "
    "posWidth = 32, crdWidth = 32 }>"
)


def type_of(x, shape=None):
    encoding = f", {CSR}" if hasattr(x, "nnz") else ""
    sizes = "".join(f"{size}x" for size in shape or x.shape)
    return f"tensor<{sizes}f32{encoding}>"


def _maps(*indices):
    maps = ", ".join(f"affine_map<(i, j, k) -> ({each})>" for each in indices)
    return f'indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", "reduction"]'


def matmul(A, B):
    a, b, c = type_of(A), type_of(B), type_of(A, (A.shape[0], B.shape[1]))
    return f"""
func.func @kernel(%A: {a}, %B: {b}) -> {c} {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {c}
  %start = linalg.fill ins(%zero : f32) outs(%empty : {c}) -> {c}
  %C = linalg.generic {{{_maps("i, k", "k, j", "i, j")}}}
      ins(%A, %B : {a}, {b}) outs(%start : {c}) {{
  ^bb0(%a: f32, %b: f32, %total: f32):
    %product = arith.mulf %a, %b : f32
    %sum = arith.addf %total, %product : f32
    linalg.yield %sum : f32
  }} -> {c}
  return %C : {c}
}}
"""


def sddmm(S, A, B):
    s, a, b = map(type_of, (S, A, B))
    return f"""
func.func @kernel(%S: {s}, %A: {a}, %B: {b}) -> {s} {{
  %empty = tensor.empty() : {s}
  %P = linalg.generic {{{_maps("i, j", "i, k", "j, k", "i, j")}}}
      ins(%S, %A, %B : {s}, {a}, {b}) outs(%empty : {s}) {{
  ^bb0(%s: f32, %a: f32, %b: f32, %total: f32):
    %product = arith.mulf %a, %b : f32
    %sampled = arith.mulf %s, %product : f32
    %sum = arith.addf %total, %sampled : f32
    linalg.yield %sum : f32
  }} -> {s}
  return %P : {s}
}}
"""
