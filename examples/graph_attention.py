"""One layer of attention along a graph's edges: python examples/graph_attention.py [GRAPH.mtx]"""

import sys

import numpy as np
import scipy.sparse as sp

import einloom as el


@el.jit
def attention(edges, X, Wq, Wk, Wv):
    """Each node averages its neighbours' values. Scores are computed for the edges only."""
    Q, K, V = X @ Wq, X @ Wk, X @ Wv
    scores = edges * (Q @ K.T) / Wq.shape[1] ** 0.5
    return np.maximum(el.softmax(scores, axis=1) @ V, 0)


def main(path=None, features=64):
    graph = el.read_tensor(path) if path else sp.random_array((10_000,) * 2, density=1e-3, rng=0)
    edges = sp.csr_array(graph != 0, dtype="float32")
    rng = np.random.default_rng(0)
    X = rng.standard_normal((edges.shape[0], features), "float32")
    weights = rng.standard_normal((3, features, features), "float32") / features**0.5
    Y = attention(edges, X, *weights)
    print(attention.explain(edges, X, *weights))
    print(f"{edges.nnz} edges, output {Y.shape} with mean {Y.mean():.4f}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except el.Error as error:
        sys.exit(str(error))
