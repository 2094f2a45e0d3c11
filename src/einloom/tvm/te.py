"""`tvm.te`, which is `einloom.te`."""

from einloom.te import *  # noqa: F403
