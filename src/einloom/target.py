"""What a pass that knows no particular machine may ask about one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from einloom.ir import DType


@dataclass(frozen=True)
class Target(ABC):
    name: str
    l2: int  # the bytes of cache that one thread can count on

    @property
    @abstractmethod
    def vector_bits(self) -> int: ...

    @property
    @abstractmethod
    def cheap_masks(self) -> bool:
        """A masked operation costs no more than a plain one, on elements of any width."""

    @property
    @abstractmethod
    def has_fma(self) -> bool: ...

    @property
    @abstractmethod
    def converts_float16(self) -> bool: ...

    @property
    def is_device(self) -> bool:
        """It has a memory of its own, and many thousands of threads."""
        return False

    def lanes(self, dtype: DType) -> int:
        return max(1, self.vector_bits // dtype.bits)
