"""What writes a program's text, for its methods to call.

The writers come after `ir`, which can't import them, so the package fills this in as it starts.
"""

from collections.abc import Callable
from typing import Any

WRITERS: dict[str, Callable[[Any], Any]] = {}  # "script", "mlir", "show" and "html"
