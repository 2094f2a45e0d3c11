"""The CPUs that can be named as a target."""

from einloom.backends.cpu.cpus import CPUS

__all__ = ["CPUS"]
