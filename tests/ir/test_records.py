"""A record behaves as the frozen dataclass with the same body does."""

import inspect
import pickle
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from einloom.ir.records import record


def family(decorate):
    @decorate
    class Base:
        place: int = field(default=0, compare=False, kw_only=True)

    @decorate
    class Node(Base):
        name: str
        size: float = 1
        notes: list = field(default_factory=list, hash=False, repr=False)

        def __post_init__(self):
            if self.size < 0:
                raise ValueError(self.size)

    @decorate
    class Single(Base):
        value: float

    return Base, Node, Single


def observed(Base, Node, Single):
    nan = float("nan")
    items = [Base(), Base(place=1), Node("a"), Node("a", place=2), Node("a", 2), Node("a", 1, [1])]
    items += [replace(items[3], name="b"), Single(nan), Single(nan), Single(float("nan"))]
    pairs = [(a == b, a == b and hash(a) == hash(b)) for a in items for b in items]
    shares_default = items[2].notes is items[3].notes
    return pairs, [*map(repr, items)], [*map(vars, items)][:7], Node.__match_args__, shares_default


def test_it_compares_and_prints_as_a_dataclass():
    assert observed(*family(record)) == observed(*family(dataclass(frozen=True)))


def test_its_signature_is_there_before_its_first_use():
    assert [*inspect.signature(family(record)[1]).parameters] == ["name", "size", "notes", "place"]


def test_it_refuses_changes_and_bad_arguments():
    _, Node, _ = family(record)
    with pytest.raises(FrozenInstanceError):
        Node("a").name = "b"
    with pytest.raises(FrozenInstanceError):
        del Node("a").name
    with pytest.raises(TypeError, match=r"Node\.__init__.*'name'"):
        Node()
    with pytest.raises(ValueError, match="-1"):
        Node("a", -1)


@record(eq=False)
class Distinct:
    name: str


def test_without_eq_each_is_distinct():
    copy = pickle.loads(pickle.dumps(one := Distinct("a")))
    assert copy.name == "a"
    assert len({one, copy}) == 2
