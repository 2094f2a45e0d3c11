"""NVIDIA GPUs: targets, recipes, the mapping of loops to threads, PTX and the run time."""
