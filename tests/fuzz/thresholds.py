"""Lowers the sizes from which passes act, so that small programs take the paths of large ones."""

import sys
from functools import cache
from importlib import import_module
from pkgutil import walk_packages

LOWERED = {
    "analysis.cost": {"TASK_WORK": 6},
    "backends.cpu.recipes.carried": {"_WIDEST": 16, "_NARROWEST": 8},
    "backends.cpu.recipes.contraction": {"_BAND": 16, "_CHUNK": 16, "_DEEP": 8},
    "backends.cpu.recipes.elementwise": {"_STRIP": 4},
    "backends.cpu.recipes.reduction": {"_LONGEST_TOTAL": 2, "_PANEL": 16, "_STRETCH": 8},
    "frontends.numpy.ops.indexing": {"_LARGE": 8, "_LONG_SLICE": 2},
    "frontends.numpy.ops.reductions": {"_LONG_SEARCH": 2, "_SHORT_COUNT": 4},
    "ir.code": {"CHUNK": 16},
    "lower.parallel": {"_COMBINED_AT_ONCE": 4},
    "lower.scatter_staging": {"_STRIP": 8, "_FEWEST": 2},
    "lower.sparse.shares": {"_TASK_ENTRIES": 2},
    "lower.storage_folding": {"_LARGE": 4},
    "lower.summation": {"_BLOCK": 4},
    "ops.arranging": {"_SMALL": 2},
    "ops.builder": {"_LARGE": 4},
    "ops.counting": {"_FEWEST": 4},
    "ops.result_layouts": {"_UNCACHED": 4},
    "ops.searching": {"_STRETCHES": (4, 2, 1), "_RUN": 1, "_MANY_EDGES": 1},
    "ops.sets": {"_FEW": 1},
    "ops.sparse_extremes": {"_LEAST_SIZE": 2},
    "plan.boxes": {"FEW_ELEMENTS": 4},
    "plan.extremes": {"_SHORTEST": 2, "_CHUNK": 2, "_FEWEST_CHUNKS": 2},
    "plan.layout": {"_LARGE": 4},
    "plan.loop_matrices": {"_FEWEST_PRODUCTS": 2, "_FEWEST_ENTRIES": 2},
    "plan.patterns": {"_FEW_ROWS": 2},
    "plan.row_fusion": {"_BAND_BYTES": 64, "_FEWEST_ROWS": 2},
    "plan.symmetry": {"_BLOCKS": (2,), "_NARROWEST": 1, "_MOST_WORK": 9, "_SHALLOWEST": 1},
    "plan.trading": {"_FEW_ELEMENTS": 2},
}


@cache
def _every_module():
    """One that was first imported later would keep a lowered value for good."""
    stages = ("analysis", "ops", "plan", "lower", "backends.cpu", "frontends.numpy")
    for package in (import_module(f"einloom.{stage}") for stage in stages):
        for found in walk_packages(package.__path__, f"{package.__name__}."):
            import_module(found.name)
    return [module for name, module in sys.modules.items() if name.startswith("einloom.")]


def lower_thresholds(patch):
    homes = {name: import_module(f"einloom.{name}") for name in LOWERED}
    modules = _every_module()
    for home, values in LOWERED.items():
        for name, value in values.items():
            for module in [homes[home]] if name[0] == "_" else modules:
                if module is homes[home] or name in vars(module):
                    patch.setattr(module, name, value)
