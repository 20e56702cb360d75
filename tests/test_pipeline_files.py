"""Folders and lists as people keep them."""

import subprocess
import sys

import pytest
from cli_support import photo

from patta.pipeline import inputs


def test_help_imports_no_paddle():
    command = [sys.executable, "-X", "importtime", "-m", "patta", "predict", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "Usage" in done.stdout
    assert "typer" in imported
    assert "paddle" not in imported


def test_folders(tmp_path):
    for name in ["a/x.PNG", "b/x.png", "b/x.bmp", "b/猫 1.png", "b/._x.png", ".cache/y.png"]:
        photo(tmp_path / name)
    (tmp_path / "a/notes.md").write_text("not an image")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    _, samples = inputs.find([tmp_path, tmp_path / "b/x.png"])
    assert [(sample.name, sample.stem) for sample in samples] == [
        ("a/x.PNG", "a/x"),
        ("b/x.bmp", "b/x.bmp"),
        ("b/x.png", "b/x.png"),
        ("b/猫 1.png", "b/猫 1"),
    ]


def test_lists(tmp_path):
    photo(tmp_path / "my images/a 1.png")
    lines = ["my images/a 1.png  my masks/a 1.png ", "", "my images\\b.JPG\t7", "my images/é.png"]
    (tmp_path / "val.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    _, samples = inputs.find([tmp_path / "val.txt"])
    assert [(sample.name, sample.label) for sample in samples] == [
        ("a 1.png", str(tmp_path / "my masks/a 1.png")),
        ("b.JPG", 7),
        ("é.png", None),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png 1\nimage label\n", "line 2: 'image label'"),
        (b"a.png 1.5\n", "line 1"),
        (b"a.png 1\na.png 2\n", "both 1 and 2"),
        (b"elsewhere/a.png 1\n", "--root"),
        ("a.png 1\n".encode("utf-16"), "Save it as UTF-8"),
        (b"\n", "holds no images"),
    ],
)
def test_bad_lists(tmp_path, content, message):
    photo(tmp_path / "a.png")
    (tmp_path / "val.txt").write_bytes(content)
    with pytest.raises((ValueError, OSError), match=message):
        inputs.find([tmp_path / "val.txt"])


def test_class_names(tmp_path):
    for text in ["tabby cat\ndog\n", "1 dog\r\n0 tabby cat\r\n\r\n"]:
        (tmp_path / "names.txt").write_text(text)
        assert inputs.class_names(tmp_path / "names.txt") == ("tabby cat", "dog")
