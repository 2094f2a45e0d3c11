"""Every format by every strategy for one kernel: python examples/sddmm_study.py [FOLDER]

It repeats the study in Aart Bik's "Compiler Support for Sparse Tensor Computations in MLIR" (LLVM
Developers' Meeting, 2021): SDDMM on 64 x 64 with 16 entries, in 32 formats and 96 strategies.
The log and the plot go in FOLDER. If it is interrupted, it goes on from there the next time.
"""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import einloom as el


def sddmm(S, A, B):
    return S * (A @ B)


def operands():
    rng = np.random.default_rng(0)
    S = sp.random_array((64, 64), density=16 / 64**2, format="csr", rng=rng)
    return S, *rng.random((2, 64, 64))


def sample(sch, *values):
    return sch.get(sch.sample_categorical(values, [1] * len(values)))


def strategies(sch):
    """3 loop orders, 4 vector lengths, and whether to use 32-bit gathers, to unroll, and to
    vectorise all the innermost loops or only the product's."""
    depth, lanes = sample(sch, 2, 1, 0), sample(sch, 1, 4, 8, 16)
    everywhere, bits, copies = sample(sch, 0, 1), sample(sch, 64, 32), sample(sch, 1, 2)

    def vectorise(loop, copies=1):
        _, copy, lane = sch.split(loop, [None, copies, lanes])
        sch.unroll(copy)
        sch.vectorize(lane)
        if bits == 32:
            sch.narrow_gathers(lane)

    product = sch.get_block("matmul")
    others = [block for block in sch.get_child_blocks("root") if block != product]
    *loops, terms = sch.get_loops(product)
    loops.insert(depth, terms)  # ijk, ikj or kij, where i and j follow the format
    sch.reorder(*loops)
    if loops[-1] == terms:
        sch.accumulate(product, loops[1])
        _, lane = sch.split(terms, [None, copies * lanes])
        sch.rfactor(lane, -1, at=loops[1])
        sch.vectorize(lane)
        sch.vectorize(sch.get_loops(product)[-1])
    else:
        vectorise(loops[-1], copies)
    for block in others if everywhere else ():
        with suppress(el.ScheduleError):  # a loop that appends entries stays scalar
            vectorise(sch.get_loops(block)[-1])


def study(folder, formats="all", budget=600):
    options = {"formats": formats, "budget": budget, "log": folder / "sddmm_study.jsonl"}
    return el.tune(sddmm, *operands(), space=strategies, **options)


def main(folder="."):
    el.set_num_threads(1)
    result = study(Path(folder))
    print(result)
    result.plot(Path(folder, "sddmm_study.png"))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except el.Error as error:
        sys.exit(str(error))
