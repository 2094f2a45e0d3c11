"""What a function needs from outside."""

from einloom.backends.cpu.externals import check_features, imports, invokes, uses_tiles

__all__ = ["check_features", "imports", "invokes", "uses_tiles"]
