"""Edge lists: on each line two nodes, numbered from 0, and perhaps a weight."""

import re
from itertools import islice, takewhile

import numpy as np

from einloom.storage.entries import Entries
from einloom.storage.files.columns import refuse_size_line
from einloom.storage.files.delimited import DelimitedTable
from einloom.storage.files.streams import Stream
from einloom.storage.files.text import TextFile, out_of_range
from einloom.storage.layout import Array

_MEANINGS = ("source", "target", "weight")
_COLUMN_NAMED = {"source": 0, "src": 0, "from": 0, "target": 1, "dst": 1, "to": 1, "weight": 2}
_NETWORKX_DATA = re.compile(r"\{(?:'weight': (?:np\.\w+\()?([^,(){}]+)\)?)?\}\s*$")
_SNAP_COMMENT = re.compile(r"FromNodeId|Nodes: *\d+\s+Edges: *\d+", re.IGNORECASE)


def read(stream: Stream, path: str) -> Entries:
    return _read_edges(TextFile(stream, path))


def read_text(stream: Stream, path: str) -> Entries | Array:
    """A `.txt` file is an edge list if SNAP's comments say so, and a table if it can't be one."""
    file = TextFile(stream, path)
    start = file.mark()
    comments = takewhile(lambda line: line.text[0] in "%#", islice(file.lines(), 100))
    is_snap = any(_SNAP_COMMENT.search(line.text) for line in comments)
    file.rewind(start)
    if is_snap:
        return _read_edges(file)
    table = DelimitedTable(file, named_rows=True)
    nodes = table.values[:, :2]
    if table.width in (2, 3) and (nodes == np.floor(abs(nodes))).all():
        raise file.error(
            "this may be a list of entries or a dense table; end the file's name in .edges, .tns "
            "or .csv to say which",
            table.line_of(0),
        )
    return table.values


def _without_attributes(text: str) -> str:
    """NetworkX writes a dictionary after each edge, where no weight means 1."""
    return _NETWORKX_DATA.sub(lambda found: found[1] or "1", text) if "{" in text else text


def _read_edges(file: TextFile) -> Entries:
    table = DelimitedTable(file, tidied=_without_attributes)
    first = table.line_of(0)
    if table.width not in (2, 3):
        cause = f"expected a source, a target and perhaps a weight, and found {table.width} columns"
        raise file.error(cause, first)
    for column, name in enumerate(table.names):
        if _COLUMN_NAMED.get(name.lower(), column) != column:
            cause = (
                f"column {column + 1} is named {name!r}, but the order is {', '.join(_MEANINGS)}"
            )
            raise file.error(cause, first)
    nodes = tuple(table.indices(column, _MEANINGS[column]) for column in range(2))
    for at, meaning in zip(nodes, _MEANINGS, strict=False):
        if fault := out_of_range(at, 0, None, meaning):
            raise file.error(fault[1], table.line_of(fault[0]))
    if len(table.values) > 1:  # graph programs often start with the numbers of nodes and of edges
        sizes = [np.append(nodes[0], nodes[1][1:])] if table.width == 2 else nodes
        refuse_size_line(file, sizes, table.values[:, -1], first)
    size = max(int(at.max()) for at in nodes) + 1
    weights = table.values[:, 2] if table.width == 3 else np.ones(len(table.values))
    return Entries((size, size), nodes, weights)
