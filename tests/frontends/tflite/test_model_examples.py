import runpy
import shutil
import sys

import numpy as np
import pytest
from helpers import ROOT
from helpers.tflite_models import Model, conv, dense, options, softmax

EXAMPLES = ROOT / "examples"


def printed(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_the_strongest_colour_wins(dtype, tmp_path, monkeypatch, capsys):
    image = pytest.importorskip("PIL.Image")
    m = Model()
    x = m.input(
        (1, 6, 8, 3), dtype, **({"scale": 1 / 255, "zero": -128} if dtype == "int8" else {})
    )
    m.give(softmax(m, m.op("MEAN", [x, [1, 2]], None, options("Reducer"))))
    image.new("RGBA", (50, 30), (10, 240, 90, 255)).save(tmp_path / "lawn.png")
    arguments = [m.save(tmp_path), tmp_path / "lawn.png", "red", "green"]
    lines = [
        line.split("%  ")
        for line in printed("classify_image", arguments, monkeypatch, capsys).splitlines()
    ]
    powers = np.exp(np.array([240, 90, 10]) / 255)
    assert [name for _, name in lines] == ["green", "class 2", "red"]
    np.testing.assert_allclose([float(x) for x, _ in lines], 100 * powers / powers.sum(), atol=0.4)


def test_a_model_goes_through_c(tmp_path, monkeypatch, capsys):
    pytest.importorskip("scipy_openblas32")
    monkeypatch.setenv("CC", shutil.which("gcc") or pytest.skip("needs gcc"))
    m = Model()
    m.give(dense(m, conv(m, m.input((1, 12, 12, 8)), (24, 1, 1, 8)), (3, 12 * 12 * 24)))
    report = printed("model_through_c", [m.save(tmp_path)], monkeypatch, capsys)
    assert "1 sgemm" in report and report.count(" ms") == 4
