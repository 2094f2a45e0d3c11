"""Loose, structured and batch levels, and the sparse dialect's operations on buffers."""

import numpy as np
import pytest
from helpers import mlir_tools
from helpers.mlir_programs import check, parse, printed

import einloom as el

DENSE = np.array([[[0, 1, 0, 2], [3, 0, 4, 0]], [[5, 6, 0, 0], [0, 0, 7, 8]]], "float32")
VALUES = np.arange(1, 9, dtype="float32")
COLUMNS = np.array([1, 3, 0, 2, 0, 1, 2, 3], "int32")
# Each map, with the arrays that MLIR's documentation gives it for DENSE.
LEVELS = {
    "b : dense, i : dense, j : loose_compressed": (
        [np.array([0, 2, 2, 4, 4, 6, 6, 8], "int32"), COLUMNS, VALUES]
    ),
    "b : dense, i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4]": [COLUMNS, VALUES],
    "b : batch, i : dense, j : compressed": (
        [np.array([[0, 2, 4]] * 2, "int32"), COLUMNS.reshape(2, 4), VALUES.reshape(2, 4)]
    ),
}


def type_of(array, kind="tensor"):
    element = {"float32": "f32", "int32": "i32", "int64": "i64"}[array.dtype.name]
    return f"{kind}<{'x'.join(map(str, array.shape))}x{element}>"


def assembling(levels, arrays, then, results=""):
    *types, last = map(type_of, arrays)
    names, types = ", ".join(f"%a{n}" for n in range(len(types))), ", ".join(types)
    declared = ", ".join(f"%a{n}: {type_of(array)}" for n, array in enumerate(arrays))
    parts = f"({names}), %a{len(arrays) - 1} : ({types}), {last}"
    return f"""
    !S = tensor<2x2x4xf32, #sparse_tensor.encoding<{{ map = (b, i, j) -> ({levels}) }}>>
    func.func @f({declared}) -> ({results}) {{
      %s = sparse_tensor.assemble {parts} to !S
      {then}
    }}"""


@pytest.mark.parametrize("levels", LEVELS)
def test_assembling_and_disassembling(levels):
    *structure, values = arrays = LEVELS[levels]
    count, types = len(structure), ", ".join(map(type_of, structure))
    then = f"""
      %r:{2 * count + 2} = sparse_tensor.disassemble %s : !S
        out_lvls({", ".join(f"%a{n}" for n in range(count))} : {types})
        out_vals(%a{count} : {type_of(values)})
        -> ({types}), {type_of(values)}, ({", ".join(["index"] * count)}), index
      return %s, %r#{count - 1}, %r#{count} : !S, {type_of(structure[-1])}, {type_of(values)}"""
    text = assembling(levels, arrays, then, f"!S, {type_of(structure[-1])}, {type_of(values)}")
    check(text, arrays, [DENSE, *arrays[-2:]], generic=False)


def test_gaps_between_loose_rows_are_skipped_and_bad_positions_refused():
    levels = next(iter(LEVELS))
    positions = np.array([7, 9, 0, 2, 2, 4, 5, 7], "int32")
    columns = np.array([0, 2, 0, 1, 99, 2, 3, 1, 3], "int32")
    arrays = [positions, columns, np.array([3, 4, 5, 6, np.nan, 7, 8, 1, 2], "float32")]
    text = assembling(levels, arrays, "return %s : !S", "!S")
    check(text, arrays, [DENSE], generic=False)
    positions[1] = 10
    with pytest.raises(el.ArgumentError, match="lead outside"):
        el.build(parse(text))(*arrays)


def test_printing(capsys):
    wanted = [
        "pos[2] : ( 0, 2, 2, 4, 4, 6, 6, 8, 8 )",
        "lvl = ( 2, 2, 1, 4 )\ncrd[3] : ( 1, 3, 0, 2, 0, 1, 2, 3 )",
        "values : ( ( 1, 2, 3, 4 )( 5, 6, 7, 8 ) )",
    ]
    for (levels, arrays), line in zip(LEVELS.items(), wanted, strict=True):
        text = assembling(levels, arrays, "sparse_tensor.print %s : !S return")
        assert line in printed(text, capsys, *arrays)


