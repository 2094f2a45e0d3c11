"""Transform scripts are passed over, with a warning where that could show."""

import warnings

import pytest
from helpers.mlir_programs import generic_form, parse
from helpers.mlir_tools import OPT

PROGRAM = """
module attributes {transform.with_named_sequence} {
  func.func @main() { return }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly})
      attributes {note = "}"} {
    // transform.structured.pad
    %op = transform.structured.match ops{["linalg.matmul"]} in %root
      : (!transform.any_op) -> !transform.any_op
    STEP
    transform.yield
  }
  func.func @other() { return }
}"""
ONE = ": (!transform.any_op) -> !transform.any_op"
STEPS = {
    f"%a = transform.structured.generalize %op {ONE}": None,
    "transform.structured.vectorize %op : !transform.any_op": None,
    "transform.structured.vectorize %op vector_sizes [2, 2, 2] : !transform.any_op": "vectorize",
    "transform.structured.vectorize %op\n vector_sizes [2] : !transform.any_op": "vectorize",
    f"%a = transform.structured.pack %op packed_sizes = [2, 2, 2] {ONE}": "pack",
    f"%a = transform.structured.promote %op {ONE}": None,
    f"%a = transform.structured.promote %op {{use_full_tiles_by_default}} {ONE}": "promote",
    f'%a = transform.apply_registered_pass "cse" to %op {ONE}': "apply_registered_pass",
}


@pytest.mark.parametrize("step", STEPS)
def test_only_a_step_that_may_change_a_result_is_named(step):
    text = PROGRAM.replace("STEP", step)
    for spelling in [text, generic_form(text)] if OPT else [text]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert list(parse(spelling)) == ["main", "other"]
        assert [f"{STEPS[step]} may" in str(x.message) for x in caught] == [True] * bool(
            STEPS[step]
        )
