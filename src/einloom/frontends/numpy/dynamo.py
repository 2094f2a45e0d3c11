"""Keeps `torch.compile` out of a jitted function, which it would trace as any other Python.

Nothing here imports PyTorch.
"""

import sys
from collections.abc import Callable
from contextlib import suppress


def hide(*functions: Callable[..., object]) -> None:
    """Dynamo leaves their frames alone, and all that they call.

    This marks their code, where `torch.compiler.disable` would add a microsecond to each call.
    """
    with suppress(KeyError, AttributeError):  # no PyTorch, or one from before such marks
        frames = sys.modules["torch"]._C._dynamo.eval_frame
        skipping = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, skipping)


def is_tracing() -> bool:
    guards = sys.modules.get("torch._guards")
    return guards is not None and guards.CompileContext.try_get() is not None


def opaque(function: Callable[..., object]) -> Callable[..., object]:
    """The same function, at a call of which Dynamo ends its graph."""

    def jitted(*args: object, **kwargs: object) -> object:
        return function(*args, **kwargs)

    disabled: Callable[..., object] = sys.modules["torch"].compiler.disable(jitted)
    return disabled
