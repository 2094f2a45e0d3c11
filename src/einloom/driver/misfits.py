"""Finding where a result breaks its structured format, which a kernel's status can't say."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from einloom import ir, storage
from einloom.driver import compile_function
from einloom.plan.control import has_control, lower_control
from einloom.plan.reformatting import tensors_of, with_sparse_tensors


def locate_misfit(call: tuple[ir.Func, Sequence[Any]]) -> None:
    """Makes the results again in formats that hold anything. Converting them words the error."""
    func, args = call

    @cache
    def twin(tensor: ir.Tensor) -> ir.Tensor:
        format = tensor.format
        if format is None or format.is_skewed or tensor.structure in func.params:
            return tensor
        format = replace(format.unstructured(), pos_bits=64, crd_bits=64)
        pattern = tensor.pattern and twin(tensor.pattern)
        return replace(tensor, format=format, pattern=pattern, level_sizes=None)

    plain = lower_control(func) if has_control(func) else func
    lenient = with_sparse_tensors(plain, {tensor: twin(tensor) for tensor in tensors_of(plain)})
    results = compile_function(lenient)(*args[: len(func.params)])
    for declared, result in zip(
        func.results, results if len(func.results) > 1 else [results], strict=True
    ):
        if declared.format and declared.format.has_padding:
            storage.convert(result, declared.format)
