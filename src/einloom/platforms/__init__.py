"""What the operating system supplies: memory, symbols, private files, locks and worker processes.

Compiled code gets its threads and clocks from `backends/cpu/codegen/posix.ll` or `windows.ll`.
"""

import sys

if sys.platform == "win32":
    from einloom.platforms.windows import *  # noqa: F403
else:
    from einloom.platforms.posix import *  # noqa: F403
