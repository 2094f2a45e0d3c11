"""Kernels as LLVM text, and then as PTX."""
