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
    """Its jitted functions have to compile whole."""
    names = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    jitted = {key: each.__wrapped__ for key, each in names.items() if hasattr(each, "explain")}
    return names | {key: el.jit(each, strict=True) for key, each in jitted.items()}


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


def test_k_means_finds_the_clusters():
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 3
    points = 20 * np.eye(3, 5)[truth] + rng.standard_normal((300, 5))
    unreached = np.full((1, 5), 1e3)
    centres, labels = example("k_means")["k_means"](points, np.vstack([points[:3], unreached]))
    np.testing.assert_array_equal(labels, truth)
    np.testing.assert_allclose(
        centres, [*(points[truth == k].mean(0) for k in range(3)), *unreached]
    )


def test_n_body_conserves_energy_and_momentum():
    module, rng = example("n_body"), np.random.default_rng(0)
    state = (*rng.standard_normal((2, 20, 3)), rng.uniform(0.1, 0.2, 20))
    energy, momentum, velocities = module["energy"](*state), state[2] @ state[1], state[1].copy()
    module["advance"](*state, 0.002, 200)
    assert module["energy"](*state) == pytest.approx(energy, rel=1e-4)
    np.testing.assert_allclose(state[2] @ state[1], momentum, atol=1e-12)
    assert abs(state[1] - velocities).max() > 0.1


def test_a_sine_wave_of_heat_decays_at_its_known_rate():
    wave = np.sin(np.linspace(0, np.pi, 201))
    plate = np.outer(wave, wave)
    want = plate * (1 - 8 * 0.2 * np.sin(np.pi / 400) ** 2) ** 4
    np.testing.assert_allclose(example("heat_equation")["diffuse"](plate, 0.2, 4), want, atol=1e-12)


def test_black_scholes_is_the_expected_payoff():
    strike, z = np.array([80.0, 100.0, 130.0]), np.linspace(-10, 10, 200_001)
    final = 100 * np.exp((0.05 - 0.3**2 / 2) * 2 + 0.3 * np.sqrt(2) * z)
    weights = np.exp(-0.05 * 2 - z**2 / 2) / np.sqrt(2 * np.pi) * (z[1] - z[0])
    want = [np.maximum(sign * (final - strike[:, None]), 0) @ weights for sign in (1, -1)]
    got = example("black_scholes")["prices"](100.0, strike, 2.0, 0.05, 0.3)
    np.testing.assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(
    "name,printed",
    [
        ("k_means", "cluster sizes"),
        ("n_body", "energy"),
        ("heat_equation", "mean temperature"),
        ("black_scholes", "mean call"),
    ],
)
def test_each_dense_example_runs(name, printed, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out
