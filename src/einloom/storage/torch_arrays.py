"""PyTorch's tensors as NumPy's and SciPy's arrays and back, over the same memory.

Nothing here imports PyTorch: whoever has a tensor has done that.
"""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from einloom.ir import ALL_DTYPES, BFLOAT16, INT64, ArgumentError
from einloom.storage.layout import Array, SparseView
from einloom.storage.scipy_arrays import blank, scipy_kind

if TYPE_CHECKING:
    from torch import Tensor

_LENDER = "_einloom_tensor"  # the attribute in which a borrowed sparse array keeps its tensor


def is_tensor(x: object) -> "TypeGuard[Tensor]":
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(x), getattr(torch, "Tensor", ()))


def needs_gradient(x: object) -> bool:
    """Whether autograd would record an operation on it now."""
    return is_tensor(x) and x.requires_grad and sys.modules["torch"].is_grad_enabled()


def borrow(tensor: Any, name: str) -> Any:
    """An ndarray or a SciPy array, unless that would lose the tensor's gradients."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ArgumentError(
            f"einloom runs on the CPU, but {name} is on the device '{tensor.device}'\n"
            "  move it with .cpu()"
        )
    check_untracked(tensor, name)
    try:
        return as_numpy(tensor) if tensor.layout is torch.strided else _as_scipy(tensor, name)
    except ArgumentError:
        raise
    except (BufferError, RuntimeError, TypeError) as error:
        if str(tensor.dtype).removeprefix("torch.") not in ALL_DTYPES:
            message = f"{name} is a tensor of {tensor.dtype}; use one of {', '.join(ALL_DTYPES)}"
            raise ArgumentError(message) from None
        reason = str(error).partition("\n")[0]
        raise ArgumentError(f"{name} is a tensor whose memory can't be read: {reason}") from None


def check_untracked(tensor: Any, name: str) -> None:
    if needs_gradient(tensor) or has_tangent(tensor):
        raise ArgumentError(
            f"{name} needs gradients, and this call wouldn't record them\n"
            "  pass it as an argument of a jitted function, or use .detach() or torch.no_grad()"
        )


def has_tangent(tensor: Any) -> bool:
    """Whether it carries a forward-mode gradient."""
    torch = sys.modules["torch"]
    forward = torch.autograd.forward_ad
    if forward._current_level < 0 or tensor.layout is not torch.strided:
        return False
    return forward.unpack_dual(tensor).tangent is not None


def as_numpy(tensor: Any) -> Array:
    """Of a dense tensor. A lazy conjugate, negative or zero is worked out in a read-only copy."""
    torch = sys.modules["torch"]
    if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor():
        copy = as_numpy(tensor.detach().clone())
        copy.flags.writeable = False
        return copy
    # `numpy` leaves a tensor unable to grow, so it gets another. DLPack checks nothing, though.
    is_real = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    has_memory = is_real and tensor.data_ptr()
    other = torch.from_dlpack(torch.to_dlpack(tensor)) if has_memory else tensor.detach()
    is_bfloat16 = other.dtype is torch.bfloat16
    array: Array = other.view(torch.int16).numpy() if is_bfloat16 else other.numpy()
    return array.view(BFLOAT16.numpy) if is_bfloat16 else array


def as_tensor(dense: Any) -> Any:
    """Of an ndarray or a NumPy scalar."""
    torch, array = sys.modules["torch"], np.asarray(dense)
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _as_scipy(tensor: Any, name: str) -> Any:
    kind = str(tensor.layout).removeprefix("torch.sparse_")
    if kind not in ("coo", "csr", "csc", "bsr"):
        advice = "to_sparse_coo" if kind == "bsc" else "to_dense"
        raise ArgumentError(f"{name} has the layout {tensor.layout}; use .{advice}()")
    if tensor.sparse_dim() != tensor.ndim or not tensor.ndim:
        raise ArgumentError(
            f"{name} is a sparse tensor with batch or dense dimensions, or with none at all\n"
            "  use one that is sparse in every dimension"
        )
    array, plain = blank(kind, tuple(tensor.shape)), tensor.detach()
    if kind == "coo":
        array.data, array.coords = as_numpy(plain._values()), tuple(as_numpy(plain._indices()))
    else:
        starts = plain.ccol_indices() if kind == "csc" else plain.crow_indices()
        others = plain.row_indices() if kind == "csc" else plain.col_indices()
        array.data = as_numpy(plain.values())
        array.indptr, array.indices = as_numpy(starts), as_numpy(others)
    array.has_canonical_format = False
    vars(array)[_LENDER] = tensor
    return array


def as_sparse_tensor(canonical: SparseView) -> Any:
    """None if PyTorch has no such layout. It keeps COO's coordinates in one array, so they move."""
    torch, kind = sys.modules["torch"], scipy_kind(canonical.format)
    if kind is None:
        return None
    *indices, values = canonical.arrays
    if kind == "coo":
        listed = as_tensor(np.stack(indices[1:], dtype=INT64.numpy))
        return torch.sparse_coo_tensor(
            listed, as_tensor(values), canonical.shape, is_coalesced=True, check_invariants=False
        )
    width = np.result_type(*indices, np.int64 if max(canonical.shape) >> 31 else np.int32)
    return torch.sparse_compressed_tensor(
        *[as_tensor(each.astype(width, copy=False)) for each in indices],
        as_tensor(values.reshape(-1, *canonical.format.block or ())),
        canonical.shape,
        layout=getattr(torch, f"sparse_{kind}"),
        check_invariants=False,
    )


def note_write(tensor: Any) -> None:
    """Autograd, and a compiled model, tell by its version that a tensor has changed."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def replace_lender(borrowed: Any, canonical: SparseView) -> bool:
    """Gives new entries to the tensor that a SciPy array was borrowed from, if there is one."""
    if (tensor := vars(borrowed).get(_LENDER)) is None:
        return False
    try:
        tensor.copy_(as_sparse_tensor(canonical))
    except RuntimeError:
        raise ArgumentError("a sparse tensor with duplicates can't be changed in place") from None
    return True
