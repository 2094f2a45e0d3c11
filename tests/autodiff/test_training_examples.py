import re
import runpy
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import ROOT

import einloom as el


@pytest.mark.parametrize(
    ("name", "needs"),
    [("train_graph_attention", "torch"), ("fit_factorisation", "scipy"), ("recover_heat", "scipy")],
)
def test_the_loss_falls(name, needs, tmp_path, monkeypatch, capsys, exhaustive):
    pytest.importorskip(needs)
    if name != "recover_heat" and not exhaustive:
        pytest.skip("one is the sample")
    monkeypatch.syspath_prepend(ROOT / "examples")

    def check(*args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        first, last = re.findall(r"(\S+) a(?:t|fter) ", capsys.readouterr().out)
        assert float(last) < float(first) / 2

    band = sp.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(30, 30))
    el.write_tensor(tmp_path / "band.mtx", band if needs == "torch" else band @ np.ones((30, 30)))
    check(tmp_path / "band.mtx")
    with pytest.raises(SystemExit, match="absent"):
        check(tmp_path / "absent.mtx")
    if exhaustive:
        pytest.importorskip("matplotlib")
        check("--plot", tmp_path / "loss.png")
        assert (tmp_path / "loss.png").stat().st_size
