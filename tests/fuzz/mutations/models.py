"""Damaged TFLite files."""

from functools import cache

import numpy as np
from helpers.tflite_models import mobile_net

from fuzz.case import Case
from fuzz.mutations.damage import damaged_bytes
from fuzz.mutations.languages import check_module
from fuzz.programs import tflite

_NUMBERS = (-1, 0, 1, 2, 3, 7, 100)


@cache
def _model(seed):
    if seed >= 60:
        model = tflite.looping(Case(seed))
    else:
        model = tflite.network(Case(seed), 2) if seed else mobile_net("int8")
    weights = [bytes(each.data) for each in model.root.buffers if each.data is not None]
    return model.bytes(), [each for each in weights if len(each) > 64]


def check_tflite(case):
    """The weights are spared, as any bytes will do for those."""
    original, weights = _model(case.rng.randrange(90))
    is_structure = np.ones(len(original), bool)
    for each in weights:
        is_structure[original.index(each) :][: len(each)] = False
    at = case.pick(*np.flatnonzero(is_structure[::4]).tolist()) * 4
    stop = at + 4 if case.chance(0.95) else len(original)
    word = case.pick(*_NUMBERS).to_bytes(4, "little", signed=True)
    word = word if case.chance(0.5) else damaged_bytes(case, original[at:stop])
    case.note(f"bytes {at} to {stop} become {word[:20]}")
    return check_module(case, tflite.loaded(original[:at] + word + original[stop:]), share=0.02)
