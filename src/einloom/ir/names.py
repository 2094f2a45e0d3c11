"""Names that differ from all those given out before."""

from collections import Counter
from collections.abc import Iterable


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._numbers: Counter[str] = Counter()

    def fresh(self, wish: str) -> str:
        """`wish` itself, or else `wish_1`, `wish_2` and so on."""
        name = wish
        while name in self.taken:
            self._numbers[wish] += 1
            name = f"{wish}_{self._numbers[wish]}"
        self.taken.add(name)
        return name
