"""A saved winner as a Module, for a CPU that need not be the one that it won on."""

from typing import Any

from einloom import ir
from einloom.tuning.log import File, Log, read_log
from einloom.tuning.plans import Plans
from einloom.tuning.reformatting import with_format
from einloom.tuning.result import Result
from einloom.tuning.subjects import identity, subject_of


def winner_of_call(source: Any, args: tuple[Any, ...], path: File, any_size: bool) -> ir.Module:
    """The winner of a search for any size serves for these sizes too."""
    log = _finished(path)
    is_scalar = all(size == 1 for arg in args for size in arg.shape)
    for is_free in (False, True)[: 2 - is_scalar]:
        subject = subject_of(source, args, is_free)
        if identity(subject.func) != log.header.kernel:
            continue
        if any_size and not is_free:
            raise ir.ArgumentError(f"{path} is for one size; tune again, with --any-size")
        return Result(subject, Plans(subject, {}), log).module
    raise _mismatch(log)


def with_winner(module: ir.Module, path: File) -> ir.Module:
    """The module, with the function that was tuned in its winning formats and schedule."""
    log = _finished(path)
    name = next((key for key, func in module.items() if identity(func) == log.header.kernel), None)
    if name is None:
        raise _mismatch(log)
    assert log.winner is not None
    func, trial = module[name], log.trials[log.winner.trial]
    if trial.number:
        for param in func.arguments:
            format, default = (each.formats.get(param.name) for each in (trial, log.trials[0]))
            if isinstance(param, ir.Tensor) and format and format != default:
                func = with_format(func, param, format)
        func = func.tuned_by(trial.traces)
    return ir.Module({**module, name: func}, module.skipped)


def _finished(path: File) -> Log:
    log = read_log(path)
    if log.winner is None:
        raise ir.ArgumentError(f"{path} has no winner yet; resume the search to finish it")
    return log


def _mismatch(log: Log) -> ir.Error:
    made_for = f"{log.header.function}({', '.join(log.header.operands)})"
    return ir.ArgumentError(f"{log.path} was made for another kernel\n  it is for {made_for}")
