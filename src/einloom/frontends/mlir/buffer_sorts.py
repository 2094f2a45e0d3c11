"""`sparse_tensor.sort`. The algorithm that it names decides only the order of equal keys."""

from collections.abc import Callable, Sequence

import numpy as np

from einloom import ir
from einloom.storage.layout import Array

Key = Callable[[int], list[int]]


def sort_jointly(
    algorithm: str, keys: Sequence[int], width: int, count: int, records: Array, *others: Array
) -> list[Array]:
    """`records` has `width` integers for each item, of which `keys` are compared as unsigned."""
    count = int(count)
    if not 0 <= count <= min([len(records) // width, *map(len, others)]):
        raise ir.BoundsError(f"can't sort {count} items, as a buffer has fewer")
    results = [records.copy(), *(each.copy() for each in others)]
    rows = results[0][: count * width].reshape(count, width)
    compared = rows[:, keys].astype(f"uint{8 * records.itemsize}")
    order = np.lexsort(compared.T[::-1])
    if (sort := ALGORITHMS[algorithm]) and (compared[order[1:]] == compared[order[:-1]]).all(
        1
    ).any():
        sort(items := list(range(count)), compared.tolist().__getitem__)
        order = np.array(items)
    for array in (rows, *results[1:]):
        array[:count] = array[order]
    return results


def _heap_sort(items: list[int], key: Key) -> None:
    def sift_down(at: int, size: int) -> None:
        while (child := 2 * at + 1) < size:
            child += child + 1 < size and key(items[child]) < key(items[child + 1])
            if not key(items[at]) < key(items[child]):
                return
            items[at], items[child], at = items[child], items[at], child

    for at in reversed(range(len(items) // 2)):
        sift_down(at, len(items))
    for size in reversed(range(1, len(items))):
        items[0], items[size] = items[size], items[0]
        sift_down(0, size)


def _quick_sort(items: list[int], key: Key) -> None:
    """Hoare's partition, around the median of three."""
    pending = [(0, len(items))]
    while pending:
        start, stop = pending.pop()
        low, middle, high = start, (start + stop) // 2, stop - 1
        if low >= high:
            continue
        three = sorted({low, middle, high})
        for at, item in zip(three, sorted((items[at] for at in three), key=key), strict=True):
            items[at] = item
        pivot = key(items[middle])
        while True:
            while key(items[low]) < pivot:
                low += 1
            while key(items[high]) > pivot:
                high -= 1
            if low >= high:
                break
            items[low], items[high] = items[high], items[low]
            if key(items[low]) == key(items[high]):
                low, high = low + 1, high - 1
        if stop - start > 2:
            pending += [(start, high + 1), (high + 1, stop)]


ALGORITHMS = {
    "insertion_sort_stable": None,
    "hybrid_quick_sort": None,
    "quick_sort": _quick_sort,
    "heap_sort": _heap_sort,
}
