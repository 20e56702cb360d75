"""A report's plots, as PNG files in Base64. Names stay in the tables, where any script shows."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .findings import Evaluation, Selection
from .tables import FIFTHS

PLAIN, TTA = "#6b7280", "#0072b2"


def _axes(x: str, y: str) -> Any:
    axes = Figure(figsize=(4.8, 3.3), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set(xlabel=x, ylabel=y)
    return axes


def _encoded(axes: Any) -> str:
    axes.figure.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=1)
    out = io.BytesIO()
    axes.figure.savefig(out, format="png", dpi=160, metadata={"Software": None})
    return base64.b64encode(out.getvalue()).decode()


def views(report: Evaluation) -> str:
    axes = _axes("view, in the table's order", "score")
    scores = [report.unit * view["score"] for view in report.views]
    axes.axhline(report.unit * report.baseline, color=PLAIN, linestyle="--", label="plain")
    axes.axhline(report.unit * report.score, color=TTA, label="TTA")
    axes.plot(range(1, len(scores) + 1), scores, "o", color="black", label="one view")
    axes.xaxis.get_major_locator().set_params(integer=True)
    return _encoded(axes)


def calibration(report: Evaluation) -> str:
    axes = _axes("confidence", "accuracy")
    axes.plot([0, 100], [0, 100], ":", color="black", label="ideal")
    for bins, name, colour in zip(
        (report.calibration or {}).values(), ("plain", "TTA"), (PLAIN, TTA)
    ):
        x, y = (100 * np.array(bins[key]) for key in ("confidence", "accuracy"))
        axes.plot(x, y, "o-", color=colour, label=name, markersize=4)
    return _encoded(axes)


def options(tuning: Selection) -> str:
    axes = _axes("cost an image", "held-out gain")
    costs = [option.cost for option in tuning.options]
    gains, low, high = tuning.unit * np.array([(x.gain, *x.interval) for x in tuning.options]).T
    axes.axhline(0, color=PLAIN, linestyle="--", label="plain")
    axes.vlines(costs, low, high, color=TTA, alpha=0.4, label=f"{tuning.confidence:.0%} interval")
    axes.plot(costs, gains, "o-", color=TTA, label="best policy")
    return _encoded(axes)


def fifths(report: Evaluation) -> str:
    axes = _axes("fifth of the images", "plain score")
    for (quality, split), marker in zip(report.sensitivity.items(), "os^D"):
        axes.plot(
            FIFTHS, report.unit * np.array(split["overall"]["fifths"]), marker=marker, label=quality
        )
    return _encoded(axes)
