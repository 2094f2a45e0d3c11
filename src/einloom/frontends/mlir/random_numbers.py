"""The runner library's generator: C++'s `std::mt19937`, drawn from as libstdc++ does."""

import numpy as np

from einloom import ir
from einloom.storage.layout import Array

STATE_WORDS = 625  # the last is the place in the others
_WORD = 1 << 32


class _Generator:
    def __init__(self, state: Array) -> None:
        self._words = np.random.RandomState()
        self._words.set_state(("MT19937", state[:-1], int(state[-1]), 0, 0.0))

    @property
    def state(self) -> Array:
        return _state_of(self._words)

    def below(self, limit: int) -> int:
        if limit > _WORD:  # the high part and then the low, until they fit
            while (drawn := self.below((limit - 1) // _WORD + 1) * _WORD + self._word()) >= limit:
                pass
            return drawn
        while (product := self._word() * limit) % _WORD < _WORD % limit:  # Lemire's method
            pass
        return product // _WORD

    def _word(self) -> int:
        return int(self._words.randint(_WORD, dtype=np.uint32))


def _state_of(words: np.random.RandomState) -> Array:
    state = words.get_state(legacy=False)["state"]
    return np.append(state["key"], state["pos"]).astype(np.uint32)


def seeded(seed: int) -> list[Array]:
    return [_state_of(np.random.RandomState(int(seed) % _WORD))]


def up_to(state: Array, most: int) -> list[Array]:
    """The next state, and a number from 0 to `most`, which is unsigned."""
    generator = _Generator(state)
    drawn = generator.below(int(most) % (1 << 64) + 1)
    return [generator.state, np.array(drawn, np.uint64).view(ir.INDEX.numpy)]


def permutation(state: Array, count: int) -> list[Array]:
    """The next state, and the numbers below `count`. Where it fits, one draw serves two swaps."""
    generator, count = _Generator(state), int(count)
    items, at = np.arange(count), 1
    while at < count:
        if count * count < _WORD and (count - at) % 2 == 0:
            others = list(divmod(generator.below((at + 1) * (at + 2)), at + 2))
        else:
            others = [generator.below(at + 1)]
        for other in others:
            items[[at, other]] = items[[other, at]]
            at += 1
    return [generator.state, items]
