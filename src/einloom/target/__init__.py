"""What a CPU has: vector width, registers, caches and instructions."""

from einloom.target.machine import Target, host, resolve
from einloom.target.system import usable_cores

__all__ = ["Target", "host", "resolve", "usable_cores"]
