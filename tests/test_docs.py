"""Runs the docs and the examples. As a script, rewrites the table of what works with what."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from cli_support import photo
from support import SegNet, identity, noise, save

import patta as tta

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]
# These need weights from the network. .ci/run runs them.
DOWNLOADING = ("photograph", "random_views", "resnet18", "weighted_views")
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in DOWNLOADING]
TABLE = re.compile(r"(?<=<!-- support -->\n).*(?=<!-- /support -->)", re.DOTALL)

ARGUMENTS = {
    **dict.fromkeys(["DepthFlip", "FiveCrops", "HorizontalFlip", "Transpose", "VerticalFlip"], ()),
    **dict.fromkeys(["AverageBlur", "GaussianBlur", "Sharpen"], ([3],)),
    "Lambda": (identity,),
    "Rotate90": ([90],),
    "Translate": ([(1, 1)],),
}


def works(name, kind, output, rank):
    arguments = ([(6,) * rank],) if name == "Resize" else ARGUMENTS.get(name, ([0.5],))
    try:
        tta.TTAWrapper(output, getattr(tta, name)(*arguments), kind)(noise(1, 3, *[8] * rank))
    except ValueError:
        return False
    return True


def support_table():
    columns = {
        "Label": (tta.Label(), lambda x: np.ones((1, 2))),
        "Mask": (tta.Mask(), identity),
        "Heatmap": (tta.Heatmap(), identity),
        "Keypoints": (tta.Keypoints(), lambda x: np.ones((1, 1, x.ndim - 2))),
        "Image": (tta.Image(), identity),
        "Vectors": (tta.Vectors(), lambda x: x[:, : x.ndim - 2]),
        "Boxes": (tta.Boxes(), lambda x: [[]]),
        "Instances": (tta.Instances(), lambda x: [([], [])]),
        "RotatedBoxes": (tta.RotatedBoxes(), lambda x: [[]]),
    }
    rows = [["Transform", *columns, "Volumes"], ["---"] * (len(columns) + 2)]
    for name in tta.transforms.__all__:
        found = [any(works(name, *pair, rank) for rank in (2, 3)) for pair in columns.values()]
        found.append(works(name, *columns["Mask"], 3))
        rows.append([f"`{name}`", *("yes" if ok else "no" for ok in found)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def test_the_support_table_is_current():
    assert TABLE.search((ROOT / "docs/transforms.md").read_text("utf-8"))[0] == support_table()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    if page.parent == ROOT:  # A README starts from the reader's own export and photograph.
        save(SegNet(), "exported_model/model")
        Path("exported_model/deploy.yaml").write_text("Deploy: {transforms: [{type: Normalize}]}")
        photo("photo.jpg")
    text = page.read_text("utf-8")
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), "utf-8")
    runpy.run_path(str(script))
    for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    "module", ["functional", "policies.manual", "policies.policy", "engine.tiling", "wrappers"]
)
def test_docstring_examples(module):
    failed, tried = doctest.testmod(importlib.import_module(f"patta.{module}"))
    assert tried
    assert not failed


if __name__ == "__main__":
    page = ROOT / "docs/transforms.md"
    page.write_text(TABLE.sub(support_table(), page.read_text("utf-8")), "utf-8")
