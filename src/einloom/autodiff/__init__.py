"""Reverse-mode differentiation, from structured ops to structured ops, before planning."""

from einloom.autodiff.tapes import Tape

__all__ = ["Tape"]
