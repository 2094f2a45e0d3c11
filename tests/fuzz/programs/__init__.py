"""Random valid programs, each compiled and compared with a reference."""
