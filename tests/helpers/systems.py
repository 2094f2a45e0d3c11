"""Marks for tests whose own means some systems lack."""

import sys

import pytest

IS_POSIX = sys.platform != "win32"
needs_posix = pytest.mark.skipif(not IS_POSIX, reason="needs POSIX's signals, links or modes")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory figures")
