"""Runs the docs and the examples. As a script, rewrites the table of what works with what."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_support import patta, photo, read
from support import SegNet, identity, noise, save

import patta as tta

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("README*.md")), *sorted(ROOT.glob("docs/*.md"))]
# These need weights from the network. .ci/run runs them.
DOWNLOADING = ("photograph", "random_views", "resnet18", "weighted_views")
EXAMPLES = [path for path in sorted(ROOT.glob("examples/*.py")) if path.stem not in DOWNLOADING]
# Python, and the block of what it prints if one comes straight after it.
CODE = re.compile(r"```python\n(.*?)```(?:\n\n```(?:text|json)\n(.*?)```)?", re.DOTALL)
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
    groups = {}
    for name in tta.transforms.__all__:
        refused = [
            f"`{kind}`"
            for kind, pair in columns.items()
            if not any(works(name, *pair, rank) for rank in (2, 3))
        ]
        refused += [] if works(name, *columns["Mask"], 3) else ["volumes"]
        if refused:
            groups.setdefault(", ".join(refused), []).append(f"`{name}`")
    rows = (f"| {', '.join(names)} | {refused} |\n" for refused, names in groups.items())
    return "| Transform | Does not work with |\n|---|---|\n" + "".join(rows)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder that `patta demo` leaves, and what it prints."""
    folder = tmp_path_factory.mktemp("docs") / "demo"
    return folder, patta("demo", "--out", folder).out


def test_the_demos_score_is_that_of_its_files(demo, tmp_path):
    folder, printed = demo
    patta("predict", folder / "model", folder / "images", "--tta", "d4", "--out", tmp_path)
    found, truth = (
        np.stack([read(path) for path in sorted(masks.iterdir())])
        for masks in (tmp_path / "masks", folder / "labels")
    )
    classes = [(found == label, truth == label) for label in range(4)]
    score = np.mean([(a & b).sum() / (a | b).sum() for a, b in classes])
    assert score > 0.6
    assert any(abs(float(x) - 100 * score) < 0.02 for x in re.findall(r"\d+\.\d+", printed))
    assert "not empty" in patta("demo", "--out", folder, status=1).err


def test_the_commands_in_the_docs_run_on_the_demo(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    first, *others = map(shlex.split, blocks.splitlines())
    assert first == ["patta", "demo", "--out", "demo"]
    shutil.copytree(demo[0], "demo")
    for command in others:
        patta(*command[1:])
        assert Path(command[command.index("--out") + 1]).exists()


def test_the_support_table_is_current():
    assert TABLE.search((ROOT / "docs/transforms.md").read_text("utf-8"))[0] == support_table()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_code_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    if page.parent == ROOT:  # A README starts from the reader's own export and photograph.
        save(SegNet(), "exported_model/model")
        Path("exported_model/deploy.yaml").write_text("Deploy: {transforms: [{type: Normalize}]}")
        photo("photo.jpg")
    blocks = CODE.findall(page.read_text("utf-8"))
    if any('"demo/' in code for code, _ in blocks):
        shutil.copytree(request.getfixturevalue("demo")[0], "demo")
    script = tmp_path / "page.py"
    script.write_text("\n".join(code for code, _ in blocks), "utf-8")
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    for _, shown in blocks:
        assert shown in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_pages_links_lead_somewhere(page):
    text = page.read_text("utf-8")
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


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(tta.__path__, "patta.")]
    # Those would run the command, or need OpenVINO.
    names = [name for name in names if not re.search(r"__main__|openvino", name)]
    outcomes = {name: doctest.testmod(importlib.import_module(name)) for name in names}
    assert not [name for name, outcome in outcomes.items() if outcome.failed]


@pytest.mark.parametrize("name", sorted(set(tta.__all__) - {"aliases", "base"}))
def test_a_public_names_docstring_has_an_example(name):
    assert ">>> " in getattr(tta, name).__doc__


if __name__ == "__main__":
    page = ROOT / "docs/transforms.md"
    page.write_text(TABLE.sub(support_table(), page.read_text("utf-8")), "utf-8")
