"""A map of the space: a column for each format, a row for each strategy, and time as colour."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom import ir
from einloom.ir.extras import optional_module
from einloom.storage.files.streams import writing
from einloom.tuning.log import File
from einloom.tuning.trials import Trial

_MOST_LABELS = 48
_LONGEST_LABEL = 60


def figure_class() -> Any:
    """Not pyplot's, which would open windows and keep the figure."""
    return optional_module("matplotlib.figure", "plotting").Figure


def check_path(path: File) -> None:
    kinds = figure_class()().canvas.get_supported_filetypes()
    folder, suffix = os.path.dirname(path) or ".", os.path.splitext(path)[1]
    if suffix[1:].lower() not in kinds:
        raise ir.ArgumentError(f"can't write the plot {path}; name a .png, .svg or .pdf file")
    if not os.path.isdir(folder):
        raise ir.ArgumentError(f"can't write the plot {path}: there is no folder {folder}")


def plot(name: str, trials: Sequence[Trial], winner: Trial, path: File) -> None:
    check_path(path)
    figure, colours = figure_class()(layout="constrained"), optional_module("matplotlib.colors", "")
    cpu = winner.cpu
    shown = [trial for trial in trials if trial.cpu in (cpu, None)]
    if len(spaces := Counter(trial.space for trial in shown)) > 1 and spaces[trials[0].space] == 1:
        shown = [trial for trial in shown if trial.number]  # the default is no part of this space
    columns = {text: n for n, text in enumerate(_formats(shown))}
    rows = {key: n for n, key in enumerate(_strategies(shown))}
    times = np.full((len(rows), len(columns)), np.nan)
    for trial in shown:
        times[rows[_strategy(trial)], columns[trial.storage]] = 1e6 * (trial.seconds or np.nan)

    figure.set_size_inches(min(6 + 0.18 * len(columns), 16), min(3.5 + 0.12 * len(rows), 8))
    axes = figure.subplots()
    default = 1e6 * (winner.default_seconds or 1)
    scale = colours.LogNorm(
        np.nanmin([*times.flat, default / 1.1]), np.nanmax([*times.flat, default])
    )
    image = axes.imshow(times, "viridis_r", scale, aspect="auto", interpolation="nearest")
    bar = figure.colorbar(image, label="µs a call; the line is the default", format="%.3g")
    bar.ax.axhline(default, color="red")
    bar.ax.yaxis.set_minor_formatter("{x:.3g}" if scale.vmax < 10 * scale.vmin else "")
    failed = [trial for trial in shown if trial.status in ("failed", "wrong")]
    marks = {"winner": ([winner] * (winner in shown), "*", 160), "failed": (failed, "x", 20)}
    for text, (marked, marker, size) in marks.items():
        if marked:
            places = [(columns[trial.storage], rows[_strategy(trial)]) for trial in marked]
            axes.scatter(
                *np.transpose(places), size, "red", marker=marker, label=text, clip_on=False
            )
    _label(axes.xaxis, [text or "dense" for text in columns], rotation=90)
    _label(axes.yaxis, [_text(key) for key in rows])
    axes.set(title=f"{name} on {cpu}", xlabel="format", ylabel="strategy")
    if axes.collections:
        figure.legend(loc="outside lower right", frameon=False)
    try:
        with writing(os.fspath(path)) as file:
            figure.savefig(file, format=os.path.splitext(path)[1][1:] or None, dpi=100)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ir.ArgumentError(f"can't write the plot {path}: {reason}") from None


def _formats(trials: Sequence[Trial]) -> list[str]:
    """Those of one layout side by side."""

    def place(trial: Trial) -> list[Any]:
        return [
            ([not each.is_full for each in f.grid], f.order, f.block or (), f.pos_bits, f.crd_bits)
            for f in trial.formats.values()
        ]

    return list(dict.fromkeys(trial.storage for trial in sorted(trials, key=place)))


def _strategy(trial: Trial) -> tuple[tuple[str, Any], ...]:
    if trial.space == "recipes" or not trial.choices:
        return tuple(sorted(trial.decisions.items()))
    return tuple((name, value) for name, _, value in trial.choices)


def _strategies(trials: Sequence[Trial]) -> list[tuple[tuple[str, Any], ...]]:
    return sorted(
        set(map(_strategy, trials)),
        key=lambda key: [(name, isinstance(value, str), value) for name, value in key],
    )


def _text(strategy: tuple[tuple[str, Any], ...]) -> str:
    parts = (
        str(value) if name.startswith("sample ") else f"{name.rpartition('.')[2]}={value}"
        for name, value in strategy
    )
    text = ", ".join(parts) or "automatic"
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"


def _label(axis: Any, texts: list[str], **style: Any) -> None:
    step = -(-len(texts) // _MOST_LABELS)
    axis.set_ticks(range(0, len(texts), step), texts[::step], fontsize=7, **style)
