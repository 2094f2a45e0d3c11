import os

import onnxruntime

from benchmarks import torch_models


def _session(module, inputs):
    import torch

    exported = torch.onnx.export(module, tuple(map(torch.as_tensor, inputs)), verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(exported.model_proto.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


resnet_18, minilm = torch_models.kernels(_session)
