"""The refusals that tell the splitter more than where they happened."""

from einloom import ir
from einloom.frontends.numpy.trace import current


class NeedsPython(ir.TraceError):
    """The code has an effect, or uses an object, that only Python can give its meaning."""


class Unreturnable(ir.TraceError):
    """A value can't leave compiled code."""

    place = 0  # in the outermost tuple that was returned


class LeftToLibrary(ir.TraceError):
    """The whole function is one call, and there is nothing to split."""


def needs_python(message: str) -> NeedsPython:
    return NeedsPython(message, current().location())


def side_effect(name: str) -> str:
    return (
        f"the function changes {name}, which compiled code would not do again\n"
        "  return the new value, and assign it outside the function"
    )


def too_costly(name: str) -> str:
    return f"checking {name} at each call would cost more than it saves"
