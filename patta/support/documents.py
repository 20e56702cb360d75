"""Parses users' JSON and YAML, and quickly refuses what is nested or repeated past all need."""

from __future__ import annotations

import json
from typing import Any

import yaml

MAX_DEPTH = 64
MAX_YAML_VALUES = 1_000_000  # With each alias counted as all that it stands for.

_TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."


def from_json(content: bytes | str) -> Any:
    """Raises ValueError if the content is malformed or too deep."""
    try:
        return _shallow(json.loads(content))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def from_yaml(content: bytes | str) -> Any:
    """Raises ValueError if the content is malformed, too deep or too large."""
    try:
        _check_events(content)
        return _shallow(yaml.safe_load(content))
    except yaml.YAMLError as error:
        raise ValueError(str(error)) from error


def _shallow(document: Any) -> Any:
    level: list[Any] = [[document]]
    for _ in range(MAX_DEPTH + 1):
        parts = (part.values() if isinstance(part, dict) else part for part in level)
        level = [child for part in parts for child in part if isinstance(child, (dict, list))]
    if level:
        raise ValueError(_TOO_DEEP)
    return document


def _check_events(content: bytes | str) -> None:
    """Count the values before any is built, since a merge key copies all that it refers to."""
    count, sizes, opened = 0, {}, []
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_YAML_VALUES  # A value that holds itself has no end.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if count > MAX_YAML_VALUES:
            raise ValueError(f"With its aliases, it holds more than {MAX_YAML_VALUES:,} values.")
