"""Schedules: checked steps that rearrange loops without changing their result."""

from einloom.schedule.index_map import IndexMap
from einloom.schedule.schedule import Schedule
from einloom.schedule.sparse import with_sparse_domains
from einloom.schedule.state import BlockHandle, LoopHandle, ValueHandle
from einloom.schedule.trace import Trace
