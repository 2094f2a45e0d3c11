"""`tvm.tir.transform`: TVM's passes, as the steps of einloom's that do the same."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from einloom import analysis, ir, lower, plan
from einloom.backends.cpu.target import resolve
from einloom.schedule import simplifying
from einloom.tvm.target import Target, TargetLike
from einloom.tvm.transform import Pass, PassContext, PassInfo, decorated

Step = Callable[[ir.Func], ir.Func]
FunctionPass = Callable[[ir.Func, ir.Module, PassContext], ir.Func]


def _each_function(change: FunctionPass) -> Callable[[ir.Module, PassContext], ir.Module]:
    return lambda mod, ctx: ir.Module({name: change(f, mod, ctx) for name, f in mod.items()})


def prim_func_pass(
    pass_func: Any = None, opt_level: int = 0, name: str | None = None, required: Any = None
) -> Any:
    """Makes a pass of `function(func, mod, ctx)`, or of a class's `transform_function`."""
    return decorated("transform_function", _each_function, pass_func, opt_level, name)


def _pass(name: str, step: Step) -> Pass:
    return Pass(PassInfo(0, f"tir.{name}"), _each_function(lambda func, *_: step(func)))


def Apply(ftransform: Step) -> Pass:
    return _pass("Apply", ftransform)


def Filter(fcond: Callable[[ir.Func], bool]) -> Pass:
    def kept(mod: ir.Module, _: PassContext) -> ir.Module:
        return ir.Module({name: func for name, func in mod.items() if fcond(func)})

    return Pass(PassInfo(0, "tir.Filter"), kept)


def BindTarget(target: TargetLike) -> Pass:
    text = str(Target(target))
    return _pass("BindTarget", lambda f: f.with_attr({"target": text} | dict(f.attributes)))


def _rewriting(name: str, step: Step, *, lowers: bool = False) -> Callable[..., Pass]:
    """Lowering needs the accesses checked first, and leaves loops that compile as they stand."""

    def run(func: ir.Func) -> ir.Func:
        if isinstance(func, ir.HostedFunc):
            return func
        func = plan.as_loops(func)
        return step(lower.safeguard(func)).at_stage(ir.ScheduledFunc) if lowers else step(func)

    return lambda *_, **__: _pass(name, run)  # TVM's options only say how hard to try


def _on_body(change: Callable[[ir.Body], ir.Body]) -> Step:
    return lambda func: replace(func, body=change(func.loops))


def _serial(stmt: ir.Stmt) -> ir.Body:
    is_parallel = isinstance(stmt, ir.For) and stmt.kind in ("parallel", "scatter")
    return (stmt.with_fields(kind="serial") if is_parallel else stmt,)


def _compacted(func: ir.Func) -> ir.Func:
    return lower.shrink_buffers(lower.dissolve_blocks(func), resolve())


def _unrolled(func: ir.Func) -> ir.Func:
    return simplifying.unrolled(lower.dissolve_blocks(func))


def _flattened(func: ir.Func) -> ir.Func:
    return simplifying.with_flat_temporaries(lower.dissolve_blocks(func))


Simplify = _rewriting("Simplify", simplifying.simplified)
RemoveNoOp = _rewriting("RemoveNoOp", simplifying.without_idle_statements)
ConvertForLoopsToSerial = _rewriting(
    "ConvertForLoopsToSerial", _on_body(partial(ir.transform, rule=_serial))
)
LowerInitBlock = _rewriting(
    "LowerInitBlock", _on_body(partial(analysis.hoist_inits, copy=ir.fresh_copy)), lowers=True
)
LowerOpaqueBlock = _rewriting("LowerOpaqueBlock", lower.dissolve_blocks, lowers=True)
ConvertBlocksToOpaque = _rewriting("ConvertBlocksToOpaque", lower.dissolve_blocks, lowers=True)
CompactBufferAllocation = _rewriting("CompactBufferAllocation", _compacted, lowers=True)
FlattenBuffer = _rewriting("FlattenBuffer", _flattened, lowers=True)
UnrollLoop = _rewriting("UnrollLoop", _unrolled, lowers=True)

# What reading a script has done already, or code generation does for each function. The IR has no
# other form for these to give.
_IMPLICIT = """LowerMatchBuffer ConvertSSA CommonSubexprElimTIR VectorizeLoop LoopPartition
    PlanAndUpdateBufferAllocationLocation StorageRewrite StorageFlatten HoistIfThenElse
    NarrowDataType RenormalizeSplitPattern RewriteUnsafeSelect BF16ComputeLegalize LowerIntrin
    BF16StorageLegalize InstrumentBoundCheckers MakePackedAPI LowerTVMBuiltin SplitHostDevice
    HoistExpression ForceNarrowIndexToInt32 UnifyThreadBinding LowerCrossThreadReduction
    DefaultGPUSchedule AnnotateEntryFunc"""


def __getattr__(name: str) -> Callable[..., Pass]:
    if name not in _IMPLICIT.split():
        raise AttributeError(f"einloom has no pass tir.transform.{name}")
    return lambda *_, **__: _pass(name, lambda func: func)
