"""Blocks become plain statements: inits are hoisted, axes replaced, and guards made explicit."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.target import Target


def dissolve_blocks(func: ir.Func, _: Target | None = None) -> ir.Func:
    return replace(func, body=analysis.without_blocks(func.loops))
