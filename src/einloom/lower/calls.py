"""Matched calls become their implementations, or the loops that they stand for."""

from dataclasses import replace

from einloom import ir
from einloom.lower.bounds_checks import safeguard
from einloom.target import Target


def expand_calls(func: ir.Func, target: Target) -> ir.Func:
    def expand(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.MatchedCall):
            return (stmt,)
        return stmt.expansion(safeguard(stmt.routine.implementation))

    matched = ir.contains(func.loops, ir.MatchedCall)
    return replace(func, body=ir.transform(func.loops, expand)) if matched else func
