"""The sparse_tensor dialect."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.mlir_programs import check, ints, parse, printed, sparse_ints

import einloom as el

BLOCKS = "i floordiv 2 : dense, j floordiv 3 : compressed"
LAYOUTS = {
    "map = (i, j) -> (j : dense, i : compressed), posWidth = 8, crdWidth = 16,": el.Format(
        ["dense", "compressed"], (1, 0), pos_bits=8, crd_bits=16
    ),
    'dimLevelType = ["compressed", "compressed"], dimOrdering = affine_map<(i,j) -> (j,i)>, '
    "pointerBitWidth = 64, indexBitWidth = 0": el.Format(
        ["compressed", "compressed"], (1, 0), pos_bits=64, crd_bits=32
    ),
    'lvlTypes = ["compressed-nu", "singleton"]': el.Format(
        ["compressed", "singleton"], pos_bits=32, crd_bits=32
    ),
    f"map = (i, j) -> ({BLOCKS}, j mod 3 : dense, i mod 2 : dense)": el.Format(
        ["dense", "compressed"], pos_bits=32, crd_bits=32, block=(2, 3)
    ),
}


@pytest.mark.parametrize("encoding", LAYOUTS)
def test_encodings(encoding):
    text = f"""
    !S = tensor<4x6xf32, #sparse_tensor.encoding<{{ {encoding} }}>>
    func.func @f(%d: tensor<4x6xf32>, %x: tensor<6xf32>, %y: tensor<4xf32>)
        -> (!S, tensor<4xf32>) {{
      %s = sparse_tensor.convert %d : tensor<4x6xf32> to !S
      %r = linalg.matvec ins(%s, %x : !S, tensor<6xf32>) outs(%y : tensor<4xf32>) -> tensor<4xf32>
      return %s, %r : !S, tensor<4xf32>
    }}"""
    d, x, y = sparse_ints(4, 6), ints(6), ints(4)
    func = check(text, [d, x, y], [d, d @ x + y], generic=False)
    assert func.results[0].format == LAYOUTS[encoding]


A = np.array([0, 1, 0, 3, 4, 0], "float32")
B = np.array([5, 6, 0, 0, 4, 0], "float32")
DIFFERENCE = "{ ^bb0(%p: f32, %q: f32): %d = arith.subf %p, %q : f32 sparse_tensor.yield %d : f32 }"
NEGATIVE = "{ ^bb0(%p: f32): %n = arith.negf %p : f32 sparse_tensor.yield %n : f32 }"
BINARY = "sparse_tensor.binary %x, %y : f32, f32 to f32"
UNARY = "sparse_tensor.unary %x : f32 to f32"


@pytest.mark.parametrize(
    "body,entries",
    [
        ("arith.mulf %x, %y : f32", {1: 6, 4: 16}),
        ("arith.subf %x, %y : f32", {0: -5, 1: -5, 3: 3, 4: 0}),
        ("arith.addf %x, %nine : f32", dict(enumerate(A + 9))),
        (f"{BINARY} overlap = {DIFFERENCE} left = {{}} right = {{}}", {1: -5, 4: 0}),
        (f"{BINARY} overlap = {{}} left = identity right = {NEGATIVE}", {0: -5, 3: 3}),
        (f"{BINARY} overlap = {DIFFERENCE} left = {{}} right = identity", {0: 5, 1: -5, 4: 0}),
        (f"{UNARY} present = {NEGATIVE} absent = {{}}", {1: -1, 3: -3, 4: -4}),
        (
            f"{UNARY} present = {{}} absent = {{ sparse_tensor.yield %nine : f32 }}",
            {0: 9, 2: 9, 5: 9},
        ),
        (
            "sparse_tensor.select %x : f32 { ^bb0(%p: f32): %two = arith.constant 2.0 : f32 "
            "%big = arith.cmpf ogt, %p, %two : f32 sparse_tensor.yield %big : i1 }",
            {3: 3, 4: 4},
        ),
    ],
)
def test_which_entries_a_body_makes(body, entries):
    text = f"""
    !V = tensor<6xf32, #SV>
    func.func @f(%a: !V, %b: !V) -> !V {{
      %nine = arith.constant 9.0 : f32
      %e = tensor.empty() : !V
      %r = linalg.generic {{indexing_maps = [#id1, #id1, #id1], iterator_types = ["parallel"]}}
          ins(%a, %b : !V, !V) outs(%e : !V) {{
      ^bb0(%x: f32, %y: f32, %unused: f32):
        %v = {body}
        linalg.yield %v : f32
      }} -> !V
      return %r : !V
    }}"""
    args = [el.convert(each, "csf") for each in (A, B)]
    func = check(text, args, [np.array([entries.get(i, 0) for i in range(6)])])
    assert el.build(func)(*args).coordinates(0).tolist() == list(entries)


def test_a_custom_reduction_sees_only_stored_entries():
    text = """
    func.func @f(%a: tensor<?x?xf64, #CSR>, %o: tensor<?xf64>) -> tensor<?xf64> {
      %one = arith.constant 1.0 : f64
      %r = linalg.generic {indexing_maps = [#id2, affine_map<(i, j) -> (i)>],
                           iterator_types = ["parallel", "reduction"]}
          ins(%a : tensor<?x?xf64, #CSR>) outs(%o : tensor<?xf64>) {
      ^bb0(%x: f64, %total: f64):
        %v = sparse_tensor.reduce %x, %total, %one : f64 {
        ^bb0(%p: f64, %q: f64):
          %m = arith.mulf %p, %q : f64
          sparse_tensor.yield %m : f64
        }
        linalg.yield %v : f64
      } -> tensor<?xf64>
      return %r : tensor<?xf64>
    }"""
    a = sp.csr_array([[2.0, 0, 3], [0, 0, 0], [0, -4, 0]])
    check(text, [a, np.ones(3)], [np.array([6, 1, -4])])


def test_moving_entries():
    text = """
    func.func @f(%a: tensor<4x6xf32, #CSR>, %d: tensor<4x2xf32>)
        -> (tensor<4x8xf32, #DCSR>, tensor<24xf32, #SV>, tensor<2x3xf32, #CSR>, index) {
      %c = sparse_tensor.concatenate %a, %d {dimension = 1 : index}
          : tensor<4x6xf32, #CSR>, tensor<4x2xf32> to tensor<4x8xf32, #DCSR>
      %f = tensor.collapse_shape %a [[0, 1]] : tensor<4x6xf32, #CSR> into tensor<24xf32, #SV>
      %s = tensor.extract_slice %a[1, 0] [2, 3] [1, 2]
          : tensor<4x6xf32, #CSR> to tensor<2x3xf32, #CSR>
      %n = sparse_tensor.number_of_entries %c : tensor<4x8xf32, #DCSR>
      return %c, %f, %s, %n
          : tensor<4x8xf32, #DCSR>, tensor<24xf32, #SV>, tensor<2x3xf32, #CSR>, index
    }"""
    a, d = sparse_ints(4, 6), sparse_ints(4, 2)
    both = np.hstack([a, d])
    check(text, [sp.csr_array(a), d], [both, a.ravel(), a[1:3, ::2], np.count_nonzero(both)])


ASSEMBLE = """
func.func @f(%pos: tensor<?xi32>, %crd: tensor<?xi32>, %values: tensor<?xf32>)
    -> tensor<2x3xf32, #CSR> {
  %s = sparse_tensor.assemble (%pos, %crd), %values
      : (tensor<?xi32>, tensor<?xi32>), tensor<?xf32> to tensor<2x3xf32, #CSR>
  return %s : tensor<2x3xf32, #CSR>
}"""


def test_assemble():
    args = [
        np.array([0, 1, 3, 9], "i4"),
        np.array([2, 1, 0, 7], "i4"),
        np.array([5, 6, 7, 8], "f4"),
    ]
    check(ASSEMBLE, args, [np.array([[0, 0, 5], [7, 6, 0]])], generic=False)


@pytest.mark.parametrize(
    "positions,coordinates",
    [
        ([0, 1], [0]),
        ([0, 2, 1], [0, 1]),
        ([0, 1, 2], [0, 3]),
        ([0, 1, 2], [0, -1]),
        ([0, 1, 9], [0]),
        ([], []),
    ],
)
def test_assemble_checks_its_arrays(positions, coordinates):
    with pytest.raises(el.ArgumentError, match="corrupt"):
        el.build(parse(ASSEMBLE))(np.array(positions, "i4"), np.array(coordinates, "i4"), ints(2))


def test_disassemble():
    text = """
    func.func @f(%s: tensor<2x3xf32, #COO>) -> (tensor<3x2xi32>, tensor<3xf32>, index) {
      %p = tensor.empty() : tensor<2xi32>
      %c = arith.constant dense<-1> : tensor<3x2xi32>
      %v = tensor.empty() : tensor<3xf32>
      %r:6 = sparse_tensor.disassemble %s : tensor<2x3xf32, #COO>
          out_lvls(%p, %c : tensor<2xi32>, tensor<3x2xi32>) out_vals(%v : tensor<3xf32>)
          -> (tensor<2xi32>, tensor<3x2xi32>), tensor<3xf32>, (i32, i64), index
      return %r#1, %r#2, %r#5 : tensor<3x2xi32>, tensor<3xf32>, index
    }"""
    s = sp.coo_array(np.array([[0, 0, 5], [7, 0, 0]], "f4"))
    expected = [np.array([[0, 2], [1, 0], [-1, -1]]), np.array([5, 7, 0]), 2]
    check(text, [s], expected, generic=False)
    with pytest.raises(el.ArgumentError, match="can't hold"):
        el.build(parse(text))(sp.coo_array(np.ones((2, 3), "f4")))


def test_writing_through_the_values():
    text = """
    #OLD = #sparse_tensor.encoding<{ dimLevelType = ["compressed"] }>
    func @f() -> (tensor<6xf32>, tensor<6xf32>) {
      %c0 = constant 0 : index
      %c1 = constant 1 : index
      %d = constant dense<[0.0, 1.0, 0.0, 3.0, 4.0, 0.0]> : tensor<6xf32>
      %x = sparse_tensor.convert %d : tensor<6xf32> to tensor<6xf32, #OLD>
      %pos = sparse_tensor.pointers %x, %c0 : memref<?xindex>
      %crd = sparse_tensor.indices %x, %c0 : tensor<6xf32, #OLD> to memref<?xi32>
      %values = sparse_tensor.values %x : memref<?xf32>
      %first = memref.load %pos[%c0] : memref<?xindex>
      %last = memref.load %pos[%c1] : memref<?xindex>
      scf.for %p = %first to %last step %c1 {
        %i = memref.load %crd[%p] : memref<?xi32>
        %w = sitofp %i : i32 to f32
        %v = memref.load %values[%p] : memref<?xf32>
        %s = mulf %v, %w : f32
        memref.store %s, %values[%p] : memref<?xf32>
      }
      %once = sparse_tensor.convert %x : tensor<6xf32, #OLD> to tensor<6xf32>
      linalg.negf ins(%values : memref<?xf32>) outs(%values : memref<?xf32>)
      %twice = sparse_tensor.convert %x : tensor<6xf32, #OLD> to tensor<6xf32>
      return %once, %twice : tensor<6xf32>, tensor<6xf32>
    }"""
    check(text, [], [A * np.arange(6), -A * np.arange(6)], generic=False)


def test_foreach_and_insert():
    text = """
    func.func @f(%a: tensor<3x4xf32, #CSC>) -> (tensor<4x3xf32, #CSR>, f32) {
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty() : tensor<4x3xf32, #CSR>
      %r:2 = sparse_tensor.foreach in %a init(%e, %zero)
          : tensor<3x4xf32, #CSC>, tensor<4x3xf32, #CSR>, f32 -> tensor<4x3xf32, #CSR>, f32 do {
      ^bb0(%i: index, %j: index, %v: f32, %t: tensor<4x3xf32, #CSR>, %before: f32):
        %u = tensor.insert %v into %t[%j, %i] : tensor<4x3xf32, #CSR>
        %shifted = arith.addf %before, %before : f32
        %next = arith.addf %shifted, %v : f32
        sparse_tensor.yield %u, %next : tensor<4x3xf32, #CSR>, f32
      }
      %t = sparse_tensor.load %r#0 hasInserts : tensor<4x3xf32, #CSR>
      return %t, %r#1 : tensor<4x3xf32, #CSR>, f32
    }"""
    a = sp.csc_array(sparse_ints(3, 4))
    check(text, [a], [a.T, np.polyval(a.data, 2)])


def test_printing(capsys):
    text = f"""
    #B = #sparse_tensor.encoding<{{ map = (i, j) -> ({BLOCKS}, j mod 3 : dense, i mod 2 : dense) }}>
    func.func @main() {{
      %c = arith.constant sparse<[[0, 3], [1, 0], [1, 3]], [1.5, 0.0, -2.0]> : tensor<2x6xf64>
      %coo = sparse_tensor.convert %c : tensor<2x6xf64> to tensor<?x?xf64, #COO>
      sparse_tensor.print %coo : tensor<?x?xf64, #COO>
      %d = sparse_tensor.convert %coo : tensor<?x?xf64, #COO> to tensor<2x6xf64>
      %b = sparse_tensor.convert %d : tensor<2x6xf64> to tensor<2x6xf64, #B>
      sparse_tensor.print %b : tensor<2x6xf64, #B>
      return
    }}"""
    assert printed(text, capsys).splitlines() == [
        *("---- Sparse Tensor ----", "nse = 3", "dim = ( 2, 6 )", "lvl = ( 2, 6 )"),
        *("pos[0] : ( 0, 3 )", "crd[0] : ( 0, 3, 1, 0, 1, 3 )", "values : ( 1.5, 0, -2 )", "----"),
        *("---- Sparse Tensor ----", "nse = 6", "dim = ( 2, 6 )", "lvl = ( 1, 2, 3, 2 )"),
        *("pos[1] : ( 0, 1 )", "crd[1] : ( 1 )", "values : ( 1.5, -2, 0, 0, 0, 0 )", "----"),
    ]


def test_a_file_is_read_at_each_call(tmp_path, monkeypatch):
    text = """
    func.func private @getTensorFilename(index) -> !llvm.ptr
    func.func @f() -> tensor<?x3xf32, #DCSR> {
      %c1 = arith.constant 1 : index
      %name = call @getTensorFilename(%c1) : (index) -> !llvm.ptr
      %s = sparse_tensor.new %name : !llvm.ptr to tensor<?x3xf32, #DCSR>
      return %s : tensor<?x3xf32, #DCSR>
    }"""
    function, path = el.build(parse(text)), tmp_path / "a.mtx"
    monkeypatch.delenv("TENSOR1", raising=False)
    with pytest.raises(el.ArgumentError, match="TENSOR1"):
        function()
    monkeypatch.setenv("TENSOR1", str(path))
    for rows in (2, 5):
        el.write_tensor(path, a := sp.csr_array(sparse_ints(rows, 3)))
        np.testing.assert_array_equal(function().to_dense(), a.toarray())
    el.write_tensor(path, a.T)
    with pytest.raises(el.ArgumentError, match=r"shape \(3, 5\), where \?x3"):
        function()
