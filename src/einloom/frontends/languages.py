"""Programs as text and as files: the table of languages behind `parse` and `load`."""

import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from einloom import ir
from einloom.ir import limits
from einloom.ir.measuring import check_limits
from einloom.ir.recursion import with_room
from einloom.storage.sources import C_COMMENTS, decoded, read_bytes


class Language(NamedTuple):
    suffix: str
    reader: str  # "module:function", under `frontends`; it takes the text, its file and the options
    options: tuple[str, ...] = ()  # that the reader takes; every language has strict_fp
    comments: str | None = None  # a pattern; a binary format has none, and its reader takes bytes
    size: limits.Limit = limits.SOURCE


LANGUAGES = {
    "c": Language(".c", "c.pipeline:parse", ("strict_fp", "defines", "include_dirs"), C_COMMENTS),
    "mlir": Language(
        ".mlir", "mlir.reader:parse_mlir", ("strict_fp",), "//.*", limits.SOURCE_WITH_DATA
    ),
    "script": Language(".py", "script.reading:parse_script", (), "#.*"),
    "tflite": Language(
        ".tflite",
        "tflite.reader:read_model",
        ("strict_fp", "shapes"),
        None,
        limits.SOURCE_WITH_DATA,
    ),
}


def parse(text: str, language: str, **options: Any) -> ir.Module:
    """The functions in `text`. With `strict_fp=True`, their sums and products keep their order."""
    if not isinstance(text, str):
        raise ir.ArgumentError(f"parse takes a string, not a {type(text).__name__}")
    written = [name for name, each in LANGUAGES.items() if each.comments]
    if not isinstance(language, str) or language not in written:
        raise ir.ArgumentError(f"unknown language {language!r}; use {', '.join(written)}")
    LANGUAGES[language].size.check(len(text), "this text")
    return _read(text.encode(errors="surrogatepass"), f"<{language}>", language, **options)


def load(path: str | os.PathLike[str], **options: Any) -> ir.Module:
    """The functions in a file, whose suffix tells its language. Nothing in it is executed."""
    if not isinstance(path, str | os.PathLike):
        raise ir.ArgumentError(f"load takes the path of a file, not a {type(path).__name__}")
    if (language := language_of(path)) is None:
        suffixes = ", ".join(each.suffix for each in LANGUAGES.values())
        raise ir.ArgumentError(f"{path} is not a program: its name must end in one of {suffixes}")
    return _read(content_of(path, LANGUAGES[language].size), str(path), language, **options)


def content_of(path: str | os.PathLike[str], size: limits.Limit) -> bytes:
    try:
        return read_bytes(path, size)
    except OSError as error:
        raise ir.ArgumentError(f"{path} can't be read: {error.strerror}") from None


def language_of(path: str | os.PathLike[str]) -> str | None:
    return next(
        (name for name, each in LANGUAGES.items() if each.suffix == Path(path).suffix), None
    )


def _read(
    content: bytes, file: str, language: str, /, strict_fp: bool = False, **options: Any
) -> ir.Module:
    _, reader, known, comments, _ = LANGUAGES[language]
    for option in options.keys() - set(known):
        names = ", ".join(dict.fromkeys(["strict_fp", *known]))
        raise ir.ArgumentError(f"{language} has no option {option}, only {names}")
    place, _, function = reader.partition(":")
    read = getattr(import_module(f"einloom.frontends.{place}"), function)
    if "strict_fp" in known:
        options["strict_fp"], strict_fp = bool(strict_fp), False
    text = decoded(content, file, comments=comments) if comments else content
    module: ir.Module = with_room(lambda: read(text, file, **options), file)
    for func in module.values():
        check_limits(func)
    return (
        ir.Module({k: replace(f, strict_fp=True) for k, f in module.items()})
        if strict_fp
        else module
    )
