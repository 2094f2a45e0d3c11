"""`explain` for a Python function: its source, line by line, and then its kernels."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections import defaultdict
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from types import CodeType
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.driver.explanation import ExplainedLine, Explanation, explain
from einloom.frontends.numpy.program import code_of
from einloom.frontends.numpy.source import definition_of
from einloom.frontends.numpy.splitting.pieces import Piece
from einloom.frontends.numpy.splitting.plans import SplitPlan
from einloom.frontends.numpy.splitting.regions import CompiledRegion
from einloom.frontends.numpy.splitting.search import InPython
from einloom.frontends.numpy.splitting.splitter import Splitter
from einloom.frontends.numpy.splitting.syntax import blocks_of


def of_whole(function: Callable[..., Any], func: ir.Func) -> Explanation:
    return replace(explain(func), _listings=_uniform(function, "compiled"))


def of_split(splitter: Splitter, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Explanation:
    memo: dict[int, Any] = {}
    copies = [_copy(each, memo) for each in args]
    result = splitter.enter(splitter.function)(
        *copies, **{k: _copy(v, memo) for k, v in kwargs.items()}
    )
    if inspect.isgenerator(result):
        next(result, None)
    plans = [plan for plan in splitter.plans.values() if plan and plan.decisions]
    plans = [plan for plan in plans if plan is splitter.main or plan.gains()]
    sections, regions = {}, 0
    for plan in plans:
        for region in dict.fromkeys(
            filter(None, map(plan.region_of, plan.driven(plan.outline.body)))
        ):
            assert region.program is not None
            regions += 1
            for title, items in explain(region.program.func)._sections.items():
                sections[f"{_title(plan, region)}, {title}"] = items
    listings = {_source_title(plan.outline.code): _listing(plan) for plan in plans}
    steps, name = splitter.steps(), getattr(splitter.function, "__name__", "the function")
    heading = (
        f"{name}: {_counted(regions, 'compiled region')}, {_counted(len(steps), 'step')} in Python"
    )
    if not (splitter.main and splitter.main.steps()):
        sections = {"not compiled whole": [splitter.cause.reason], **sections}
    return Explanation(
        heading, sections, listings or _uniform(splitter.function, "Python"), (*steps,)
    )


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return deepcopy(value, memo)
    except Exception:  # such as a file; the arrays beside it are still copied
        if type(value) is dict:
            return {key: _copy(item, memo) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(_copy(item, memo) for item in value)
        return value.copy() if isinstance(value, np.ndarray) or storage.is_sparse(value) else value


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _title(plan: SplitPlan, region: CompiledRegion) -> str:
    first = min(each.node.lineno for each in region.pieces)
    last = max(each.node.end_lineno or 0 for each in region.pieces)
    lines = f"line {first}" if first == last else f"lines {first} to {last}"
    return f"{lines} of {plan.outline.code.co_name}"


def _source_title(code: CodeType) -> str:
    return f"source of {code.co_name}"


def _uniform(function: object, mark: str) -> dict[str, list[ExplainedLine]]:
    if (code := code_of(function)) is None or (definition := definition_of(code)) is None:
        return {}
    marks = {line: mark for node in _body(definition.node) for line in _lines(node)}
    return {_source_title(code): _marked(code, definition.node, marks, {})}


def _body(node: ast.FunctionDef | ast.Lambda) -> list[ast.stmt] | list[ast.expr]:
    if isinstance(node, ast.Lambda):
        return [node.body]
    return node.body[ast.get_docstring(node) is not None :]


def _lines(node: ast.stmt | ast.expr) -> range:
    return range(node.lineno, (node.end_lineno or 0) + 1)


def _own_lines(piece: Piece) -> set[int]:
    inner = (line for block in blocks_of(piece.node) for each in block for line in _lines(each))
    return {*_lines(piece.node)}.difference(inner) | {piece.node.lineno}


def _listing(plan: SplitPlan) -> list[ExplainedLine]:
    seen: defaultdict[int, set[str]] = defaultdict(set)
    notes, node = {}, plan.outline.definition.node
    for piece in plan.driven(plan.outline.body):
        decision = plan.decisions.get(piece)
        is_implied = (
            isinstance(piece.node, ast.Return)
            and piece.node.value is None
            and (piece.node.col_offset == piece.node.end_col_offset)
        )
        if decision is None or is_implied:
            continue
        for line in (
            _lines(piece.node) if isinstance(decision, CompiledRegion) else _own_lines(piece)
        ):
            seen[line].add("compiled" if isinstance(decision, CompiledRegion) else "Python")
        if isinstance(decision, InPython) and decision.works_on_arrays:
            notes[decision.pieces[-1].node.lineno] = "too little to gain by compiling"
    notes |= {step.line: step.reason for step in plan.steps()}
    code = {line for each in _body(node) for line in _lines(each)}
    marks = {n: "mixed" if len(kinds) > 1 else min(kinds) for n, kinds in seen.items() if n in code}
    return _marked(plan.outline.code, node, marks, notes)


def _marked(
    code: CodeType, node: ast.stmt | ast.expr, marks: Mapping[int, str], notes: Mapping[int, str]
) -> list[ExplainedLine]:
    texts = {n: linecache.getline(code.co_filename, n).rstrip() for n in _lines(node)}
    margin = min((len(text) - len(text.lstrip()) for text in texts.values() if text), default=0)
    return [
        ExplainedLine(
            n, text[margin:], marks.get(n, "") * (text.lstrip()[:1] not in "#"), notes.get(n, "")
        )
        for n, text in texts.items()
    ]
