"""Tuples, lists and dicts, nested to any depth, and the leaves that they hold."""

from collections.abc import Iterator
from typing import TypeVar, cast

from einloom import ir, storage
from einloom.storage.foreign import gpu_of, may_use_gpu

T = TypeVar("T")


def _items(tree: object) -> list[object] | None:
    """None for a leaf. One of SciPy's classes is a dict."""
    if not issubclass(type(tree), tuple | list | dict) or storage.is_sparse(tree):
        return None
    return [*(tree.values() if isinstance(tree, dict) else cast(list[object], tree))]


def leaves(tree: object) -> list[object]:
    items = _items(tree)
    return [tree] if items is None else [leaf for item in items for leaf in leaves(item)]


def any_on_gpu(tree: object) -> bool:
    return may_use_gpu() and any(gpu_of(x) is not None for x in leaves(tree))


def rebuilt(tree: T, new_leaves: Iterator[object]) -> T:
    if (items := _items(tree)) is None:
        return cast(T, next(new_leaves))
    items = [rebuilt(item, new_leaves) for item in items]
    if isinstance(tree, dict):
        return cast(T, dict(zip(tree, items, strict=True)))
    return cast(T, getattr(tree, "_make", tuple if isinstance(tree, tuple) else list)(items))


def leaves_like(result: object, cotangent: object) -> list[object]:
    """The cotangent of each leaf of a result."""
    if (items := _items(result)) is None:
        return [cotangent]
    if isinstance(result, dict):
        fits = isinstance(cotangent, dict) and cotangent.keys() == result.keys()
        cotangent = [cast(dict[object, object], cotangent)[key] for key in result] if fits else None
    if not isinstance(cotangent, tuple | list) or len(cotangent) != len(items):
        raise ir.ArgumentError("a cotangent must be in the same containers as the result")
    return [leaf for pair in zip(items, cotangent, strict=True) for leaf in leaves_like(*pair)]
