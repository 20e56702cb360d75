"""Files that cannot be written, and JSON and YAML that would take a parser's stack or memory."""

import errno

import pytest

from patta.support.atomic import replacing
from patta.support.documents import MAX_DEPTH, from_json, from_yaml


@pytest.mark.parametrize("parse", [from_json, from_yaml])
def test_nesting_has_a_limit(parse):
    assert str(parse("[" * MAX_DEPTH + "]" * MAX_DEPTH)) == "[" * MAX_DEPTH + "]" * MAX_DEPTH
    for depth in (MAX_DEPTH + 1, 100_000):
        with pytest.raises(ValueError, match="nested more than 64 levels"):
            parse("[" * depth + "]" * depth)


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_count_as_what_they_stand_for(form):
    lines = ["a0: &a0 {x: 1}"]
    lines += [f"a{n + 1}: &a{n + 1} " + form.format(", ".join([f"*a{n}"] * 9)) for n in range(9)]
    assert from_yaml("\n".join(lines[:2]))["a1"] in ({"x": 1}, [{"x": 1}] * 9)
    for text in ("\n".join(lines), "&a [*a]"):
        with pytest.raises(ValueError, match="more than 1,000,000 values"):
            from_yaml(text)


def test_a_failed_write_names_the_file_and_the_cause(tmp_path):
    resource = pytest.importorskip("resource")
    target, limits = tmp_path / "mask.png", resource.getrlimit(resource.RLIMIT_FSIZE)
    target.write_text("old")

    def write_too_much():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            with replacing(tmp_path / "outer.png"), replacing(target) as draft:
                draft.write_bytes(bytes(1000))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with pytest.raises(OSError, match=r"File too large: .*mask\.png") as raised:
        write_too_much()
    assert raised.value.errno == errno.EFBIG
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_failed_read_is_not_blamed_on_the_file_that_is_written(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"input\.png"), replacing(tmp_path / "mask.png"):
        (tmp_path / "input.png").read_bytes()
