"""Results in the caller's own kind of array: SciPy's, PyTorch's or SparseTensor."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from einloom.storage import torch_arrays
from einloom.storage.diagonals import as_dia
from einloom.storage.foreign import about_to_write, borrowed
from einloom.storage.scipy_arrays import as_scipy, is_legacy_class, scipy_holds, scipy_kind
from einloom.storage.tensor import SparseTensor, is_sparse, view


def in_callers_family(results: Any, args: Sequence[Any]) -> Any:
    """A call's result, or tuple of them, with sparse ones like its first sparse argument."""
    like = next(filter(is_sparse, args), None)
    if like is None:
        return results
    if isinstance(results, tuple):
        return tuple(in_callers_family(result, args) for result in results)
    return in_family(results, like) if isinstance(results, SparseTensor) else results


def in_family(tensor: SparseTensor, like: Any, legacy: bool | None = None) -> Any:
    """`tensor` as a SciPy array if `like` is one and SciPy has that layout.

    `legacy` says whether it is a `*_matrix`, if `like` isn't to decide.
    The result takes over the arrays, so `tensor` must not be used again.
    """
    if type(like) is SparseTensor:
        return like._family(tensor) if like._family else tensor
    seen = tensor._view
    kind = scipy_kind(seen.format)
    if not (kind or seen.format.name == "dia") or not scipy_holds(seen):
        return tensor
    if legacy is None:
        legacy = is_legacy_class(like.__class__)
    if kind is None:
        return as_dia(seen, legacy)
    if len(seen.shape) == 1 and like.format == "csr" and like.ndim == 1:
        kind = "csr"  # a vector has the same arrays in both
    return as_scipy(seen, kind, len(seen.shape) == 2 and legacy)


def for_torch(result: Any) -> Any:
    """A new array as a tensor. A sparse one stays as it is if PyTorch lacks its layout."""
    if not is_sparse(result):
        return torch_arrays.as_tensor(result)
    tensor = torch_arrays.as_sparse_tensor(view(result))
    return result if tensor is None else tensor


def call_with_foreign(
    function: Callable[..., Any], args: Sequence[Any], names: Sequence[str], written: Iterable[int]
) -> Any:
    """Calls a function of NumPy's and SciPy's arrays on arguments that may be other libraries'."""
    plain = list(map(borrowed, args, names))
    for position in written:
        about_to_write(args[position])
    results = function(*plain)
    if results is None or not any(map(torch_arrays.is_tensor, args)):
        return in_callers_family(results, plain)
    like = next((arg for arg, own in zip(args, plain, strict=True) if is_sparse(own)), None)

    def adapted(result: Any) -> Any:
        stays = is_sparse(like) and is_sparse(result)
        return in_family(result, like) if stays else for_torch(result)

    return tuple(map(adapted, results)) if isinstance(results, tuple) else adapted(results)


def write_back(updated: SparseTensor, original: Any) -> None:
    """Gives a sparse argument the values of the canonical copy that a kernel updated."""
    if isinstance(original, SparseTensor):
        original.values = updated.values
    elif not torch_arrays.replace_lender(original, view(updated)):
        vars(original).update(vars(in_family(updated, original).asformat(original.format)))
