"""Python's functions that loop, written in Python so that their loops are captured as a user's."""

import math
from collections.abc import Callable, Iterable
from functools import cache
from types import FunctionType
from typing import Any

from einloom.frontends.numpy.control.rewriting import RUNTIME, rewritten


def call(function: Callable[..., Any], *args: Any) -> Any:
    """Traces one of the functions below."""
    return _traced(function)(*args)


@cache
def _traced(function: Callable[..., Any]) -> Callable[..., Any]:
    from einloom.frontends.numpy.control import runtime

    return FunctionType(rewritten(function.__code__), {**globals(), RUNTIME: runtime})


def extended(items: list[Any], more: Iterable[Any]) -> list[Any]:
    for item in more:
        items.append(item)
    return items


def total(items: Iterable[Any], start: Any) -> Any:
    for item in items:
        start = start + item
    return start


def product(items: Iterable[Any], start: Any) -> Any:
    for item in items:
        start = start * item
    return start


def has(items: Iterable[Any], truth: bool) -> bool:
    for item in items:  # noqa: SIM110
        if (not item) != truth:
            return True
    return False


def contains(items: Iterable[Any], wanted: Any) -> bool:
    found = False
    for item in items:
        found = found or bool(item == wanted)
    return found


def compared(a: tuple[Any, ...], b: tuple[Any, ...], order: Any) -> Any:
    """Whether two tuples are in this order, or with None, whether they are equal."""
    for x, y in zip(a, b, strict=False):
        if x != y:
            return order(x, y) if order else False
    return order(len(a), len(b)) if order else len(a) == len(b)


def extreme(items: Iterable[Any], largest: bool, key: Any, defaults: tuple[Any, ...]) -> Any:
    """The first item that no later one beats."""
    best: Any = None
    for item in items:
        score = item if key is None else key(item)
        if best is None or (score > best[0] if largest else score < best[0]):
            best = score, item
    if best is not None:
        return best[1]
    if not defaults:
        raise ValueError(f"{'max' if largest else 'min'}() arg is an empty sequence")
    return defaults[0]


def gcd(a: int, b: int) -> int:
    a, b = abs(int(a)), abs(int(b))
    while b:
        a, b = b, a % b
    return a


def lcm(a: int, b: int) -> int:
    return abs(int(a) // math.gcd(a, b) * int(b)) if a and b else 0


def isqrt(n: int) -> int:
    n = int(n)
    root = int(math.sqrt(n))
    return root - 1 if root * root > n else root + 1 if 2 * root < n - root * root else root


def modular_power(base: int, exponent: int, modulus: int) -> int:
    if exponent < 0:
        raise ValueError("Python finds the inverse")
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


def factorial(n: int) -> int:
    if n < 0:
        raise ValueError("factorial() not defined for negative values")
    return math.prod(k for k in range(2, n + 1))


def comb(n: int, k: int) -> int:
    n, k, ways = int(n), int(k), 1
    if n < 0 or k < 0:
        raise ValueError("n and k must be non-negative integers")
    for taken in range(min(k, n - k)):
        ways = ways * (n - taken) // (taken + 1)
    return ways if k <= n else 0


def phase(z: complex) -> float:
    z = complex(z)
    return math.atan2(z.imag, z.real)


def logarithm(x: float, base: float) -> float:
    return math.log(x) / math.log(base)


def is_close(a: float, b: float, rel_tol: float, abs_tol: float) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    bound = max(float(rel_tol) * max(abs(a), abs(b)), float(abs_tol))
    return a == b or (math.isfinite(a) and math.isfinite(b) and abs(a - b) <= bound)


def hypot(x: float, y: float, z: float) -> float:
    return math.hypot(math.hypot(x, y), z)


def distance(p: Iterable[float], q: Iterable[float]) -> float:
    length = 0.0
    for a, b in zip(p, q, strict=True):
        length = math.hypot(length, float(a) - float(b))
    return length