def test_push_back_doubles_the_capacity():
    text = """
    func.func @f(%b: memref<?xf32>, %size: index, %n: index) -> (tensor<?xf32>, index) {
      %v = arith.constant 7.0 : f32
      %c, %s = sparse_tensor.push_back %size, %b, %v, %n : index, memref<?xf32>, f32, index
      %t = bufferization.to_tensor %c : memref<?xf32> to tensor<?xf32>
      return %t, %s : tensor<?xf32>, index
    }"""
    function = el.build(parse(text))
    grown, size = function(np.array([1, 2, 3], "float32"), 2, 5)
    assert (len(grown), size, grown[:7].tolist()) == (12, 7, [1, 2, 7, 7, 7, 7, 7])
    with pytest.raises(el.BoundsError, match="in a buffer of 3"):
        function(np.zeros(3, "float32"), 4, 1)


SORT = """
func.func @f(%xy: memref<?xi32>, %y: memref<?xf32>) -> (tensor<?xi32>, tensor<?xf32>) {{
  %n = arith.constant 40 : index
  sparse_tensor.sort {} %n, %xy jointly %y
    {{perm_map = affine_map<(i, j) -> (j, i)>, ny = 1 : index}}
    : memref<?xi32> jointly memref<?xf32>
  %a = bufferization.to_tensor %xy restrict : memref<?xi32> to tensor<?xi32>
  %b = bufferization.to_tensor %y restrict : memref<?xf32> to tensor<?xf32>
  return %a, %b : tensor<?xi32>, tensor<?xf32>
}}"""


@pytest.mark.parametrize("algorithm", ["insertion_sort_stable", "quick_sort", "heap_sort"])
def test_sorting_jointly(algorithm):
    rows = np.c_[np.random.default_rng(0).integers(0, 3, (42, 2)), np.arange(42)].astype("int32")
    args, text = [rows.ravel(), np.arange(42, dtype="float32")], SORT.format(algorithm)
    records, others = got = el.build(parse(text))(*map(np.copy, args))
    order = others.astype(int)
    assert sorted(order[:40]) == [*range(40)]
    np.testing.assert_array_equal(records.reshape(-1, 3), rows[order])
    assert (keys := rows[order[:40], 1::-1].tolist()) == sorted(keys)
    if mlir_tools.RUNNER:  # which also has the order of equal keys
        np.testing.assert_array_equal(others, mlir_tools.run(text, args, got)[1])


@mlir_tools.needs_mlir
@pytest.mark.parametrize("count", [8, 9])
def test_random_numbers_are_the_runners(count):
    text = """
    func.func private @rtsrand(index) -> !llvm.ptr
    func.func private @rtrand(!llvm.ptr, index) -> index
    func.func private @shuffle(memref<?xi64>, !llvm.ptr) attributes { llvm.emit_c_interface }
    func.func @f(%m: memref<?xi64>) -> tensor<?xi64> {
      %zero = arith.constant 0 : index
      %seed = arith.constant 5 : index
      %large = arith.constant 123456789012345 : index
      %g = func.call @rtsrand(%seed) : (index) -> !llvm.ptr
      func.call @shuffle(%m, %g) : (memref<?xi64>, !llvm.ptr) -> ()
      %r = func.call @rtrand(%g, %large) : (!llvm.ptr, index) -> index
      %i = arith.index_cast %r : index to i64
      memref.store %i, %m[%zero] : memref<?xi64>
      %t = bufferization.to_tensor %m restrict : memref<?xi64> to tensor<?xi64>
      return %t : tensor<?xi64>
    }"""
    got = el.build(parse(text))(np.zeros(count, "int64"))
    np.testing.assert_array_equal(got, *mlir_tools.run(text, [np.zeros(count, "int64")], [got]))
