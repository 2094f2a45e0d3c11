"""`tvm.tir`: schedules, and the words of the script."""

from einloom.ir import Func as PrimFunc  # noqa: F401
from einloom.ir import ScheduleError as ScheduleError
from einloom.schedule import Schedule as Schedule
from einloom.tir import *  # noqa: F403
