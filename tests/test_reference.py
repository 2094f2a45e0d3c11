"""docs/reference.md has every public name, primitive, command and setting, and nothing else."""

import inspect
import re

import pytest
import typer
from helpers.manual import ROOT

import einloom as el
from einloom.cli.commands import app
from einloom.schedule.trace import PRIMITIVES

PAGE = (ROOT / "docs/reference.md").read_text()
SPELLED = set(re.findall(r"`([^`]+)`", " ".join(PAGE.split())))
PREFIXES = {"Executable": "exe", "Module": "module", "Schedule": "sch", "SparseTensor": "tensor"}
# Inherited from Mapping, or there for the compiler's own stages.
UNLISTED = {"module.get", "module.items", "module.keys", "module.values", "tensor.from_arrays"}


def spelling(name, value):
    """As a call with every parameter and default, if users call it."""
    if not callable(value) or name in PREFIXES.keys() - {"Schedule"} or name.endswith("Error"):
        return name
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return name + str(inspect.Signature(bare)).replace("'", '"')


def test_every_public_name():
    assert {spelling(name, getattr(el, name)) for name in el.__all__} - SPELLED == set()


@pytest.mark.parametrize(("name", "prefix"), PREFIXES.items())
def test_every_member(name, prefix):
    cls = getattr(el, name)
    members = {f"{prefix}.{each}": getattr(cls, each) for each in dir(cls) if each[0] != "_"}
    wanted = {spelling(*member) for member in members.items() if member[0] not in UNLISTED}
    assert wanted == {each for each in SPELLED if each.startswith(f"{prefix}.")}


def test_every_primitive_is_explained():
    assert el.Schedule and PRIMITIVES
    assert (
        PRIMITIVES - set(re.findall(r"`(\w+)", (ROOT / "docs/schedules.md").read_text())) == set()
    )


def test_every_command_and_option():
    commands = typer.main.get_command(app).commands
    rows = dict(re.findall(r"(?m)^\| `einloom (\w+)(.*)", PAGE))
    assert rows.keys() == commands.keys()
    for name, command in commands.items():
        options = {min(each.opts, key=len) for each in command.params if each.opts[0][0] == "-"}
        assert set(re.findall(r"(?<=[ \[`])-[A-Za-z-]+", rows[name])) == options


def test_every_environment_variable():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    assert set(re.findall(r"EINLOOM_\w+", PAGE)) == set(re.findall(r'"(EINLOOM_[A-Z_]+)"', source))
