"""Removes the assignments that nothing reads, and declares each scalar as far in as it can.

A scalar whose value never passes from one iteration to the next then doesn't tie them together.
"""

from dataclasses import replace

from einloom import ir

Live = frozenset[ir.Tensor]  # the scalars whose present values may yet be read


def with_private_scalars(func: ir.Func) -> ir.Func:
    def undeclared(stmt: ir.Stmt) -> ir.Body:
        return () if isinstance(stmt, ir.Alloc) and not stmt.tensor.rank else (stmt,)

    visible = frozenset(t for t in (*func.params, *func.results) if isinstance(t, ir.Tensor))
    body, _ = _prune(ir.transform(func.loops, undeclared), visible, frozenset())
    return replace(func, body=_declared(body, visible))


def _reads(stmt: ir.Stmt) -> Live:
    read = ir.own_exprs(stmt) if isinstance(stmt, ir.Reduce) else ir.read_exprs(stmt)
    return frozenset(tensor for tensor in ir.tensors_in(*read) if not tensor.rank)


def _may_fail(stmt: ir.Stmt) -> bool:
    return any(map(ir.has_check, ir.own_exprs(stmt)))


def _prune(body: ir.Body, live: Live, at_exit: Live) -> tuple[ir.Body, Live]:
    """The statements that matter, and what is live before them. `at_exit` is where Break leads."""
    kept: list[ir.Stmt] = []
    for stmt in reversed(body):
        match stmt:
            case ir.Store(ir.Load(tensor, ())) if tensor not in live and not _may_fail(stmt):
                continue
            case ir.Break():
                live = at_exit
            case ir.IfElse():
                then, first = _prune(stmt.then, live, at_exit)
                otherwise, second = _prune(stmt.otherwise, live, at_exit)
                if not (then or otherwise or _may_fail(stmt)):
                    continue
                stmt, live = replace(stmt, then=then, otherwise=otherwise), first | second
            case ir.For() | ir.While():
                inner, live = _prune_loop(stmt, live)
                if isinstance(stmt, ir.For) and not (inner or _may_fail(stmt)):
                    continue
                stmt = replace(stmt, body=inner)
        live = live.difference(target.tensor for target in ir.targets(stmt)) | _reads(stmt)
        kept.append(stmt)
    return tuple(reversed(kept)), live


def _prune_loop(loop: ir.For | ir.While, after: Live) -> tuple[ir.Body, Live]:
    carried = after | _reads(loop)
    while True:
        body, live = _prune(loop.body, carried, after)
        if live <= carried:
            return _declared(body, carried), carried
        carried |= live


def _declared(body: ir.Body, outside: Live) -> ir.Body:
    """With a scalar of its own for each that is declared neither outside it nor further in."""
    inner = ir.allocated_tensors(body)
    own: dict[ir.Tensor, ir.Tensor] = {}
    stmts: list[ir.Stmt] = []
    for stmt in body:
        for tensor in ir.used_tensors((stmt,)):
            if not (tensor.rank or tensor in outside or tensor in inner or tensor in own):
                own[tensor] = replace(tensor)
                stmts.append(ir.Alloc(own[tensor], location=stmt.location))
        stmts.append(stmt)
    return ir.map_exprs(tuple(stmts), ir.tensor_replacer(own)) if own else body
