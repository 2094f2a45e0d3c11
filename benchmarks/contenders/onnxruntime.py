import os
import tempfile
from functools import partial
from pathlib import Path

import onnxruntime

from benchmarks import narrow_types, torch_models


def _in_int8(model):
    from onnxruntime.quantization import quantize_dynamic

    model.graph.ClearField("value_info")  # the quantizer transposes weights without updating it
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(model, path := Path(folder, "model.onnx"), ["MatMul"])
        return path.read_bytes()


def _session(module, inputs, saved=lambda model: model.SerializeToString()):
    import torch

    exported = torch.onnx.export(module, tuple(map(torch.as_tensor, inputs)), verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(saved(exported.model_proto), options)
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


resnet_18, minilm = torch_models.kernels(_session)
distilbert_int8 = torch_models.Model(narrow_types.encoder, partial(_session, saved=_in_int8))
