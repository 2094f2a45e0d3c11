"""A function's polyhedral model as text, in isl's notation and with the program's own names."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

import islpy as isl

from einloom import ir
from einloom.analysis.accesses import Access, Site, accesses, sites
from einloom.analysis.polyhedral import PolyhedralModel

_KINDS = {(True, False): "flow", (False, True): "anti", (True, True): "output"}


def model_text(func: ir.Func) -> str:
    lines = [f"function {func.name}"]
    for root in (stmt for stmt in func.loops if isinstance(stmt, ir.For | ir.While | ir.IfElse)):
        lines += ["", f"nest at line {root.location.line}" if root.location else "nest"]
        try:
            lines += [f"  {line}" for line in _Description((root,)).lines()]
        except isl.Error:
            lines.append("  isl ran out of budget; steps that it can't check leave this nest alone")
    return "\n".join(lines)


class _Description:
    def __init__(self, body: ir.Body) -> None:
        self.depths = {
            site.stmt.tensor: len(site.loops)
            for site in sites(body)
            if isinstance(site.stmt, ir.Alloc)
        }
        # Without their Allocs, private buffers have their accesses listed too.
        body = ir.transform(body, lambda stmt: () if isinstance(stmt, ir.Alloc) else (stmt,))
        self.sites, self.accesses = sites(body), accesses(body)
        self.exact = True

    def lines(self) -> Iterator[str]:
        sections = {
            "instances": map(self._instances, self.sites),
            "reads": (self._elements(access) for access in self.accesses if access.reads),
            "writes": (self._elements(access) for access in self.accesses if access.writes),
            "dependences": self._dependences(),
            "schedule": map(self._time, self.sites),
        }
        for title, items in sections.items():
            yield f"{title}:"
            yield from (f"  {item}" for item in dict.fromkeys(items))
        if not self.exact:
            yield "not all of it is affine, so these sets may be larger than the true ones"

    def _instances(self, site: Site) -> str:
        model = PolyhedralModel()
        return self._text(self._named(model.instances(site), isl.dim_type.set, site), model)

    def _elements(self, access: Access) -> str:
        model = PolyhedralModel()
        relation = model.elements(access).gist_domain(model.instances(access.site))
        relation = relation.set_tuple_name(isl.dim_type.out, access.tensor.name)
        return self._text(self._named(relation, isl.dim_type.in_, access.site), model)

    def _dependences(self) -> Iterator[str]:
        for first, second in product(self.accesses, repeat=2):
            if first.tensor is not second.tensor or not (first.writes or second.writes):
                continue
            model = PolyhedralModel()
            relation = model.dependences(first, second)
            # Each iteration of the loops around an Alloc has a buffer of its own.
            for level in range(self.depths.get(first.tensor, 0)):
                relation = relation.equate(isl.dim_type.in_, level, isl.dim_type.out, level)
            if not relation.is_empty():
                relation = self._named(relation.coalesce(), isl.dim_type.in_, first.site)
                text = self._text(self._named(relation, isl.dim_type.out, second.site), model)
                folds = first.reducer is not None and first.reducer is second.reducer
                kind = "reduction" if folds else _KINDS[first.writes, second.writes]
                yield f"{kind} on {first.tensor.name}: {text}"

    def _time(self, site: Site) -> str:
        loops = ", ".join(loop.var.name for loop in site.loops)
        return f"{{ {self._name(site)}[{loops}] -> [{', '.join(map(str, site.time))}] }}"

    def _name(self, site: Site) -> str:
        """Its block's name, and a number if that doesn't tell it from the rest."""
        stems = [other.block.name if other.block else "" for other in self.sites]
        position = [other.key for other in self.sites].index(site.key)
        stem = stems[position]
        return f"S_{stem}" + ("" if stem and stems.count(stem) == 1 else str(position))

    def _named(self, space: Any, side: Any, site: Site) -> Any:
        for level, loop in enumerate(site.loops):
            space = space.set_dim_name(side, level, loop.var.name)
        name = self._name(site)
        is_set = isinstance(space, isl.Set)
        return space.set_tuple_name(name) if is_set else space.set_tuple_name(side, name)

    def _text(self, space: Any, model: PolyhedralModel) -> str:
        self.exact &= model.exact
        meanings = {name: str(value) for value, name in model.parameters.items()}
        for position, name in enumerate(space.get_var_names(isl.dim_type.param)):
            plain = (
                meanings[name] if re.fullmatch(r"\w+", meanings[name]) else f"({meanings[name]})"
            )
            space = space.set_dim_name(isl.dim_type.param, position, plain)
        return re.sub(r"(?<=[\[ ])r\d+ = (?=[^:]*\] [:}])", "", str(space))  # unnamed dimensions
