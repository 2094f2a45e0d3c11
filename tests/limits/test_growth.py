"""The work of compiling grows in step with the program. It is counted in calls, not timed."""

import sys

import pytest
from helpers import large_programs as large

from einloom.driver import compiler

# The usual size of each. The first few are the sample.
SIZES = {
    large.numpy_reductions: 3,
    large.c_statements: 8,
    large.c_branches: 4,
    large.c_scalars: 8,
    large.c_nests: 4,
    large.numpy_chain: 20,
    large.numpy_nests: 10,
    large.numpy_updates: 20,
    large.numpy_arguments: 20,
    large.numpy_results: 10,
    large.numpy_pieces: 10,
    large.numpy_sparse_sum: 8,
    large.c_functions: 4,
    large.c_expression: 50,
    large.script_functions: 4,
    large.script_nests: 10,
    large.script_statements: 20,
    large.script_expression: 50,
    large.mlir_functions: 4,
    large.mlir_ops: 20,
    large.mlir_nests: 10,
    large.mlir_expression: 50,
}


def calls_made(program, size):
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    token, before = compiler.inspector.set(len), sys.gettrace()  # so nothing comes from a cache
    sys.settrace(note)
    try:
        program(size)
    finally:
        sys.settrace(before)
        compiler.inspector.reset(token)
    return count


@pytest.mark.parametrize("program", SIZES)
def test_ten_times_the_program_is_about_ten_times_the_work(program, exhaustive):
    if program not in list(SIZES)[:4] and not exhaustive:
        pytest.skip("not in the sample")
    calls_made(program, 2)  # imports
    usual, tenfold = (calls_made(program, times * SIZES[program]) for times in (1, 10))
    print(program.__name__, f"{tenfold / usual:.1f}")
    assert tenfold < 15 * usual
