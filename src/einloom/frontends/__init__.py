"""The doors into the compiler: a shared builder of structured ops, then one package for each."""
