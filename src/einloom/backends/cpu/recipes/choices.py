"""The places where a recipe could have decided otherwise. A search decides there in its stead."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Choice(NamedTuple):
    """The values are plain JSON, and the first option is the recipe's own."""

    name: str
    options: tuple[Any, ...]
    value: Any


class _Deciding(NamedTuple):
    decisions: Mapping[str, Any]
    met: list[Choice]
    prefix: str = ""


_search: ContextVar[_Deciding | None] = ContextVar("search", default=None)


@contextmanager
def deciding(decisions: Mapping[str, Any]) -> Iterator[list[Choice]]:
    """Makes these decisions wherever they are among the options, and lists each choice met."""
    met: list[Choice] = []
    token = _search.set(_Deciding(decisions, met))
    try:
        yield met
    finally:
        _search.reset(token)


@contextmanager
def within(prefix: str) -> Iterator[None]:
    """Keeps apart the choices of functions whose blocks may have the same names."""
    search = _search.get()
    token = _search.set(search and search._replace(prefix=prefix))
    try:
        yield
    finally:
        _search.reset(token)


def choose(name: str, default: T, others: Iterable[T]) -> T:
    """`default`, unless a search is trying one of the others. All must give the same result."""
    if (search := _search.get()) is None:
        return default
    decisions, met, prefix = search
    name, options = prefix + name, tuple(dict.fromkeys([default, *others]))
    value: T = decisions[name] if name in decisions and decisions[name] in options else default
    if len(options) > 1 and (choice := Choice(name, options, value)) not in met:
        met.append(choice)
    return value


def whether(name: str, default: bool) -> bool:
    return choose(name, default, (False, True))


def about(name: str, default: int) -> int:
    """A positive size, or one from a quarter of it to four times as much."""
    return choose(name, default, [max(default * quarters // 4, 1) for quarters in (2, 8, 1, 16)])
