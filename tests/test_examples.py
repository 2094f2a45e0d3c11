import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el

EXAMPLES = Path(__file__).parents[1] / "examples"
LINE = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(30, 30)).tocsr()


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def graph(nodes=40):
    rng = np.random.default_rng(0)
    weights = rng.random((nodes, nodes)) * (rng.random((nodes, nodes)) < 0.15)
    weights[3] = 0
    return weights


def test_pagerank_is_the_stationary_distribution():
    weights = graph()
    rank = example("pagerank")["pagerank"](sp.csr_array(weights))
    weights[weights.sum(1) == 0] = 1
    moves = 0.85 * weights / weights.sum(1, keepdims=True) + 0.15 / len(weights)
    np.testing.assert_allclose(rank @ moves, rank, atol=1e-9)
    assert rank.sum() == pytest.approx(1)


@pytest.mark.parametrize("unit", [1, 1 + 1j])
def test_conjugate_gradients_solves_the_system(unit):
    root = graph() * unit + graph().T
    A, b = root @ root.conj().T + np.eye(40), np.arange(40.0) * unit
    x, _ = example("conjugate_gradients")["solve"](sp.csr_array(A), b)
    np.testing.assert_allclose(x, np.linalg.solve(A, b), atol=1e-7)


def test_graph_attention_equals_masked_dense_attention():
    mask, rng = graph() != 0, np.random.default_rng(1)
    X, (Wq, Wk, Wv) = rng.standard_normal((40, 9)), rng.standard_normal((3, 9, 4)) / 3
    weights = np.exp(X @ Wq @ (X @ Wk).T / 2) * mask
    want = np.maximum(weights / weights.sum(1, keepdims=True).clip(1e-300) @ X @ Wv, 0)
    got = example("graph_attention")["attention"](sp.csr_array(mask * 1.0), X, Wq, Wk, Wv)
    np.testing.assert_allclose(got, want, atol=1e-12)


def test_cp_als_recovers_a_planted_tensor():
    module = example("cp_als")
    X = module["planted_tensor"]((20, 25, 30), rank=3)
    factors, fit = module["cp_als"](X, 3)
    residual = np.einsum("ir,jr,kr->ijk", *factors) - X.to_dense()
    assert fit == pytest.approx(1 - np.linalg.norm(residual) / np.linalg.norm(X.values), abs=1e-6)
    assert fit > 0.99


@pytest.mark.parametrize(
    "name,printed",
    [
        ("pagerank", "page "),
        ("conjugate_gradients", "relative residual"),
        ("graph_attention", "edges, output"),
        ("cp_als", "rank 8 fit"),
    ],
)
def test_each_runs_alone_and_on_a_file(name, printed, tmp_path, monkeypatch, capsys):
    def run(*args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    el.write_tensor(tmp_path / "line.mtx", LINE)
    alone, on_the_file = run(), run(tmp_path / "line.mtx")
    assert printed in alone and printed in on_the_file and alone != on_the_file
    with pytest.raises(SystemExit, match="absent"):
        run(tmp_path / "absent.mtx")
