"""Machine code at run time: linking, threads and calls."""

from einloom.backends.cpu.runtime.threads import get_num_threads, set_num_threads
