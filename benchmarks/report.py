"""Prints the tables of docs/benchmarks.md from saved results, and draws the README's chart."""

import argparse
from pathlib import Path
from statistics import geometric_mean

from benchmarks import chart
from benchmarks.contenders import OURS
from benchmarks.results import Results, duration
from benchmarks.rows import SECTIONS, Growth, Race, Waiting


def markdown(results):
    parts = [results.machine]
    for title, rows in SECTIONS.items():
        done = [
            (name, row, results.rows[name]) for name, row in rows.items() if results.rows.get(name)
        ]
        means = [each for each in done if isinstance(each[1], Race) and each[1].mean]
        growths = [each for each in done if isinstance(each[1], Growth)]
        races = [each for each in done if each not in means + growths]
        if done:
            parts.append(f"## {title}")
        for write, some in ((_means, means), (_races, races), (_growths, growths)):
            parts += [_table(*write(some))] if some else []
    return "\n\n".join([*parts, *results.notes])


def _table(columns, *lines):
    return "\n".join(
        f"| {' | '.join(each)} |" for each in (columns, ["---"] * len(columns), *lines)
    )


def _races(rows):
    yield "Row", "Case", "einloom", "Fastest peer", "Ratio", "Floor", "Goal", "Share"
    for name, row, cases in rows:
        shown = row.shown if isinstance(row, Waiting) else duration
        for label, case in cases.items():
            for aim in [row.aims[label]] if isinstance(row, Waiting) else row.aims:
                peer, ratio = case.best(aim)
                rival = f"{peer} {shown(case.times[peer])}" if peer else ""
                aims = _bound(aim.floor), _bound(aim.goal)
                yield name, label, _ours(case, shown), rival, _judged(ratio, aim), *aims, case.share
        if isinstance(row, Race) and (aim := row.overall):
            ratios = [case.best(aim)[1] for case in cases.values()]
            mean = _judged(geometric_mean(ratios) if all(ratios) else None, aim)
            yield name, "geometric mean", "", "", mean, _bound(aim.floor), _bound(aim.goal), ""


def _means(rows):
    """A line for each row and a column for each case, or the other way round if that is taller."""
    labels = list(dict.fromkeys(label for _, _, cases in rows for label in cases))
    lines = [["Row", *labels, *(f"Mean: {aim.against}" for aim in rows[0][1].aims)]]
    for name, row, cases in rows:
        cells = [_cell(cases[label], row.aims) if label in cases else "" for label in labels]
        lines.append([name, *cells, *(_mean(cases.values(), aim) for aim in row.aims)])
    return zip(*lines, strict=True) if len(labels) > max(len(rows), 3) else lines


def _cell(case, aims):
    found = [(aim, *case.best(aim)) for aim in aims]
    ratios = [
        f"{ratio:.2f}" + (f" {peer}" if aim.against == "library" else "")
        for aim, peer, ratio in found
        if peer
    ]
    return "; ".join([_ours(case), *ratios])


def _mean(cases, aim):
    ratios = [case.best(aim)[1] for case in cases]
    if not all(ratios):
        return ""
    return f"{_judged(geometric_mean(ratios), aim)} ({_bound(aim.floor)}, {_bound(aim.goal)})"


def _growths(rows):
    yield "Row", "Case", "Time, memory", "Compared with", "Growth", "Limit"
    for name, row, cases in rows:
        for small, large in row.pairs:
            before, after = cases[small.label], cases[large.label]
            costs = [f"{_ours(each)}, {each.memory / 1e6:.1f} MB" for each in (after, before)]
            growth = after.times[OURS] / before.times[OURS] if before.times and after.times else 0
            shown = f"**{growth:.1f}**" if growth > row.limit else f"{growth:.1f}" if growth else ""
            yield name, large.label, costs[0], f"{small.label}: {costs[1]}", shown, str(row.limit)


def _ours(case, shown=duration):
    return shown(case.times[OURS]) if OURS in case.times else "failed"


def _judged(ratio, aim):
    if ratio is None:
        return ""
    return f"**{ratio:.2f}**" if ratio < (aim.floor or 0) else f"{ratio:.2f}"


def _bound(ratio):
    return f"{ratio:.3g}" if ratio else "none"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="from --save; later ones prevail")
    parser.add_argument("--chart", type=Path, metavar="SVG")
    options = parser.parse_args()
    results = Results.load(options.files)
    print(markdown(results))
    if options.chart:
        options.chart.write_text(chart.svg(results), encoding="utf-8")


if __name__ == "__main__":
    main()
