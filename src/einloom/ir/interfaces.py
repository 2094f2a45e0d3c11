"""How the arguments of a C function, as it declares them, give those of its kernel.

A kernel takes only numbers and typed arrays. So each member of a struct that it uses is an argument
of its own, and a `void *` or a workspace is an array of the narrowest type that is read through it.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from einloom.ir.dtypes import DType
from einloom.ir.records import record

# What stands in place of an argument's position, for a pointer that is null or was never set.
NULL, UNMOVED = -1, -2


class Hop(NamedTuple):
    """From a struct to one of its members, and on to where that points if it is a pointer."""

    name: str
    offset: int | None  # in bytes; None after a member whose size isn't known
    is_pointer: bool


class MemberPath(NamedTuple):
    parameter: int
    steps: tuple[Hop, ...] = ()

    def then(self, step: Hop) -> "MemberPath":
        return MemberPath(self.parameter, (*self.steps, step))

    @property
    def parent(self) -> "MemberPath":
        return MemberPath(self.parameter, self.steps[:-1])


@record
class Source:
    """Where one argument of the kernel comes from.

    - "cell" is a number that is assigned to, as an array of one element.
    - "struct" is an array that is only tested for null.
    - "column" is one number from each of an array of structs. "rows" is all that one pointer of
      each leads to, and "spacing" the number of elements from each of those to the next.
    - "moves" is written by the kernel. For each of the interface's `moves` it has the position of
      the argument that the pointer is in, and then its offset in bytes.
    """

    kind: Literal["number", "array", "cell", "struct", "column", "rows", "spacing", "moves"]
    path: MemberPath
    # The types that an array may have, where the kernel takes its bytes as another. None is any.
    types: tuple[np.dtype[Any], ...] | None = ()
    alignment: int = 1

    @property
    def is_plain(self) -> bool:
        return self.types == () and self.alignment == 1


class Declared(NamedTuple):
    name: str
    number: DType | None  # None for a pointer or a struct
    points_to: str = ""  # in C's words


class Move(NamedTuple):
    """A pointer that the function leaves for its caller."""

    member: MemberPath | None  # None for the one that it returns
    dtype: DType


@record
class Interface:
    parameters: tuple[Declared, ...]
    sources: tuple[Source, ...]
    moves: tuple[Move, ...] = ()

    @cached_property
    def routes(self) -> list[tuple[int | None, tuple[str, ...]]]:
        """For each source that is passed on as it is: its parameter, and the members on the way."""
        return [
            (x.path.parameter, tuple(step.name for step in x.path.steps))
            if x.is_plain and x.kind in ("number", "array")
            else (None, ())
            for x in self.sources
        ]

    def spelled(self, path: MemberPath) -> str:
        return ".".join([self.parameters[path.parameter].name, *(x.name for x in path.steps)])
