"""A policy says which views to show. Iterating over one gives a `Transformer` for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Union

import numpy as np

from ..support import checks
from ..views.routes import View
from .custom import BaseTransform
from .manual import COVERAGES, Canvases, Choice, Transformer

MAX_VIEWS = 10_000

Recipe = tuple[Choice, ...]  # The values that make up one view, in the order they apply.


class Views:
    """Exactly these views, each a `Transformer` or a list of `(transform, value)`.

    >>> from patta import aliases
    >>> print(Views(list(aliases.d4_transform())[:2]))
    Views of 2 views:
      0: plain
      1: Rotate90(90)
    """

    def __init__(self, views: Iterable[Transformer | Iterable[Choice]]) -> None:
        given = list(itertools.islice(views, MAX_VIEWS + 1))
        _check_count(len(given))
        self.recipes: list[Recipe] = [
            view.choices if isinstance(view, Transformer) else tuple(view) for view in given
        ]
        self.views = [_view_of(recipe) for recipe in self.recipes]

    def __len__(self) -> int:
        return len(self.views)

    def __iter__(self) -> Iterator[Transformer]:
        COVERAGES.stop_waiting()
        canvases: Canvases = {}
        return (Transformer(*pair, canvases) for pair in zip(self.views, self.recipes))

    def __repr__(self) -> str:
        lines = (f"{index:3}: {view.name}" for index, view in enumerate(self.views))
        return "\n".join([f"{type(self).__name__} of {len(self)} views:", *lines])

    def draw(self, rng: np.random.Generator) -> Recipe:
        """A view for `RandomViews`."""
        return self.recipes[rng.integers(len(self))]


Part = Union[BaseTransform, Views]
PolicyLike = Union[Part, Iterable[Part], Iterable[Transformer], str]  # Text names aliases.


class Compose(Views):
    """Every combination of the transforms' values, with the last transform changing fastest.

    >>> import patta as tta
    >>> len(tta.Compose([tta.HorizontalFlip(), tta.Scale([0.5, 2])]))
    6
    """

    def __init__(self, transforms: Iterable[Part]) -> None:
        self.transforms = _check_parts(transforms)
        options = [_recipes_of(part) for part in self.transforms]
        _check_count(math.prod(map(len, options)))
        super().__init__(sum(recipes, ()) for recipes in itertools.product(*options))

    def draw(self, rng: np.random.Generator) -> Recipe:
        return _draw_all(self.transforms, rng)


class OneOf(Views):
    """The plain image, and each variant of each transform on its own.

    >>> import patta as tta
    >>> len(tta.OneOf([tta.HorizontalFlip(), tta.Scale([0.5, 2])]))
    4
    """

    def __init__(self, transforms: Iterable[Part]) -> None:
        self.transforms = _check_parts(transforms)
        variants = (recipe for part in self.transforms for recipe in _recipes_of(part))
        super().__init__([(), *itertools.filterfalse(_is_plain, variants)])

    def draw(self, rng: np.random.Generator) -> Recipe:
        return _draw_all([self.transforms[rng.integers(len(self.transforms))]], rng)


class RandomViews(Views):
    """The plain image and `n` draws, each with a random value of every transform.

    >>> import patta as tta
    >>> len(tta.RandomViews([tta.HorizontalFlip(), tta.Rotate(limit=30)], n=5))
    6

    The draws are made once, here, so every call sees the same views.
    """

    def __init__(self, transforms: Iterable[Part], n: int, seed: int = 0) -> None:
        self.transforms = _check_parts(transforms)
        self.n, self.seed = checks.whole("n", n), checks.whole("seed", seed, low=0)
        _check_count(self.n + 1)
        if all(_is_plain(recipe) for part in self.transforms for recipe in _recipes_of(part)):
            raise ValueError("RandomViews needs a transform that changes the image.")
        rng = np.random.default_rng(self.seed)
        draws = (_draw_all(self.transforms, rng) for _ in itertools.count())
        super().__init__([(), *itertools.islice(itertools.filterfalse(_is_plain, draws), self.n)])


def as_policy(transforms: PolicyLike) -> Views:
    """A policy from a policy, a transform, or a list of those or of transformers."""
    if isinstance(transforms, Views):
        return transforms
    if isinstance(transforms, str):
        raise TypeError(
            f"transforms must be a policy, such as aliases.d4_transform(), not {transforms!r}."
        )
    if isinstance(transforms, BaseTransform) or callable(transforms):
        return Compose([transforms])
    parts = checks.listed("transforms", transforms)
    return Views(parts) if parts and isinstance(parts[0], Transformer) else Compose(parts)


def _check_count(count: int) -> None:
    if not 0 < count <= MAX_VIEWS:
        raise ValueError(
            f"A policy must have 1 to {MAX_VIEWS:,} views, but this one has {count:,}. "
            "OneOf and RandomViews make fewer than Compose."
        )


def _check_parts(transforms: Iterable[Part]) -> list[Part]:
    parts = (
        [transforms] if isinstance(transforms, Views) else checks.listed("transforms", transforms)
    )
    for part in parts:
        if not isinstance(part, (BaseTransform, Views)):
            hint = " Call it, or wrap a function of an image in Lambda." if callable(part) else ""
            raise TypeError(f"{part!r} is not a transform or a policy.{hint}")
    return parts


def _recipes_of(part: Part) -> list[Recipe]:
    return part.recipes if isinstance(part, Views) else [((part, value),) for value in part.params]


def _draw_all(parts: list[Part], rng: np.random.Generator) -> Recipe:
    draws = (p.draw(rng) if isinstance(p, Views) else ((p, p.draw(rng)),) for p in parts)
    return sum(draws, ())


def _is_plain(recipe: Recipe) -> bool:
    return all(transform.is_identity(value) for transform, value in recipe)


def _view_of(recipe: Recipe) -> View:
    steps = [step for transform, value in recipe for step in transform.steps(value)]
    changes = [(t, value) for t, value in recipe if not t.is_identity(value)]
    name = " + ".join(t.describe(value) for t, value in changes) or "plain"
    return View.of(steps, name, tuple(type(t).__name__ for t, _ in changes if t.planar))
