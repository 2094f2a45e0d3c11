"""Trains graph attention in PyTorch, with a jitted sparse layer.

python examples/train_graph_attention.py [GRAPH.mtx] [--plot LOSS.png]
"""

import numpy as np
import scipy.sparse as sp
import torch
from training import run

import einloom as el


@el.jit
def attend(edges, X, Wq, Wk, Wv):
    """Both passes compute scores for the edges only."""
    scores = edges * ((X @ Wq) @ (X @ Wk).T)
    return el.softmax(scores, axis=1) @ (X @ Wv)


class Attention(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.randn(3, inputs, outputs) / inputs)

    def forward(self, edges, X):
        return attend(edges, X, *self.weights)


def main(path=None, features=16, classes=4):
    graph = el.read_tensor(path) if path else sp.random_array((2000,) * 2, density=4e-3, rng=0)
    edges = sp.csr_array(graph != 0, dtype="float32")
    torch.manual_seed(0)
    X = torch.randn(edges.shape[0], features)
    # A node's class is the feature that is largest over its neighbours.
    labels = torch.from_numpy(np.argmax(edges @ X.numpy()[:, :classes], axis=1))
    layer, losses = Attention(features, classes), []
    optimiser = torch.optim.Adam(layer.parameters(), lr=0.1)
    for _ in range(50):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(layer(edges, X), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    run(main, __doc__)
