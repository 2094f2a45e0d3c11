"""The log of a search, as JSON Lines: a header, the trials, and a winner after each finals."""

import json
import os
import warnings
from dataclasses import asdict, dataclass, field
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

from einloom import ir
from einloom.backends.cpu.recipes.choices import Choice
from einloom.storage.files.streams import opened, writing
from einloom.storage.sources import decoded
from einloom.tuning import format_choices
from einloom.tuning.trials import Trial, Winner

FORMAT, VERSION = "einloom.tuning", 1

File = str | os.PathLike[str]
Record = TypeVar("Record")


@dataclass(frozen=True)
class Header:
    function: str
    kernel: str  # a digest of the program, with the operands as they were given
    operands: list[str]
    cpu: str


@dataclass
class Log:
    header: Header
    trials: list[Trial] = field(default_factory=list)
    winner: Winner | None = None
    path: File | None = None
    size: int | None = None  # of the file, as this search left it

    def add(self, record: Trial | Winner) -> None:
        if self.path is not None:
            with opened(self.path, "ab") as file:
                if self.size not in (None, file.tell()):
                    raise ir.ArgumentError(
                        f"something else is changing {self.path}; give each search its own log"
                    )
                file.write(_line(record))
                self.size = file.tell()
        if isinstance(record, Trial):
            self.trials.append(record)
        else:
            self.winner = record

    def save(self, path: File) -> None:
        records: list[Header | Trial | Winner] = [
            self.header,
            *self.trials,
            *filter(None, [self.winner]),
        ]
        with writing(os.fspath(path)) as file:
            file.writelines(map(_line, records))

    def check(self, header: Header, *, searching: bool) -> None:
        """A winner suits any operands that give the same program, but times don't."""
        found, remedy = self.header, "name another log, or delete this one"
        if found.kernel != header.kernel or (searching and found.operands != header.operands):
            ours, theirs = (f"{h.function}({', '.join(h.operands)})" for h in (header, found))
            other = theirs if ours != theirs else f"another version of {found.function}"
            raise ir.ArgumentError(
                f"{self.path} was made for another kernel; {remedy}\n"
                f"  it is for {other}\n  this is   {ours}"
            )
        if found.cpu != header.cpu:
            fault = f"{self.path} was made for another CPU"
            both = f"\n  it is for {found.cpu}\n  this is   {header.cpu}"
            if searching:
                raise ir.ArgumentError(f"{fault}; {remedy}{both}")
            warnings.warn(f"{fault}, so its winner may be slow{both}", RuntimeWarning, stacklevel=3)


def _line(record: Header | Trial | Winner) -> bytes:
    if isinstance(record, Header):
        fields = {"format": FORMAT, "version": VERSION, **asdict(record)}
    elif isinstance(record, Winner):
        fields = {"winner": asdict(record)}
    else:
        stored = {name: format_choices.as_json(format) for name, format in record.formats.items()}
        fields = {"trial": {**vars(record), "formats": stored}}
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def read_log(path: File) -> Log:
    with opened(path, "rb") as file:
        return _parsed(path, file.read())[0]


def resumed(path: File, header: Header) -> Log:
    """The log at `path`, or a new one there, ready for more trials."""
    content = b""
    if os.path.exists(path):
        with opened(path, "rb") as file:
            content = file.read()
    if _line(header).startswith(content):  # not even the header is whole
        with opened(path, "wb") as file:
            file.write(_line(header))
        return Log(header, path=path, size=len(_line(header)))
    log, end = _parsed(path, content)
    log.check(header, searching=True)
    if content[end - 1 :] != b"\n":
        with opened(path, "r+b") as file:
            file.truncate(end)
            file.seek(end)
            file.write(b"" if content[:end].endswith(b"\n") else b"\n")
    log.size = os.path.getsize(path)
    return log


def _parsed(path: File, content: bytes) -> tuple[Log, int]:
    """The log, and where its last whole record ends."""
    first, *lines = content.splitlines(keepends=True) or [b""]
    log, end = Log(_header(path, first), path=path), len(first)
    for number, line in enumerate(lines, 2):
        text = decoded(line, path, number)
        try:
            _take(log, json.loads(text) if text.strip() else None)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            if number > len(lines) and isinstance(error, json.JSONDecodeError):
                break  # the search was stopped as it wrote this
            where = ir.Location(os.fspath(path), number, text=text[:60])
            raise ir.ParseError(f"this line of the log is damaged: {error}", where) from None
        end += len(line)
    return log, end


def _header(path: File, line: bytes) -> Header:
    try:
        fields = dict(json.loads(decoded(line, path)))
        if fields.pop("format") == FORMAT:
            if (version := fields.pop("version")) == VERSION:
                return _typed(Header(**fields))
            raise ir.ParseError(f"{path} is a log of version {version!r}; einloom reads {VERSION}")
    except (KeyError, TypeError, ValueError):
        pass
    raise ir.ParseError(f"{path} is not the log of a search")


def _typed(record: Record) -> Record:
    """The record, once each field is seen to be of the type that its class declares."""
    for name, declared in type(record).__annotations__.items():
        if not _is_a(getattr(record, name), declared):
            raise TypeError(f"{name} can't be {getattr(record, name)!r:.40}")
    return record


def _is_a(value: Any, declared: Any) -> bool:
    origin = get_origin(declared) or declared
    if origin is UnionType:
        return any(_is_a(value, each) for each in get_args(declared))
    if origin is Literal:
        return value in get_args(declared)
    return isinstance(value, int | float if origin is float else origin)


def _take(log: Log, record: Any) -> None:
    if record is None:
        return
    if "winner" in record:
        log.winner = _typed(Winner(**record["winner"]))
        if log.trials[log.winner.trial].seconds is None or not log.winner.seconds > 0:
            raise ValueError("the winner has no time")
        return
    fields = dict(record["trial"])
    fields["formats"] = {name: ir.Format(**each) for name, each in fields["formats"].items()}
    if fields["choices"] is not None:
        listed = fields["choices"]
        fields["choices"] = tuple(Choice(name, tuple(options), x) for name, options, x in listed)
    trial = _typed(Trial(**fields))
    if trial.number != len(log.trials):
        raise ValueError(f"trial {len(log.trials)} is due, and this is {trial.number}")
    if trial.speedup is not None and not trial.speedup > 0:
        raise ValueError("its time is not positive")
    log.trials.append(trial)
