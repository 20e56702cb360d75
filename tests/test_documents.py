"""JSON and YAML that would take a parser's stack or memory."""

import pytest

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
