"""Facts about programs: bounds of indices, accesses, dependences and costs."""

from einloom.analysis.accesses import Access, accesses, binder, offset, reduction_variables
from einloom.analysis.bounds import Bounds, atoms, excess, recombine
from einloom.analysis.cost import TASK_WORK, children, estimate, grain, operations, work
from einloom.analysis.dependence import Conflict, conflicts

__all__ = [
    "TASK_WORK",
    "Access",
    "Bounds",
    "Conflict",
    "accesses",
    "atoms",
    "binder",
    "children",
    "conflicts",
    "estimate",
    "excess",
    "grain",
    "offset",
    "operations",
    "recombine",
    "reduction_variables",
    "work",
]
