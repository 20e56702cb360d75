"""A report's tables, which the terminal and the page share. Scores are shown times 100."""

from __future__ import annotations

import io
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .report import Report

MOST_LINES = 20  # Of a table in the terminal.
FIFTHS = ["lowest", "2nd", "3rd", "4th", "highest"]
_VERDICTS = {"helps": "TTA helps", "hurts": "TTA hurts", "cannot tell": "Cannot tell if TTA helps"}


class Table(NamedTuple):
    title: str
    header: list[str]
    lines: list[list[str]]


def points(x: float, sign: str = "") -> str:
    return "-" if math.isnan(x) else f"{round(100 * x, 2) + 0.0:{sign}.2f}"  # Never -0.00.


def change(baseline: float, score: float) -> list[str]:
    return [points(baseline), points(score), points(score - baseline, "+")]


def gain(found: Any) -> str:
    """Of a `Report` or a `Tuning`."""
    before, after, by = change(found.baseline, found.score)
    low, high = (points(end, "+") for end in found.interval)
    return (
        f"{found.metric} goes from {before} to {after} on {found.images:,} images: {by} points, "
        f"{100 * found.confidence:g}% interval {low} to {high}."
    )


def headline(report: Report) -> list[str]:
    return [
        f"{_VERDICTS[report.verdict]}.",
        gain(report),
        f"Images fixed: {report.fixed:,}. Broken: {report.broken:,}.",
    ]


def scores(report: Report) -> Table:
    lines = [[name, *change(**pair)] for name, pair in report.metrics.items()]
    if report.calibration:
        errors = (report.calibration[side]["error"] for side in ("baseline", "score"))
        lines.append(["calibration error", *change(*errors)])
    costs = {
        "passes an image": (1, report.passes),
        "ms an image": (1000 * report.baseline_seconds, 1000 * report.seconds),
    }
    lines += [[name, f"{a:.2f}", f"{b:.2f}", f"x{b / a:.1f}"] for name, (a, b) in costs.items()]
    return Table("Scores and cost", ["", "plain", "TTA", "change"], lines)


def views(report: Report) -> Table:
    lines = [
        [view["name"], f"{view['weight']:g}", *change(report.baseline, view["score"])[1:]]
        for view in report.views
    ]
    return Table("Each view alone", ["view", "weight", report.metric, "change"], lines)


def classes(report: Report, most: int | None = None) -> Table:
    """With the `most` first of their metrics."""
    names = [key for one in report.classes[:1] for key in one if isinstance(one[key], dict)][:most]

    def size_of_change(one: dict[str, Any]) -> float:
        by = abs(one[names[0]]["score"] - one[names[0]]["baseline"])
        return 0 if math.isnan(by) else by

    lines = [
        [one["name"], f"{one['targets']:,}", *(x for name in names for x in change(**one[name]))]
        for one in sorted(report.classes, key=size_of_change, reverse=True)
    ]
    header = [title for name in names for title in (f"plain {name}", "TTA", "change")]
    return Table("Classes, by size of change", ["class", "targets", *header], lines)


def _by_fifth(title: str, first: str, lines: Iterable[tuple[str, dict[str, Any]]]) -> Table:
    cells = [[name, *map(points, line["fifths"]), points(line["std"])] for name, line in lines]
    return Table(title, [first, *FIFTHS, "std"], cells)


def fifths(report: Report) -> Table:
    lines = ((quality, split["overall"]) for quality, split in report.sensitivity.items())
    return _by_fifth(f"Plain {report.metric} by fifth of the images", "quality", lines)


def class_fifths(report: Report) -> list[Table]:
    return [
        _by_fifth(
            f"Each class's plain {split['class_metric']} by {quality}",
            "class",
            ((line["name"], line) for line in sorted(split["classes"], key=lambda x: -x["std"])),
        )
        for quality, split in report.sensitivity.items()
        if split["classes"]
    ]


def suggestions(report: Report) -> Table:
    lines = [
        [x["class"], x["quality"], points(x["std"]), x["transform"]] for x in report.suggestions
    ]
    return Table("Transforms to try", ["class", "varies with", "std", "try"], lines)


def summary(report: Report) -> list[Table]:
    return [scores(report), views(report), classes(report, 1), fifths(report), suggestions(report)]


def as_text(sentences: Iterable[str], tables: Iterable[Table]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid

    out = io.StringIO()
    console = Console(
        file=out, width=100, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    console.print(*map(_printable, sentences), sep="\n")
    for title, header, lines in tables:
        if not lines:
            continue
        grid = Grid(box=box.MARKDOWN, show_edge=False)
        for index, name in enumerate(header):
            side: Any = "left" if index == 0 or name == "try" else "right"
            grid.add_column(_printable(name), justify=side, overflow="fold")
        for line in lines[:MOST_LINES]:
            grid.add_row(*map(_printable, line))
        more = f" ({MOST_LINES} of {len(lines):,})" if len(lines) > MOST_LINES else ""
        console.print("", _printable(title) + more, grid, sep="\n")
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def _printable(text: str) -> str:
    """A control character in a name would command the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
