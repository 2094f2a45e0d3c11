"""A bar for each workload: how many times faster einloom is than the fastest of all its peers."""

import math
from html import escape
from statistics import geometric_mean

from benchmarks.rows import CHARTED, Aim

# In pixels. Bars start at a ratio of 1, and the scale is logarithmic.
PANEL, LABELS, DOUBLING, LINE, TOP = 400, 210, 46, 20, 56
INK, FASTER, SLOWER = "#24292f", "#2a7ab0", "#c9642a"


def svg(results):
    panels = {title: list(_ratios(results, rows)) for title, rows in CHARTED.items()}
    panels = {title: bars for title, bars in panels.items() if bars}
    width = PANEL * max(len(panels), 1)
    height = TOP + LINE * max(map(len, panels.values()), default=0) + 12
    shapes = [
        f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
        _text(12, 20, "The fastest peer's time over einloom's: longer is better"),
    ]
    for number, (title, bars) in enumerate(panels.items()):
        shapes += _panel(number * PANEL + LABELS, title, bars)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'font-family="sans-serif" font-size="12" fill="{INK}">\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )


def _ratios(results, rows):
    """Each row's geometric mean over its cases."""
    for name, label in rows.items():
        ratios = [case.best(Aim(None, None))[1] for case in results.rows.get(name, {}).values()]
        if ratios and all(ratios):
            yield label, geometric_mean(ratios)


def _panel(axis, title, bars):
    yield _text(axis, TOP - 10, title, 'font-weight="bold" text-anchor="middle"')
    for number, (label, ratio) in enumerate(bars):
        top, length = TOP + number * LINE, DOUBLING * min(max(math.log2(ratio), -1), 3.2)
        colour = FASTER if ratio >= 1 else SLOWER
        box = f'x="{axis + min(length, 0):.0f}" y="{top + 3}" width="{abs(length):.0f}" height="14"'
        yield f'<rect {box} fill="{colour}"/>'
        yield _text(axis - DOUBLING - 4, top + 14, label, 'text-anchor="end"')
        yield _text(axis + max(length, 0) + 4, top + 14, f"{ratio:.2f}\N{MULTIPLICATION SIGN}")
    yield f'<path d="M{axis} {TOP}v{LINE * len(bars)}" stroke="{INK}"/>'


def _text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'
