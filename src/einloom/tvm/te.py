"""`tvm.te`, which is `einloom.te`."""

from einloom.schedule import IndexMap as _IndexMap
from einloom.te import *  # noqa: F403

AXIS_SEPARATOR = _IndexMap.AXIS_SEPARATOR
