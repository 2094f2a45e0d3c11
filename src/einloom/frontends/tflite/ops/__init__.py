"""The table of operators, by their names in TFLite's schema."""

from einloom.frontends.tflite.node import Build
from einloom.frontends.tflite.ops import (
    activations,
    arithmetic,
    control,
    lstm,
    pieces,
    recurrent,
    reductions,
    shapes,
    spectra,
    weighted,
    windows,
)

_FAMILIES = (
    activations,
    arithmetic,
    control,
    lstm,
    pieces,
    recurrent,
    reductions,
    shapes,
    spectra,
    weighted,
    windows,
)

OPERATORS: dict[str, Build] = {
    name: build for family in _FAMILIES for name, build in family.OPERATORS.items()
}
