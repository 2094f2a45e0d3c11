"""What `el.tune` gains over the default, timed again outside the search. Prints Markdown."""

import argparse
import statistics
from functools import partial

import numpy as np
import scipy.sparse as sp

import einloom as el
from benchmarks import inputs, rows
from benchmarks.contenders import einloom as ours
from einloom.driver.timing import time_calls


def blocked(side=4, blocks=2048, per_row=16):
    """Full blocks at random places, held as plain CSR."""
    S = sp.kron(inputs.uniform(blocks, per_row), np.ones((side, side), "float32"), "csr")
    S.data[:] = inputs.dense(S.nnz)[0]
    return sp.csr_array(S)


def hypersparse(n=2_000_000, entries=20_000):
    rng = np.random.default_rng(0)
    used = rng.choice(n, entries // 4, replace=False).astype("int32")
    places = tuple(rng.choice(used, (2, entries)))
    return sp.coo_array((rng.random(entries, "float32"), places), (n, n)).tocsr()


def searches():
    """For each name, its cases and the formats that they may take."""
    found = {
        "block-spmm": ([rows.Case("4x4", "spmm", partial(inputs.with_columns, blocked))], "auto"),
        "hypersparse": (
            [rows.Case("20,000 entries", "spgemm", partial(inputs.with_itself, hypersparse))],
            "auto",
        ),
    }
    races = rows.DENSE | rows.SPARSE
    return found | {name: (x.cases, {}) for name, x in races.items() if isinstance(x, rows.Race)}


def in_turns(*calls, rounds=15):
    times = [[time_calls(call, (), rounds=1).median for call in calls] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def main():
    parser, known = argparse.ArgumentParser(description=__doc__), searches()
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=f"all by default: {', '.join(known)}"
    )
    parser.add_argument("--case", default="", metavar="TEXT", help="only cases with this text")
    parser.add_argument("--budget", type=float, default=60, metavar="SECONDS")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"no row is named {', '.join(unknown)}")

    print("| Row | Trials | Default, ms | Gain | Unconverted | Winner |\n" + "| --- " * 6 + "|")
    for name in options.rows or known:
        cases, formats = known[name]
        for case in (case for case in cases if options.case in case.label):
            default, args = el.jit(getattr(ours, case.kernel)), [*map(ours.adopt, case.inputs())]
            result = el.tune(default, *args, formats=formats, budget=options.budget)
            wanted = iter(result.formats.values() if formats else ())
            converted = [
                el.convert(x, next(wanted)) if formats and sp.issparse(x) else x for x in args
            ]
            usual, best, as_given = in_turns(
                partial(default, *args),
                partial(result.best, *converted),
                partial(result.best, *args),
            )
            gains = f"{usual / best:.2f}", f"{usual / as_given:.2f}"
            winner = "; ".join(filter(None, [result.winner.storage, result.winner.strategy]))
            cells = (
                f"{name}, {case.label}",
                len(result.trials),
                f"{1e3 * usual:.3g}",
                *gains,
                winner,
            )
            print("".join(f"| {cell} " for cell in cells) + "|", flush=True)


if __name__ == "__main__":
    main()
