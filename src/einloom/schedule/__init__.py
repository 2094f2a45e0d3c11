"""Schedules: checked steps that rearrange loops without changing their result."""

from einloom.schedule.schedule import Schedule
from einloom.schedule.trace import BlockHandle, LoopHandle, Trace

__all__ = ["BlockHandle", "LoopHandle", "Schedule", "Trace"]
