"""The printer's view of folds."""

from einloom.normalise.folds import NAMED, recognised

__all__ = ["NAMED", "recognised"]
