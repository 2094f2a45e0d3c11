"""LiteRT as it comes, which runs what it can through XNNPACK."""

from functools import partial

from benchmarks import tflite_models

tflite = tflite_models.kernel(partial(tflite_models.by_litert, "AUTO"))
