"""Lists the public interface, one promise a line. Run it to rewrite `public_interface.txt`."""

import inspect
import re
from dataclasses import fields, is_dataclass
from enum import EnumType
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import get_type_hints

import typer

import einloom as el
from einloom.cli.commands import app

PINNED = Path(__file__).with_suffix(".txt")

MODULES = ["einloom", "einloom.linalg", "einloom.te", "einloom.tir", "einloom.tvm"]
# What public functions return. Their names are not public, but what they can do is.
RETURNED = {
    "jit()": "frontends.numpy.jitted.Jitted",
    "interpret()": "interp.entry.Interpreter",
    "time_evaluator()()": "driver.timing.Timing",
    "match()": "matching.search.Matching",
    "match().matches[]": "matching.search.Match",
    "match().misses[]": "matching.search.Miss",
    "Schedule.trace": "schedule.trace.Trace",
    "tune()": "tuning.result.Result",
    "tune().trials[]": "tuning.trials.Trial",
}
# Within reach, as other stages use them, but not promised.
INTERNAL = re.compile(
    r"""einloom\.(Executable\(|Format\.(crd_type|pos_type|tree|with_widths)|Schedule\.(handle|state)$
    |SparseTensor(\(|\.from_arrays)|tvm\.tir\.(Pattern|REGISTERED))
    |einloom\.(tir\.)?Format\.(grid|has_repeats|has_layouts|has_padding|is_skewed)
    |einloom\.(tir\.)?Format\.(compressed|unstructured|extents|path|point)\(
    |jit\(\)\.(entry|func|inlined|keywords)""",
    re.VERBOSE,
)
_SPECIAL = {"__call__", "__contains__", "__getitem__", "__iter__", "__len__"}


def signature(function):
    """Without annotations, which can change and break no caller."""
    try:
        whole = inspect.signature(function)
    except (TypeError, ValueError):
        return ""
    parameters = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    parameters = [p for p in parameters if p.name not in ("self", "cls")]
    text = str(inspect.Signature(parameters))
    return re.sub(r"<[^<>]*>", "...", text)


def _is_ours(item):
    return getattr(item, "__module__", "").startswith("einloom")


def members(name, cls):
    own = {key for base in cls.__mro__ if _is_ours(base) for key in vars(base)}
    own |= {field.name for field in fields(cls)} if is_dataclass(cls) else set()
    for key in sorted(own):
        if key in _SPECIAL or not key.startswith("_"):
            member = getattr(cls, key, None)
            yield f"{name}.{key}{signature(member) if inspect.isroutine(member) else ''}"


def described(name, item):
    if isinstance(item, type) and issubclass(item, BaseException):
        bases = [base.__name__ for base in item.__mro__[1:] if issubclass(base, Exception)]
        yield f"{name} is a {', '.join(bases)}"
    elif isinstance(item, type) and not name.startswith("einloom.tvm."):
        yield name + signature(item)
        yield from members(name, item)
    elif isinstance(item, ModuleType) and item.__name__.startswith("einloom.tvm."):
        # Aliases of what is listed under its own name, or TVM's spellings.
        yield from (f"{name}.{key}" for key in _names(item) if not hasattr(el.tir, key))
    elif isinstance(item, SimpleNamespace):
        yield from (line for key, x in vars(item).items() for line in described(f"{name}.{key}", x))
    else:
        # The words of a script are read and not called, so their parameters are not Python's.
        yield name + ("" if name.startswith("einloom.tir.") else signature(item))


def _names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    home = module.__name__
    return [
        key
        for key, item in vars(module).items()
        if not key.startswith("_")
        and (getattr(item, "__module__", "") == home or key[0].isupper())
        and key not in ("Any", "SimpleNamespace")
    ]


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        shown = [each.name if each.required else f"[{each.name}]" for each in arguments]
        yield " ".join(["$ einloom", name, *shown])
        for each in command.params:
            flags = [] if each in arguments else sorted([*each.opts, *each.secondary_opts])
            yield from (
                f"$ einloom {name} {flag}" + " (required)" * each.required for flag in flags
            )
        for key, hint in get_type_hints(inspect.unwrap(command.callback)).items():
            if isinstance(hint, EnumType):
                yield from (f"$ einloom {name} {key}={choice.value}" for choice in hint)


def interface():
    lines = list(commands())
    for module in map(import_module, MODULES):
        for name in module.__all__:
            lines += described(f"{module.__name__}.{name}", getattr(module, name))
    for name, path in RETURNED.items():
        module, _, cls = path.rpartition(".")
        lines += members(name, getattr(import_module(f"einloom.{module}"), cls))
    return sorted({line for line in lines if not INTERNAL.match(line)})


if __name__ == "__main__":
    PINNED.write_text("\n".join([*interface(), ""]))
