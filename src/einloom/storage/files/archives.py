"""Tar archives, as the SuiteSparse collection publishes. Nothing is extracted to disk."""

import io
from collections.abc import Callable
from pathlib import PurePosixPath

from einloom.ir import ParseError
from einloom.storage.files.streams import Stream, buffered, check_unpacked


def main_file(
    stream: Stream, path: str, is_tensor: Callable[[str], bool]
) -> tuple[io.BufferedReader, str]:
    """The only tensor file, or the one that is named after its folder, and its name."""
    import tarfile

    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            members = {}
            for member in archive:
                if member.size < 0:  # which can lead `tarfile` round in a circle
                    raise tarfile.ReadError(f"{member.name} has a negative size")
                if member.isfile() and is_tensor(member.name):
                    members[member.name] = member
            name = _main_name(list(members), path)
            check_unpacked(members[name].size, path)  # holes take no room in the archive
            file = archive.extractfile(members[name])
            assert file is not None
            return io.BufferedReader(buffered(file, path)), name  # type: ignore[arg-type]
    except (tarfile.TarError, ValueError, IndexError, OverflowError, MemoryError) as error:
        raise ParseError(f"{path}: not a readable tar archive: {error}") from None


def _main_name(names: list[str], path: str) -> str:
    names = [name for name in names if not PurePosixPath(name).name.startswith("._")]  # of macOS
    if not names:
        raise ParseError(f"{path}: the archive holds no tensor file")
    main = [name for name in names if _is_named_after_folder(PurePosixPath(name))] or names
    if len(main) > 1:
        listed = ", ".join(main[:10])
        raise ParseError(f"{path}: the archive holds several tensors ({listed}); unpack one")
    return main[0]


def _is_named_after_folder(file: PurePosixPath) -> bool:
    return file.name.startswith(f"{file.parent.name}.")
