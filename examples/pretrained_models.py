"""Compiles a model from Hugging Face, and compares it with eager PyTorch.

    pip install '.[torch]' transformers
    python examples/pretrained_models.py distilbert/distilgpt2 "Tensor compilers are"

It takes timm/resnet18.a1_in1k, and models that Transformers can load, such as microsoft/resnet-50
and sentence-transformers/all-MiniLM-L6-v2.
"""

import sys
from collections import OrderedDict
from time import perf_counter

import torch
from torch import nn

RESNET_18 = "timm/resnet18.a1_in1k"


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


def resnet_18():
    """With the names that its published weights have."""
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(),
        shrink=nn.MaxPool2d(3, 2, 1),
    )
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        blocks = ResidualBlock(inputs, outputs), ResidualBlock(outputs, outputs)
        layers[f"layer{number}"] = nn.Sequential(*blocks)
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    return nn.Sequential(layers).eval()


def load(name):
    if name == RESNET_18:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        model = resnet_18()
        model.load_state_dict(load_file(hf_hub_download(name, "model.safetensors")))
        return model
    import transformers

    (architecture, *_) = transformers.AutoConfig.from_pretrained(name).architectures
    return getattr(transformers, architecture).from_pretrained(name).eval()


def compare(model, x):
    """Compiles the model where it stands."""

    def timed():
        start, output = perf_counter(), model(x)
        return output if isinstance(output, torch.Tensor) else output[0], perf_counter() - start

    timed()
    want, eager = timed()
    model.compile(backend="einloom", options={"strict": True})
    (_, compiling), (got, compiled) = timed(), timed()
    print(f"compiled in {compiling:.1f} s; a call takes {compiled * 1e3:.1f} ms", end=", ")
    print(f"and {eager * 1e3:.1f} ms in eager mode")
    print(f"the largest difference is {(got - want).abs().max():.1e}", end=", ")
    print(f"in values up to {want.abs().max():.3g}")


@torch.no_grad()
def main(name=RESNET_18, text="The quick brown fox jumps over"):
    try:
        model = load(name)
    except OSError as error:
        sys.exit(f"can't load {name}: {error}")
    if getattr(model, "main_input_name", None) != "input_ids":
        compare(model, torch.randn(1, 3, 224, 224))
        return
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(text, return_tensors="pt")
    compare(model, tokens.input_ids)
    if model.can_generate():
        print(tokenizer.decode(model.generate(**tokens, max_new_tokens=20, do_sample=False)[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
