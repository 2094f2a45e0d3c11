"""Classifies an image with a TFLite model, in floats or quantized.

    pip install pillow
    python examples/classify_image.py vww_96_int8.tflite photo.png "no person" person

Any further words name the classes. MLPerf Tiny publishes such models, as Visual Wake Words.
"""

import sys

import numpy as np
from PIL import Image, ImageOps

import einloom as el


def scores(model, image):
    """Bytes are taken to span the model's whole input range, and floats to run from 0 to 1."""
    module = el.load(model)
    source = module["main"].params[0]
    _, height, width, channels = (size.value for size in source.shape)
    photo = ImageOps.exif_transpose(Image.open(image)).convert("RGB" if channels == 3 else "L")
    pixels = np.array(photo.resize((width, height)), np.float32).reshape(1, height, width, -1)
    x = {"int8": pixels - 128, "uint8": pixels}.get(source.dtype.name, pixels / 255)
    y = el.build(module)(x.astype(source.dtype.name)).ravel()
    return y if y.dtype.kind == "f" else (y.astype(float) - np.iinfo(y.dtype).min) / 256


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        found = scores(*sys.argv[1:3])
    except (el.Error, OSError) as error:
        sys.exit(str(error))
    names = dict(enumerate(sys.argv[3:]))
    for best in np.argsort(-found, kind="stable")[:5]:
        print(f"{found[best]:6.1%}  {names.get(best, f'class {best}')}")
