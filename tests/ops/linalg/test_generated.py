"""The MLIR that we write for random programs is valid, and means what they do."""

import pytest
from fuzz.case import Case
from fuzz.programs.generics import RandomOp
from fuzz.programs.regions import RandomProgram
from helpers.mlir_tools import needs_mlir, verify
from helpers.numpy_oracle import assert_same

import einloom as el


def functions(batch, count):
    """Single ops of any maps, and then whole programs on sparse arrays of any format."""
    for seed in range(batch, count, 4):
        op, program = RandomOp(Case(seed)), RandomProgram(Case(seed))
        yield op.jitted().trace(*op.args), op.args
        yield program.func(), program.args


@needs_mlir
@pytest.mark.parametrize("batch", range(4))
def test_mlir_accepts_the_text(batch, exhaustive):
    verify(*[func.mlir() for func, _ in functions(batch, 2000 if exhaustive else 60)])


@pytest.mark.parametrize("batch", range(4))
def test_the_text_reads_back(batch, exhaustive):
    for func, args in functions(batch, 1000 if exhaustive else 20):
        again = el.parse(func.mlir(), "mlir")
        assert_same(el.interpret(again)(*args), el.interpret(func)(*args), tolerance=1)
