"""The reference interpreter for both IRs. It shares no code with the compiler that it checks."""

from einloom.interp.calls import interpret
from einloom.interp.evaluation import evaluate

__all__ = ["evaluate", "interpret"]
