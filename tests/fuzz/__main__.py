"""Runs a range of seeds, reports each find as it comes, and ends with counts by kind."""

import argparse
import fnmatch
import json
import os
import sys
import tempfile
import threading
from collections import Counter

from rich.console import Console
from rich.table import Column, Table

from fuzz.kinds import KINDS, kind_of
from fuzz.runner import Result, Worker

OUTCOMES = ("compared", "refused", "unjudged", "FOUND")


def seed_range(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop or int(first) + 1))


def arguments():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:2000", help="SEED or FIRST:STOP")
    parser.add_argument("--kinds", default="*", help=f"patterns over {', '.join(KINDS)}")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--log", default=os.devnull, help="a file of results, to resume from")
    options = parser.parse_args()
    names = [name for part in options.kinds.split(",") for name in fnmatch.filter(KINDS, part)]
    for name in names:
        if not KINDS[name].is_available():
            print(f"{name} is left out: it needs {' and '.join(KINDS[name].needs)}")
    options.kinds = [name for name in names if KINDS[name].is_available()]
    if not options.kinds:
        parser.error("there is no such kind to run")
    return options


def run(cases, jobs, show, record):
    """Ctrl-C ends it early."""
    workers, lock, stopped = [Worker() for _ in range(jobs)], threading.Lock(), threading.Event()

    def work(worker):
        for result in worker.results(cases, show):
            with lock:
                if stopped.wait(0.2 * (result.outcome == "FOUND")):  # Ctrl-C is no crash
                    return
                record(result)

    threads = [threading.Thread(target=work, args=(each,), daemon=True) for each in workers]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        stopped.set()
    for worker in workers:
        worker.stop()


def summary(results):
    counts = Counter((result.kind, result.outcome) for result in results)
    table = Table("kind", *[Column(each, justify="right") for each in OUTCOMES], box=None)
    for family, is_mutation in (("programs", False), ("mutations", True)):
        names = [name for name in KINDS if name.startswith("damaged-") == is_mutation]
        for label, some in [*[(name, [name]) for name in names], (f"all {family}", names)]:
            row = [sum(counts[name, outcome] for name in some) for outcome in OUTCOMES]
            if any(row):
                table.add_row(label, *map(str, row), style="bold" * (label not in KINDS))
    return table


def main():
    options = arguments()
    with open(options.log, "a+", buffering=1) as log, tempfile.TemporaryDirectory() as cache:
        os.environ["EINLOOM_CACHE_DIR"] = cache
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        log.seek(0)
        # A find is tried again, as it may have been mended.
        earlier = (Result(*json.loads(line)) for line in log)
        done = {each[:2]: each for each in earlier if each.outcome != "FOUND"}
        cases = [(kind_of(seed, options.kinds), seed) for seed in options.seeds]

        def record(result):
            done[result[:2]] = result
            print(json.dumps(result), file=log)
            if result.outcome == "FOUND":
                again = f"make fuzz KINDS={result.kind} SEEDS={result.seed}"
                print(f"FOUND: {again}\n{result.details}\n", flush=True)
            elif len(cases) == 1:
                print(result.details)

        run(
            iter([each for each in cases if each not in done]),
            options.jobs,
            len(cases) == 1,
            record,
        )
    results = [done[each] for each in cases if each in done]
    Console().print(summary(results))
    if left := [seed for name, seed in cases if (name, seed) not in done]:
        print(f"Stopped early. SEEDS={left[0]}:{options.seeds.stop} goes on from here.")
    return bool(left) or any(result.outcome == "FOUND" for result in results)


if __name__ == "__main__":
    sys.exit(main())
