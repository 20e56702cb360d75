"""A report's tables, which the terminal and the page share. Most scores are shown times 100."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from .findings import Comparison, Evaluation, Selection

FIFTHS = ["lowest", "2nd", "3rd", "4th", "highest"]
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


def gain(found: Comparison) -> list[str]:
    before, after, by = change(found.unit, found.baseline, found.score)
    by += "" if found.unit == 1 else " points"
    groups = f" in {found.groups:,} groups" if found.groups else ""
    sentences = [
        f"{found.metric} goes from {before} to {after} on {found.images:,} images{groups}: {by}, "
        f"{100 * found.confidence:g}% interval {_span(found.interval, found.unit)}."
    ]
    return sentences + ([f"Pixels ignored: {found.ignored:.2%}."] if found.ignored else [])


def headline(report: Evaluation) -> list[str]:
    return [
        f"{_VERDICTS[report.verdict]}.",
        *gain(report),
        f"Images fixed: {report.fixed:,}. Broken: {report.broken:,}.",
    ]


def scores(report: Evaluation) -> Table:
    lines = [[name, *change(report.unit, **pair)] for name, pair in report.metrics.items()]
    if report.calibration:
        errors = (report.calibration[side]["error"] for side in ("baseline", "score"))
        lines.append(["calibration error", *change(100, *errors)])
    costs = {
        "passes an image": (len(report.members) or 1, report.passes),
        "cost an image": (len(report.members) or 1, report.cost),
        "ms an image": (1000 * report.baseline_seconds, 1000 * report.seconds),
    }
    lines += [[name, f"{a:.2f}", f"{b:.2f}", f"x{b / a:.1f}"] for name, (a, b) in costs.items()]
    return Table("Scores and cost", ["", "plain", "TTA", "change"], lines)


def views(report: Evaluation) -> Table:
    lines = [
        [
            view["name"],
            f"{view['weight']:g}",
            *change(report.unit, report.baseline, view["score"])[1:],
        ]
        for view in report.views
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
    names = [key for one in report.classes[:1] for key in one if isinstance(one[key], dict)][:most]

    def size_of_change(one: dict[str, Any]) -> float:
        by = abs(one[names[0]]["score"] - one[names[0]]["baseline"])
        return 0 if math.isnan(by) else by

    lines = [
        [
            one["name"],
            f"{one['targets']:,}",
            *(x for name in names for x in change(report.unit, **one[name])),
        ]
        for one in sorted(report.classes, key=size_of_change, reverse=True)
    ]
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


def class_fifths(report: Evaluation) -> list[Table]:
    return [
        _by_fifth(
            f"Each class's plain {split['class_metric']} by {quality}",
            "class",
            ((line["name"], line) for line in sorted(split["classes"], key=lambda x: -x["std"])),
            report.unit,
        )
        for quality, split in report.sensitivity.items()
        if split["classes"]
    ]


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
    made = (scores(report), views(report), members(report), classes(report, 1), fifths(report))
    return [*made, suggestions(report)]


def outcome(tuning: Selection) -> list[str]:
    chosen = f"Chose {len(tuning.views)} of {tuning.candidates} views"
    chosen += "." if tuning.members is None else f", and the members {tuning.members}."
    kept = f"Kept the plain model: no mix of the {tuning.candidates} views proved better."
    judged = f"Judged in {tuning.folds} folds, each by a search on the others: {tuning.verdict}."
    stop = "" if tuning.early_exit is None else f", with early_exit={tuning.early_exit:g}"
    cost = f"Cost an image: {tuning.cost:.2f}, in {tuning.passes:.2f} passes{stop}."
    unfit = f"Left out, as the model cannot take their size: {_few(list(tuning.left_out))}."
    scores, *notes = gain(tuning)
    if tuning.adopted:
        is_bet = tuning.score < tuning.baseline and tuning.members is None
        sentences = [chosen, judged, scores, *[_BET] * is_bet, cost]
    else:
        sentences = [kept, judged, f"With the mixes that were turned down, {scores}"]
    return sentences + notes + [unfit] * bool(tuning.left_out)


def policy(tuning: Selection) -> Table:
    return Table("Policy", ["view", "weight"], [[name, f"{x:g}"] for name, x in tuning.views])


def options(tuning: Selection) -> Table:
    lines = [
        [
            option.limit,
            f"{option.cost:.2f}",
            points(option.gain, tuning.unit, "+"),
            _span(option.interval, tuning.unit),
            "yes" if option.holds_up else "no",
            "; ".join(name if x == 1 else f"{name} x{x:g}" for name, x in option.views)
            + ("" if option.members is None else f", by members {option.members}"),
        ]
        for option in tuning.options
    ]
    header = ["limit", "cost", "gain", "interval", "holds up", "views"]
    return Table("Held-out gain against cost", header, lines)
