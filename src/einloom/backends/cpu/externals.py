"""What a function needs from outside: routines in libraries, and features of the CPU."""

from collections.abc import Iterator

from einloom import ir
from einloom.backends.cpu.target import CpuTarget


def invokes(func: ir.Func) -> Iterator[ir.Invoke]:
    """Each call, and those in the implementations of matched calls and in a model's layers."""
    for stmt in () if isinstance(func.body, ir.Region) else ir.statements(func.body):
        if isinstance(stmt, ir.Invoke):
            yield from (stmt,) if stmt.kernel is None else invokes(stmt.kernel)
        if isinstance(stmt, ir.Nested):
            yield from invokes(stmt.func)
        if isinstance(stmt, ir.MatchedCall):
            yield from invokes(stmt.routine.implementation)


def check_features(func: ir.Func, target: CpuTarget) -> None:
    for call in invokes(func):
        needed = call.routine.features if isinstance(call, ir.MatchedCall) else ()
        if missing := [feature for feature in needed if not target.has(feature)]:
            message = f"{call.function} needs {', '.join(missing)}, which {target.name} lacks"
            raise ir.Error(message, call.location)


def check_intrinsics(func: ir.Func, target: CpuTarget) -> None:
    """Those that the recipes put in are known to be right for the CPU, and need no trial."""
    from einloom.schedule.builtin.dots import BFLOAT16_STRIPS

    ours = {*BFLOAT16_STRIPS.values(), *(dot.name for dot in target.dot_instructions)}
    matched = [call for call in invokes(func) if isinstance(call, ir.MatchedCall)]
    known = {
        id(x)
        for call in matched
        if call.function in ours
        for x in invokes(call.routine.implementation)
    }
    if calls := [call for call in invokes(func) if call.is_intrinsic and id(call) not in known]:
        from einloom.backends.cpu.runtime import intrinsics

        intrinsics.check(calls, target)


def uses_tiles(call: ir.Invoke, target: CpuTarget) -> bool:
    return call.function.startswith("llvm.x86.tile") and target.has("amx-tile")


def imports(func: ir.Func, target: CpuTarget) -> dict[str, int]:
    """Gets this process ready to run the function, and gives the address of each that it calls."""
    addresses: dict[str, int] = {}
    for call in invokes(func):
        if uses_tiles(call, target):
            from einloom.backends.cpu.runtime.intrinsics import allow_tiles

            allow_tiles()
        if not (isinstance(call, ir.MatchedCall) or call.is_intrinsic):
            from einloom.calling.externs import address_of

            if addresses.setdefault(call.function, address := address_of(call)) != address:
                message = f"{func.name} calls {call.function} from two different libraries"
                raise ir.Error(message, call.location)
    return addresses
