"""The table of operators, by their names in TFLite's schema."""

from einloom.frontends.tflite.node import Build
from einloom.frontends.tflite.ops import (
    activations,
    arithmetic,
    pieces,
    reductions,
    resizing,
    shapes,
    weighted,
    windows,
)

OPERATORS: dict[str, Build] = {
    name: build
    for family in (activations, arithmetic, pieces, reductions, resizing, shapes, weighted, windows)
    for name, build in family.OPERATORS.items()
}
