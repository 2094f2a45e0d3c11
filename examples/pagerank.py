"""PageRank by power iteration: python examples/pagerank.py [GRAPH.mtx]"""

import sys

import numpy as np
import scipy.sparse as sp

import einloom as el


@el.jit
def pagerank(links, damping=0.85, tolerance=1e-10):
    """`links[i, j]` is the weight of the link from page i to page j."""
    pages, total = links.shape[0], links.sum(axis=1)
    share = np.where(total > 0, 1 / total, 0)
    rank, change = np.full(pages, 1 / pages), np.inf
    while change > tolerance:
        followed = damping * (links.T @ (rank * share))
        # What is left, from random jumps and from pages with no links, is spread evenly.
        new = followed + (1 - followed.sum()) / pages
        rank, change = new, abs(new - rank).sum()
    return rank


def main(path=None):
    graph = el.read_tensor(path) if path else sp.random_array((10_000,) * 2, density=1e-3, rng=0)
    rank = pagerank(abs(sp.csr_array(graph)).astype(float))
    for page in np.argsort(-rank, kind="stable")[:5]:
        print(f"page {page}: {rank[page]:.6f}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except el.Error as error:
        sys.exit(str(error))
