"""Which variables a statement reads and binds, and which are live before it."""

import ast
from functools import lru_cache

from einloom.frontends.numpy.splitting.syntax import COMPREHENSIONS, LOOPS, SCOPES, Block, blocks_of

Names = frozenset[str]
NOTHING: Names = frozenset()


def _union(sets: "map[Names]") -> Names:
    return NOTHING.union(*sets)


def _shared(scope: ast.AST) -> Names:
    return frozenset(name for n in ast.walk(scope) if type(n) is ast.Nonlocal for name in n.names)


@lru_cache(maxsize=4096)
def reads(node: ast.AST) -> Names:
    """Anywhere in it, nested functions included. A `del` needs its variable, and so counts."""
    if isinstance(node, ast.Name):
        return NOTHING if isinstance(node.ctx, ast.Store) else frozenset([node.id])
    inside = _union(map(reads, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign):
        return inside | binds(node.target)
    if isinstance(node, COMPREHENSIONS):
        targets = _union(map(binds, [each.target for each in node.generators]))
        return inside - targets | reads(node.generators[0].iter)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else [node.body]
        own = _union(map(binds, body)) | {a.arg for a in ast.walk(node.args) if type(a) is ast.arg}
        around = [node.args, *getattr(node, "decorator_list", ())]
        return inside - own | _shared(node) | _union(map(reads, around))
    return inside


@lru_cache(maxsize=4096)
def binds(node: ast.AST) -> Names:
    """The variables that it may assign or delete."""
    if isinstance(node, ast.Name):
        return NOTHING if isinstance(node.ctx, ast.Load) else frozenset([node.id])
    if isinstance(node, ast.alias):
        return frozenset([node.asname or node.name.partition(".")[0]])
    if isinstance(node, ast.comprehension):
        return _union(map(binds, [node.iter, *node.ifs]))
    named = [getattr(node, part, None) for part in ("name", "rest")]
    own = frozenset(name for name in named if isinstance(name, str))
    if isinstance(node, SCOPES):  # it may be called where it is defined
        return own | _shared(node)
    return own | _union(map(binds, ast.iter_child_nodes(node)))


def _always_binds(statement: ast.stmt) -> Names:
    if isinstance(statement, ast.Assign):
        return _union(map(binds, statement.targets))
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return binds(statement.target)
    is_definition = isinstance(statement, (*SCOPES, ast.Import, ast.ImportFrom))
    return binds(statement) if is_definition else NOTHING


def live_before(block: Block, after: Names, at_jumps: Names = NOTHING) -> Names:
    """Those that may be read before they are bound. `at_jumps` are live at a loop's ends."""
    live = after
    for statement in reversed(block):
        if isinstance(statement, ast.If):
            branches = (live_before(b, live, at_jumps) for b in (statement.body, statement.orelse))
            live = reads(statement.test).union(*branches)
        elif isinstance(statement, LOOPS):
            live = live_in_loop(statement, live, at_jumps)
            live |= reads(statement.iter) if isinstance(statement, ast.For) else NOTHING
        elif isinstance(statement, ast.With):
            items = statement.items
            live |= live_before(statement.body, live, at_jumps) | _union(map(reads, items))
        elif blocks_of(statement):
            live |= reads(statement) | at_jumps
        elif isinstance(statement, ast.Break | ast.Continue):
            live = at_jumps
        elif isinstance(statement, ast.Return | ast.Raise):
            live = reads(statement)
        else:
            live = live - _always_binds(statement) | reads(statement)
    return live


def live_in_loop(loop: ast.For | ast.While, after: Names, at_jumps: Names) -> Names:
    """Between two of its steps."""
    needed = live_before(loop.body, NOTHING)
    if isinstance(loop, ast.For):
        needed = needed - binds(loop.target) | reads(loop.target)
    else:
        needed |= reads(loop.test)
    return needed | after | live_before(loop.orelse, after, at_jumps)
