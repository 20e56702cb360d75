"""What a report shows: sentences and tables for the terminal and the page, and the page's plots."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .findings import Comparison, Evaluation, TuningResult

FIFTHS = ["lowest", "2nd", "3rd", "4th", "highest"]
PLAIN, TTA = "#6b7280", "#0072b2"  # The colours of plots.
_VERDICTS = {"helps": "TTA helps", "hurts": "TTA hurts", "cannot tell": "Cannot tell if TTA helps"}
_BET = (
    "That loss may be chance, and a steadier measure, which also counts close calls, favours these "
    "views. With no limit on the cost, only a proved gain is adopted."
)


class Table(NamedTuple):
    title: str
    header: list[str]
    lines: list[list[str]]


def points(x: float, unit: float = 100, sign: str = "") -> str:
    digits = 4 if unit == 1 else 2
    return "-" if math.isnan(x) else f"{round(unit * x, digits) + 0.0:{sign}.{digits}f}"  # No -0.


def change(unit: float, baseline: float, score: float) -> list[str]:
    return [points(baseline, unit), points(score, unit), points(score - baseline, unit, "+")]


def _span(interval: tuple[float, float], unit: float) -> str:
    return " to ".join(points(end, unit, "+") for end in interval)


def _gain(found: Comparison) -> str:
    before, after, by = change(found.unit, found.baseline, found.score)
    by += "" if found.unit == 1 else " points"
    groups = f" in {found.groups:,} groups" if found.groups else ""
    return (
        f"{found.metric} goes from {before} to {after} on {found.images:,} images{groups}: {by}, "
        f"{100 * found.confidence:g}% interval {_span(found.interval, found.unit)}."
    )


def _not_scored(found: Comparison) -> list[str]:
    sentences = []
    if found.unlisted:
        sentences.append(f"Images that the labels do not list, left out: {found.unlisted:,}.")
    if found.ignored:
        sentences.append(f"Pixels ignored: {found.ignored:.2%}.")
    return sentences


def _too_few(report: Evaluation, needed: int, changed: int, better: int, worse: int) -> str:
    what = "groups" if report.groups else "images"
    needs = f"A verdict at {100 * report.confidence:g}% needs {needed} {what} that change"
    if not changed:
        return f"{needs}, and none did."
    if changed > 1 and changed in (better, worse):
        return (
            f"{needs}. Only {changed} did, and all {changed} got {'worse' if worse else 'better'}."
        )
    return f"{needs}. Only {changed} did: {better} got better and {worse} worse."


def headline(report: Evaluation) -> list[str]:
    sentences = [f"{_VERDICTS[report.verdict]}.", _gain(report)]
    if report.too_few:
        sentences.append(_too_few(report, **report.too_few))
    sentences.append(f"Images fixed: {report.fixed:,}. Broken: {report.broken:,}.")
    return sentences + _not_scored(report)


def scores(report: Evaluation) -> Table:
    lines = [[name, *change(report.unit, **pair)] for name, pair in report.metrics.items()]
    if report.calibration:
        errors = (report.calibration[side]["error"] for side in ("baseline", "score"))
        lines.append(["calibration error", *change(100, *errors)])
    costs = {
        "passes an image": (report.baseline_passes, report.passes),
        "cost an image": (len(report.members) or 1, report.cost),
        "ms an image": (1000 * report.baseline_seconds, 1000 * report.seconds),
    }
    lines += [[name, f"{a:.2f}", f"{b:.2f}", f"x{b / a:.1f}"] for name, (a, b) in costs.items()]
    return Table("Scores and cost", ["", "plain", "TTA", "change"], lines)


def views(report: Evaluation) -> Table:
    lines = [
        [x["name"], f"{x['weight']:g}", *change(report.unit, report.baseline, x["score"])[1:]]
        for x in report.views
    ]
    return Table("Each view alone", ["view", "weight", report.metric, "change"], lines)


def members(report: Evaluation) -> Table:
    lines = [
        [str(x["id"]), f"{x['weight']:g}", *change(report.unit, x["baseline"], x["score"])]
        for x in report.members
    ]
    header = ["member", "weight", f"plain {report.metric}", "TTA", "change"]
    return Table("Each member alone", header, lines)


def classes(report: Evaluation, most: int | None = None) -> Table:
    """With the `most` first of their metrics."""
    first = next(iter(report.classes), {})
    names = [key for key, value in first.items() if isinstance(value, dict)][:most]

    def size_of_change(one: dict[str, Any]) -> float:
        by = abs(one[names[0]]["score"] - one[names[0]]["baseline"])
        return 0 if math.isnan(by) else by

    lines = []
    for one in sorted(report.classes, key=size_of_change, reverse=True):
        cells = [cell for name in names for cell in change(report.unit, **one[name])]
        lines.append([one["name"], f"{one['targets']:,}", *cells])
    header = [title for name in names for title in (f"plain {name}", "TTA", "change")]
    return Table("Classes, by size of change", ["class", "targets", *header], lines)


def _by_fifth(title: str, first: str, lines: Iterable[tuple[str, Any]], unit: float) -> Table:
    cells = [
        [name, *(points(x, unit) for x in (*line["fifths"], line["std"]))] for name, line in lines
    ]
    return Table(title, [first, *FIFTHS, "std"], cells)


def fifths(report: Evaluation) -> Table:
    lines = ((quality, split["overall"]) for quality, split in report.sensitivity.items())
    return _by_fifth(f"Plain {report.metric} by fifth of the images", "quality", lines, report.unit)


def class_fifths(report: Evaluation) -> Iterator[Table]:
    for quality, split in report.sensitivity.items():
        if lines := sorted(split["classes"], key=lambda line: -line["std"]):
            title = f"Each class's plain {split['class_metric']} by {quality}"
            yield _by_fifth(title, "class", [(line["name"], line) for line in lines], report.unit)


def suggestions(report: Evaluation) -> Table:
    lines = [
        [x["transform"], points(x["effect"], report.unit), x["quality"], _few(x["classes"])]
        for x in report.suggestions
    ]
    return Table("Transforms to try", ["try", "effect", "varies with", "for"], lines)


def _few(names: list[str], most: int = 4) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def summary(report: Evaluation) -> list[Table]:
    overview = [scores(report), views(report), members(report), classes(report, 1)]
    return [*overview, fifths(report), suggestions(report)]


def outcome(tuning: TuningResult) -> list[str]:
    judged = f"Judged in {tuning.folds} folds, each by a search on the others: {tuning.verdict}."
    if tuning.adopted:
        team = "" if tuning.members is None else f", and the members {tuning.members}"
        chosen = f"Chose {len(tuning.views)} of {tuning.candidates} views{team}."
        sentences = [chosen, judged, _gain(tuning)]
        if tuning.score < tuning.baseline and tuning.members is None:
            sentences.append(_BET)
        stop = "" if tuning.early_exit is None else f", with early_exit={tuning.early_exit:g}"
        sentences.append(f"Cost an image: {tuning.cost:.2f}, in {tuning.passes:.2f} passes{stop}.")
    else:
        kept = f"Kept the plain model: no mix of the {tuning.candidates} views proved better."
        sentences = [kept, judged, f"With the mixes that were turned down, {_gain(tuning)}"]
    sentences += _not_scored(tuning)
    if tuning.left_out:
        names = _few(list(tuning.left_out))
        sentences.append(f"Left out, as the model cannot take their size: {names}.")
    return sentences


def policy(tuning: TuningResult) -> Table:
    return Table("Policy", ["view", "weight"], [[name, f"{x:g}"] for name, x in tuning.views])


def options(tuning: TuningResult) -> Table:
    lines = []
    for option in tuning.options:
        mix = "; ".join(name if x == 1 else f"{name} x{x:g}" for name, x in option.views)
        if option.members is not None:
            mix += f", by members {option.members}"
        gain, interval = points(option.gain, tuning.unit, "+"), _span(option.interval, tuning.unit)
        holds_up = "yes" if option.holds_up else "no"
        lines.append([option.limit, f"{option.cost:.2f}", gain, interval, holds_up, mix])
    header = ["limit", "cost", "gain", "interval", "holds up", "views"]
    return Table("Held-out gain against cost", header, lines)


def _axes(x: str, y: str) -> Any:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4.8, 3.3), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(xlabel=x, ylabel=y)
    return axes


def _encoded(axes: Any) -> str:
    """A PNG in Base64. Names stay out of plots, as only a table can show any script."""
    axes.figure.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=1)
    out = io.BytesIO()
    axes.figure.savefig(out, format="png", dpi=160, metadata={"Software": None})
    return base64.b64encode(out.getvalue()).decode()


def plot_views(report: Evaluation) -> str:
    axes = _axes("view, in the table's order", "score")
    scores = [report.unit * view["score"] for view in report.views]
    axes.axhline(report.unit * report.baseline, color=PLAIN, linestyle="--", label="plain")
    axes.axhline(report.unit * report.score, color=TTA, label="TTA")
    axes.plot(range(1, len(scores) + 1), scores, "o", color="black", label="one view")
    axes.xaxis.get_major_locator().set_params(integer=True)
    return _encoded(axes)


def plot_calibration(report: Evaluation) -> str:
    axes = _axes("confidence", "accuracy")
    axes.plot([0, 100], [0, 100], ":", color="black", label="ideal")
    sides = (report.calibration or {}).values()
    for bins, name, colour in zip(sides, ("plain", "TTA"), (PLAIN, TTA)):
        x, y = (100 * np.array(bins[key]) for key in ("confidence", "accuracy"))
        axes.plot(x, y, "o-", color=colour, label=name, markersize=4)
    return _encoded(axes)


def plot_options(tuning: TuningResult) -> str:
    axes = _axes("cost an image", "held-out gain")
    costs = [option.cost for option in tuning.options]
    gains, low, high = tuning.unit * np.array([(x.gain, *x.interval) for x in tuning.options]).T
    axes.axhline(0, color=PLAIN, linestyle="--", label="plain")
    axes.vlines(costs, low, high, color=TTA, alpha=0.4, label=f"{tuning.confidence:.0%} interval")
    axes.plot(costs, gains, "o-", color=TTA, label="best policy")
    return _encoded(axes)


def plot_fifths(report: Evaluation) -> str:
    axes = _axes("fifth of the images", "plain score")
    for (quality, split), marker in zip(report.sensitivity.items(), "os^D"):
        scores = report.unit * np.array(split["overall"]["fifths"])
        axes.plot(FIFTHS, scores, marker=marker, label=quality)
    return _encoded(axes)
