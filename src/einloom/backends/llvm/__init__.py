"""What the back ends share of LLVM: its types and text, scalar expressions, and the compiler."""
