"""Facts about programs: bounds of indices, accesses, regions, dependences and costs."""

from einloom.analysis.accesses import (
    ANYWHERE,
    Access,
    Site,
    Time,
    accesses,
    axis_loops,
    binder,
    bounds_in,
    element_of,
    exposed,
    offset,
    sites,
    used,
    written,
)
from einloom.analysis.bounds import Bounds, at_extreme, atoms, recombine
from einloom.analysis.conditions import excess, gaps_of
from einloom.analysis.cost import LINE_WORK, TASK_WORK, children, estimate, grain, operations, work
from einloom.analysis.dependence import (
    Conflict,
    Order,
    backwards,
    common_reducer,
    conflict,
    conflict_between,
    has_isl,
    linear_tier_only,
    may_meet,
    order_of,
    stays_within,
    watching_budget,
)
from einloom.analysis.footprints import (
    Filled,
    Span,
    clipped,
    filled,
    hull,
    inverse,
    is_self_sufficient,
    swept,
)
from einloom.analysis.inits import hoist_inits, nest, reduction_variables, start_of, without_blocks
from einloom.analysis.lets import with_lets_inlined
from einloom.analysis.needed_extents import elements_needed, rows_needed
from einloom.analysis.sweep import Sweep
