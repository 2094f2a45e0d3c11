"""Times einloom against its peers: `python -m benchmarks --help`."""
